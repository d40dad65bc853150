"""Ψ(x) = Σ weight·|x|."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number
from jaxmirror.geometry._derived import Kinked
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import shrink
from jaxmirror.numerics.vectors import largest
from jaxmirror.penalties.base import Absorbed, Penalty
from jaxmirror.sets.base import ConvexSet
from jaxmirror.sets.box import Box


def _is_nonnegative(geometry: Geometry, constraint: ConvexSet) -> bool:
    floors = [geometry.bounds()[0], *(member.own_bounds()[0] for member in constraint.members())]
    return any(isinstance(floor, float) and floor >= 0 for floor in floors)


class L1(Penalty):
    """Σ weight·|x|. The weight is a scalar, or broadcasts against x."""

    weight: Any = eqx.field(converter=as_number)

    def value(self, x: Array, geometry: Geometry) -> Array:
        return jnp.sum(against(self.weight, x) * jnp.abs(x))

    def steepness(self, x: Array, geometry: Geometry) -> Array:
        return largest(self.weight)

    def gradient(self, x: Array, geometry: Geometry, constraint: ConvexSet) -> Array | None:
        return against(self.weight, x) if _is_nonnegative(geometry, constraint) else None

    def prox(self, w: Array, rate: Array) -> Array:
        """The Euclidean prox."""
        return shrink(w, rate * against(self.weight, w))

    def absorb(
        self, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
    ) -> Absorbed:
        if _is_nonnegative(geometry, constraint):
            return Absorbed(geometry, theta - rate * against(self.weight, theta))
        if isinstance(geometry, Euclidean) and jnp.iscomplexobj(theta):
            if isinstance(constraint, Box) and type(geometry) is Euclidean:
                return Absorbed(geometry, self.prox(theta, rate))
        elif isinstance(geometry, Separable):
            kinked = Kinked(geometry, rate * against(self.weight, theta))
            return Absorbed(kinked, theta, lambda point: kinked.unkink(point.dual)[0])
        return Absorbed(geometry, theta, left=(self, rate))
