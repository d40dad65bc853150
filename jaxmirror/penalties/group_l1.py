"""Ψ(x) = Σ weight·‖slice‖₂."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import Axis
from jaxmirror._core.checks import rounded_up_to_zero
from jaxmirror.geometry._grouped import WithGroups
from jaxmirror.geometry._part import AlongAxis
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.norms import lengths, shrink_slices
from jaxmirror.numerics.slices import among, as_axis
from jaxmirror.numerics.vectors import largest
from jaxmirror.penalties.base import Absorbed, Weighted
from jaxmirror.sets.base import ConvexSet


class GroupL1(AlongAxis, Weighted):
    """Σ weight·‖slice‖₂ over the slices along `axis`: the group lasso, which zeroes whole slices.

    `weight` is a scalar, or broadcasts against the norms along `axis`. With `axis=None` the whole
    array is one group.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> c = jnp.array([[3.0, 4.0], [0.3, 0.4]])
        >>> distance = lambda x: jnp.sum((x - c) ** 2) / 2
        >>> sol = jm.minimize(distance, c, penalty=jm.GroupL1(1.0, axis=1))
        >>> print(jnp.array_str(sol.params, precision=4))
        [[2.4 3.2]
         [0.  0. ]]
    """

    weight: Any = eqx.field(converter=rounded_up_to_zero)
    axis: Axis = eqx.field(converter=as_axis, static=True)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        self.check_slices(shape)

    def coupled_axes(self) -> Axis:
        return self.axis

    def value(self, x: Array, geometry: Geometry) -> Array:
        return jnp.sum(self.shaped(self.weight, x) * lengths(x, self.axis))

    def steepness(self, x: Array, geometry: Geometry) -> Array:
        return largest(self.weight)

    def prox(self, w: Array, rate: Array) -> Array:
        return shrink_slices(w, rate * self.shaped(self.weight, w), self.axis)

    def absorb(
        self, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
    ) -> Absorbed:
        if not (geometry.is_elastic() and among(geometry.coupled_axes(), self.axis)):
            return super().absorb(geometry, constraint, theta, rate)
        return Absorbed(
            WithGroups(geometry, rate * self.shaped(self.weight, theta), self.axis),
            theta,
            # Scaling a point keeps the subgradients of a seminorm.
            lambda point: point.x + (point.dual - geometry.inverse_mirror(point.dual)),
        )
