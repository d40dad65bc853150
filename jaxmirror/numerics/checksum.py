"""A checksum of floating arrays, which tells whether any entry has changed."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, widen
from jaxmirror._jax.compilation import jit

_GOLDEN, _MIXER = np.uint32(0x9E3779B9), np.uint32(0x85EBCA6B)  # odd, with well spread bits


def _scrambled(bits: Array) -> Array:
    return (bits ^ (bits >> 16)) * _MIXER


def _bits(x: Array) -> Array:
    if jnp.iscomplexobj(x):
        return _scrambled(_bits(jnp.real(x))) + _bits(jnp.imag(x))
    if x.dtype == jnp.float32:
        return lax.bitcast_convert_type(x, jnp.uint32)
    bits = lax.bitcast_convert_type(x, jnp.uint64)
    return _scrambled(bits.astype(jnp.uint32)) + (bits >> 32).astype(jnp.uint32)


@jit
def _hash_sums(x: Array) -> tuple[Array, Array]:
    bits = _bits(widen(lax.stop_gradient(x)))
    hashes = bits ^ (bits >> 16)
    for axis in range(x.ndim):
        stride = np.uint32(math.prod(x.shape[axis + 1 :]) * int(_GOLDEN) % 2**32)
        hashes += lax.broadcasted_iota(jnp.uint32, x.shape, axis) * stride
    hashes *= _MIXER
    hashes ^= hashes >> 15
    # XLA's CPU back end writes out the terms of one sum, but not those of two taken together.
    zero = np.uint32(0)
    return lax.reduce(
        (hashes, hashes >> 16), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), range(x.ndim)
    )


def checksum_of_all(tree: PyTree) -> Array:
    """A `uint32` that depends on the value and the place of each entry of each leaf.

    It is a sum of integers, so it is the same in any order of addition, and on any sharding.
    """
    sums = [part for x in jax.tree.leaves(tree) for part in _hash_sums(x)]
    return _weighted_total(sums) if sums else jnp.zeros((), jnp.uint32)


@jit
def _weighted_total(sums: list[Array]) -> Array:
    weights = np.arange(1, 2 * len(sums), 2, dtype=np.uint32)
    return jnp.sum(jnp.stack(sums) * weights, dtype=jnp.uint32)
