"""The slices of an array along some axes, and numbers that are given one for each slice."""

import math
import operator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_tuple

from jaxmirror._core.arrays import Axis
from jaxmirror._core.checks import check_broadcast, namespace

MATRIX = (-2, -1)
"""The axes of each matrix of a stack."""


def as_axis(axis: Any) -> Axis:
    """A constructor's `axis` as a static field."""
    try:
        if isinstance(axis, tuple | list):
            return tuple(map(operator.index, axis))
        return None if axis is None else operator.index(axis)
    except TypeError:
        raise ValueError(
            f"axis is a Python integer, a tuple of them or None, but got {axis!r}. Under jit, "
            "close over it or make it static."
        ) from None


def _listed(axis: int | tuple[int, ...]) -> tuple[int, ...]:
    return axis if isinstance(axis, tuple) else (axis,)


def axes_of(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that `axis` names, in order and counted from zero. `None` names them all."""
    return tuple(range(ndim) if axis is None else sorted(normalize_axis_tuple(axis, ndim)))


def from_the_end(name: str, axis: Axis, shape: tuple[int, ...]) -> Axis:
    """`axis`, counted from the end, so that it can be compared with another without the shape."""
    if axis is None:
        return None
    check_axis(name, axis, shape)
    axes = tuple(index - len(shape) for index in axes_of(axis, len(shape)))
    return axis if axes == _listed(axis) else axes


def among(axis: Axis, others: Axis) -> bool:
    """Whether each slice along `axis` is seen to lie within one along `others`."""
    return others is None or (axis is not None and set(_listed(axis)) <= set(_listed(others)))


def joined(*axes: Axis) -> Axis:
    """Every axis that any of `axes` names. One may come twice, counted from either end."""
    named = [_listed(axis) for axis in axes if axis is not None]
    return tuple(sorted(set().union(*named))) if len(named) == len(axes) else None


def check_axis(name: str, axis: Axis, shape: tuple[int, ...], advice: str = "") -> None:
    """Raise `ValueError` unless an array of this shape has each of these axes."""
    try:
        axes_of(axis, len(shape))
    except ValueError:
        raise ValueError(
            f"{name}(axis={axis}) does not fit an array of shape {shape}. Choose an axis that it "
            f"has, and name none twice.{advice}"
        ) from None


def check_per_slice(name: str, number: Any, shape: tuple[int, ...], axis: Axis) -> None:
    """Raise unless `number` broadcasts to a sum along `axis`, with or without `keepdims`."""
    axes = axes_of(axis, len(shape))
    kept = tuple(1 if index in axes else size for index, size in enumerate(shape))
    sums = tuple(size for index, size in enumerate(shape) if index not in axes)
    check_broadcast(name, number, kept if np.ndim(number) == len(shape) else sums)


def per_slice(number: Any, ndim: int, axis: Axis) -> Any:
    """`number`, shaped to broadcast against a sum along `axis` with `keepdims`."""
    if np.ndim(number) in (0, ndim):
        return number
    axes = axes_of(axis, ndim)
    padding = (1,) * (ndim - len(axes) - np.ndim(number))
    return namespace(number).expand_dims(number.reshape(padding + number.shape), axes)


class Stack(NamedTuple):
    """Arrays of `shape`, seen as a stack of slices with an index along each of the `free` axes.

    A slice keeps those axes, with length one, so that every axis keeps its number.
    """

    shape: tuple[int, ...]
    free: tuple[int, ...]

    @staticmethod
    def across(coupled: Axis, shape: tuple[int, ...]) -> "Stack":
        """The stack of the slices along the `coupled` axes, of which some may come twice."""
        if coupled is None:
            return Stack(shape, ())
        bound = {index % len(shape) for index in _listed(coupled)}
        return Stack(shape, tuple(index for index in range(len(shape)) if index not in bound))

    @property
    def sizes(self) -> tuple[int, ...]:
        """The lengths of the free axes."""
        return tuple(self.shape[index] for index in self.free)

    @property
    def depth(self) -> int:
        """The number of slices."""
        return math.prod(self.sizes)

    def apart(self, x: Array) -> Array:
        """The slices of `x`, along a new first axis."""
        one = (1 if index in self.free else size for index, size in enumerate(self.shape))
        return jnp.moveaxis(x, self.free, range(len(self.free))).reshape(self.depth, *one)

    def together(self, slices: Array) -> Array:
        """The inverse of `apart`."""
        rest = (size for index, size in enumerate(self.shape) if index not in self.free)
        return jnp.moveaxis(slices.reshape(*self.sizes, *rest), range(len(self.free)), self.free)


class Cut(NamedTuple):
    """One slice of a `Stack`, by its `position` in `apart`. It picks out that slice's numbers."""

    stack: Stack
    position: Array

    def entries(self, number: Any) -> Any:
        """The slice's part of a number that broadcasts against the whole array."""
        missing = len(self.stack.shape) - np.ndim(number)
        indices = jnp.unravel_index(self.position, self.stack.sizes)
        for axis, index in zip(self.stack.free, indices, strict=True):
            if axis >= missing and np.shape(number)[axis - missing] > 1:
                number = lax.dynamic_index_in_dim(number, index, axis - missing)
        return number

    def per_slice(self, number: Any, axis: Axis) -> Any:
        """The slice's part of a number that is given for each slice along `axis`."""
        ndim = len(self.stack.shape)
        own = self.entries(per_slice(number, ndim, axis))
        return jnp.squeeze(own, axes_of(axis, ndim)) if np.ndim(own) else own
