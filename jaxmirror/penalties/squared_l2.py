"""Ψ(x) = Σ weight/2·x²."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number, like
from jaxmirror.geometry._derived import Blend, Flat
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.geometry.separable import Separable
from jaxmirror.geometry.spectral import Spectral
from jaxmirror.numerics.vectors import largest, squared
from jaxmirror.penalties.base import Absorbed, Penalty
from jaxmirror.sets.base import ConvexSet


def blended(base: Geometry, share: Array, quadratic: Geometry, weight: Array) -> Geometry | None:
    """share·base + weight·quadratic, if it is separable in the entries or in the eigenvalues."""
    if isinstance(base, Spectral) and jnp.ndim(weight) == 0:
        quadratic = quadratic.base if isinstance(quadratic, Spectral) else quadratic
        inner = blended(base.base, share, quadratic, weight)
        return inner and Spectral(inner)
    if isinstance(base, Separable) and isinstance(quadratic, Separable):
        return Blend(base, share, quadratic, weight)
    return None


def is_flat(geometry: Geometry) -> bool:
    return type(geometry.base if isinstance(geometry, Spectral) else geometry) in (Euclidean, Flat)


class SquaredL2(Penalty):
    """Σ weight/2·x². The weight is a scalar, or broadcasts against x."""

    weight: Any = eqx.field(converter=as_number)

    def value(self, x: Array, geometry: Geometry) -> Array:
        return jnp.sum(against(self.weight, x) * squared(x)) / 2

    def steepness(self, x: Array, geometry: Geometry) -> Array:
        return largest(against(self.weight, x) * jnp.abs(x))

    def gradient(self, x: Array, geometry: Geometry, constraint: ConvexSet) -> Array:
        return against(self.weight, x).astype(x.dtype) * x

    def prox(self, w: Array, rate: Array) -> Array:
        """The Euclidean prox."""
        return w / (1 + rate * against(self.weight, w)).astype(w.dtype)

    def absorb(
        self, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
    ) -> Absorbed:
        weight = rate * self.weight
        if is_flat(geometry) and weight.ndim == 0:
            return Absorbed(geometry, self.prox(theta, rate))
        weight = against(weight, theta) if weight.ndim else weight
        blend = blended(geometry, like(1, theta), Euclidean(), weight)
        if blend is None or (isinstance(blend, Separable) and jnp.iscomplexobj(theta)):
            return Absorbed(geometry, theta, left=(self, rate))
        return Absorbed(
            blend, theta, lambda point: point.dual - weight.astype(theta.dtype) * point.x
        )
