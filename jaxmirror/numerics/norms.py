"""The Euclidean norm of each slice of an array, and the maps that rescale a slice by it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import Axis, epsilon
from jaxmirror._jax import meshes
from jaxmirror._jax.backends import by_backend
from jaxmirror._jax.lockstep import any_lane
from jaxmirror.numerics.vectors import length, or_one, squared


def lengths(x: Array, axis: Axis) -> Array:
    """The norm of each slice along `axis`, with the axes kept."""
    return length(x, axis, keepdims=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _lengths_beside(size: Array, x: Array, axis: Axis) -> Array:
    """`lengths`, in one pass if that is enough to compare them with `size`."""

    def plain_if_safe() -> Array:
        plain = jnp.sqrt(jnp.sum(squared(x), axis, keepdims=True))
        faint = float(jnp.finfo(x.dtype).tiny) ** 0.5 / epsilon(x)
        spoilt = any_lane(jnp.isinf(plain) | (jnp.maximum(plain, size) < faint))
        return meshes.cond(spoilt, lambda: lengths(x, axis), lambda: plain)

    return by_backend(cpu=plain_if_safe, accelerator=lambda: lengths(x, axis))


@_lengths_beside.defjvp
def _lengths_beside_jvp(axis: Axis, primals: Any, tangents: Any) -> tuple[Array, Array]:
    norm = _lengths_beside(*primals, axis)
    unit = primals[1] * (1 / or_one(norm)).astype(primals[1].dtype)
    return norm, jnp.sum(jnp.real(jnp.conj(unit) * tangents[1]), axis, keepdims=True)


def directions(x: Array, axis: Axis) -> Array:
    """Each slice over its norm, or zero."""
    norm = lengths(x, axis)
    return jnp.where(norm == 0, 0, x / or_one(norm).astype(x.dtype))


def cap_slices(x: Array, radius: Array, axis: Axis) -> Array:
    """`x`, with each slice that is longer than `radius` scaled down to it."""
    norm = _lengths_beside(radius, x, axis)
    inside = norm <= radius
    return x * jnp.where(inside, 1, radius / jnp.where(inside, 1, norm)).astype(x.dtype)


def shrink_slices(x: Array, amount: Array, axis: Axis) -> Array:
    """`x`, with the norm of each slice lowered by `amount` and stopped at zero."""
    norm = _lengths_beside(amount, x, axis)
    dead = (norm <= amount) & (amount > 0)
    return x * jnp.where(dead, 0, 1 - amount / jnp.where(dead, 1, or_one(norm))).astype(x.dtype)
