"""A geometry plus the sum of the norms of slices, which switches whole slices on and off."""

import abc
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import Axis
from jaxmirror.geometry._part import AlongAxis
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.norms import directions, lengths, shrink_slices
from jaxmirror.numerics.slices import Cut
from jaxmirror.numerics.vectors import squared


class Grouped(AlongAxis, Geometry):
    """base(x) + Σ weight·‖slice‖₂, where `base` is elastic, and couples within slices at most."""

    @abc.abstractmethod
    def summands(self) -> tuple[Geometry, Any]:
        """`base` and `weight`."""

    def _parts(self, x: Array) -> tuple[Geometry, Array, Axis]:
        base, weight = self.summands()
        return base, self.shaped(weight, x), self.coupled_axes()

    def potential(self, x: Array) -> Array:
        base, weight, axis = self._parts(x)
        return base.potential(x) + jnp.sum(weight * lengths(x, axis))

    def mirror(self, x: Array) -> Array:
        base, weight, axis = self._parts(x)
        return base.mirror(x) + weight.astype(x.dtype) * directions(x, axis)

    def inverse_mirror(self, theta: Array) -> Array:
        base, weight, axis = self._parts(theta)
        return shrink_slices(base.inverse_mirror(theta), weight, axis)

    def divergence(self, x: Array, y: Array) -> Array:
        base, weight, axis = self._parts(x)
        # ‖x‖ − ⟨unit, x⟩ cancels between close points. The part of x across the unit does not.
        unit, norm = directions(y, axis), lengths(x, axis)

        def along(z: Array) -> Array:
            return jnp.sum(jnp.real(jnp.conj(unit) * z), axis, keepdims=True)

        across = squared((x - y) - along(x - y).astype(x.dtype) * unit)
        acute = along(x) > 0
        bent = jnp.sum(across, axis, keepdims=True) / jnp.where(acute, norm + along(x), 1)
        turned = jnp.where(acute, bent, norm - along(x))
        return base.divergence(x, y) + jnp.sum(weight * turned)

    def is_elastic(self) -> bool:
        return True


class WithGroups(Grouped):
    """The `Grouped` geometry that a penalty on slices makes."""

    base: Geometry
    weight: Array
    axis: Axis = eqx.field(static=True)

    def summands(self) -> tuple[Geometry, Any]:
        return self.base, self.weight

    def coupled_axes(self) -> Axis:
        return self.axis

    def sliced(self, cut: Cut) -> Self:
        return type(self)(self.base.sliced(cut), cut.per_slice(self.weight, self.axis), self.axis)
