"""Sums, extremes and exp, spelt so that XLA's CPU back end compiles them into a small loop.

It would hand the usual spellings of a reduction to a library, whose threads cost more than a
short sum does. None of these can be differentiated.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A minimax fit of exp(r) on |r| ≤ ln 2 / 2, good to 3e-9.
_EXP_FIT = (0.00138146018, 0.00836871522, 0.0416683879, 0.166665206, 0.499999934, 1, 1)
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the last bits
_LEAST, _GREATEST = -87.33654, 88.72283  # whose exp is a normal float32


def total(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum over `axes`, added in sequence."""
    return lax.reduce(x, np.zeros((), x.dtype), lambda a, b: a - (-b), axes)


def greatest(x: Array, axes: tuple[int, ...]) -> Array:
    """The maximum over `axes`, found among integers in the same order, with NaN on top."""
    info = np.iinfo(f"int{8 * x.dtype.itemsize}")

    def flip(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ info.max, bits)

    ranks = jnp.where(jnp.isnan(x), info.max, flip(lax.bitcast_convert_type(x, info.dtype)))
    top = lax.reduce(ranks, info.dtype.type(info.min), lambda a, b: lax.select(a > b, a, b), axes)
    return lax.bitcast_convert_type(flip(top), x.dtype)


def least(x: Array, axes: tuple[int, ...]) -> Array:
    """The minimum over `axes`."""
    return -greatest(-x, axes)


def exp(x: Array) -> Array:
    """`exp` of float32, to about a unit in the last place, from underflow to overflow."""
    bits = lax.bitcast_convert_type(x * (1 / math.log(2)) + _ROUNDER, jnp.int32)
    k = bits - np.float32(_ROUNDER).view(np.int32)
    rest = x - k.astype(x.dtype) * _LN2_HIGH - k.astype(x.dtype) * (math.log(2) - _LN2_HIGH)
    result = jnp.full_like(x, _EXP_FIT[0])
    for coefficient in _EXP_FIT[1:]:
        result = result * rest + coefficient
    scaled = lax.bitcast_convert_type(result, jnp.int32) + (k << 23)
    scaled = lax.bitcast_convert_type(scaled, x.dtype)
    return jnp.where(x < _LEAST, 0, jnp.where(x <= _GREATEST, scaled, x * jnp.inf))
