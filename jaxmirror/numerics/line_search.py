"""A line search that reads only slopes, which stay informative where values have cancelled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax import meshes

_MAX_TRIALS = 48
_SHORT, _LONG = 0.3, 0.05  # the share of the first slope that may be left, or be reversed


class Stride(NamedTuple):
    """A step's length, and what was computed there. It is `endless` if nothing stopped it."""

    length: Array
    found: PyTree
    endless: Array


def search_line(
    evaluate: Callable[[Array], tuple[Array, PyTree]],
    slope: Array,
    noise: Array,
    at_zero: PyTree,
    skip: Array,
) -> Stride:
    """Find where a decreasing slope, which starts at `slope` > 0, has nearly vanished.

    `evaluate(t)` gives the slope at t, NaN if t is too far, and anything else that it computed.
    The first trial is t = 1.
    """

    def advance(carry: Any) -> Any:
        t, low, high, at_low, at_high, kept, _, trials = carry
        value, found = evaluate(t)
        accepted = (value <= _SHORT * slope + noise) & (value >= -_LONG * slope - noise)
        short = accepted | ((value > 0) & (value < jnp.inf))
        low, at_low = jnp.where(short, t, low), jnp.where(short, value, at_low)
        high, at_high = jnp.where(short, high, t), jnp.where(short, at_high, value)
        kept = jax.tree.map(lambda new, old: jnp.where(short, new, old), found, kept)
        share = jnp.clip(jnp.nan_to_num(at_low / (at_low - at_high)), 0.1, 0.9)
        # A secant alone creeps along a sharp bend, so it takes turns with bisection.
        share = jnp.where((low > 0) & (trials % 2 == 1), 0.5, share)
        t = jnp.where(jnp.isinf(high), t * (2 + trials), low + share * (high - low))
        return t, low, high, at_low, at_high, kept, accepted, trials + 1

    zero = jnp.zeros_like(slope)
    _, low, high, _, _, kept, accepted, _ = meshes.while_loop(
        lambda carry: ~carry[6] & (carry[7] < _MAX_TRIALS) & (carry[0] < 1e20),
        advance,
        (zero + 1, zero, zero + jnp.inf, slope, zero, at_zero, skip, zero),
    )
    return Stride(low, kept, ~accepted & jnp.isinf(high))
