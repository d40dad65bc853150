"""Ψ(x) = weight·D(x, reference)."""

from collections.abc import Iterator
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmirror._core.arrays import Axis, as_number, epsilon, like, times, working_dtype
from jaxmirror._core.checks import Condition, check_broadcast, namespace, rounded_up_to_zero
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.vectors import finite_part, largest
from jaxmirror.penalties.base import Absorbed, Penalty, Weighted
from jaxmirror.penalties.squared_l2 import SquaredL2, blended, is_flat
from jaxmirror.sets.base import ConvexSet, Projected


class Divergence(Weighted):
    """weight·D(x, reference), in the geometry's own divergence. The weight is a scalar."""

    reference: Any = eqx.field(converter=as_number)
    weight: Any = eqx.field(converter=rounded_up_to_zero)
    geometry: Geometry | None = eqx.field(default=None, repr=False)
    turn: ClassVar[int] = 0

    def coupled_axes(self) -> Axis:
        # Untied, it couples what the region's geometry does, and no more.
        return () if self.geometry is None else self.geometry.coupled_axes()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_broadcast("Divergence.weight", self.weight, ())
        check_broadcast("Divergence.reference", self.reference, shape)

    def region_conditions(self, geometry: Geometry, x: Any) -> Iterator[Condition]:
        reference = namespace(self).broadcast_to(self.reference, x.shape)
        reference = reference.astype(np.result_type(reference.dtype, working_dtype(x.dtype)))
        for holds, message in (self.geometry or geometry).domain_conditions(reference):
            yield holds, f"The reference of Divergence cannot be used. {message}"

    def tied_to(self, geometry: Geometry) -> Penalty:
        return Divergence(self.reference, self.weight, self.geometry or geometry)

    def _reference(self, x: Array) -> Array:
        return jnp.broadcast_to(self.reference, x.shape).astype(x.dtype)

    def value(self, x: Array, geometry: Geometry) -> Array:
        return times(self.weight, (self.geometry or geometry).divergence(x, self._reference(x)))

    def steepness(self, x: Array, geometry: Geometry) -> Array:
        own = self.geometry or geometry
        return self.weight * sum(
            largest(finite_part(own.mirror(z))) for z in (x, self._reference(x))
        )

    def absorb(
        self, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
    ) -> Absorbed:
        own, weight = self.geometry or geometry, rate * self.weight
        anchor, scalar = own.mirror(self._reference(theta)), weight.astype(theta.dtype)
        pulled = theta + times(scalar, anchor)
        alike = len({jax.tree.structure(own), jax.tree.structure(geometry)}) == 1
        if alike or (is_flat(own) and is_flat(geometry)):
            return Absorbed(geometry, pulled / (1 + scalar), scale=1 / (1 + weight))
        if is_flat(own):
            return SquaredL2(self.weight).absorb(geometry, constraint, pulled, rate)

        # Here the geometry is flat, and the divergence is another's.
        def dual(point: Projected) -> Array:
            return geometry.mirror(point.x)

        blend = blended(own, weight, geometry, like(1, theta))
        if blend is not None:
            return Absorbed(blend, pulled, dual)
        inverse = 1 / jnp.maximum(weight, epsilon(theta) ** 2)
        left = ((SquaredL2(like(1, theta)), inverse),)
        return Absorbed(own, theta * inverse.astype(theta.dtype) + anchor, dual, left, inverse)
