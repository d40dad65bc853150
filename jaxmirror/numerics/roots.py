"""Roots of decreasing scalar functions, many at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane

_TRUSTED_TRIPS = 12  # after these, every other trip halves the floats left in the bracket
_LENIENCY = 32  # equal terms round alike, so a sum can jump past zero by many times its noise


class Root(NamedTuple):
    """The best point found, and whether its value is zero to rounding."""

    point: Array
    found: Array


class _Search(NamedTuple):
    trial: Array
    low: Array
    high: Array
    best: Array
    best_size: Array
    newton: Array
    found: Array
    done: Array
    trip: Array


def middle_float(low: Array, high: Array) -> Array:
    """The float that has as many floats between it and `low` as between it and `high`."""
    integer = jnp.dtype(f"int{jnp.finfo(low.dtype).bits}")

    def rank(x: Array) -> Array:
        magnitude = lax.bitcast_convert_type(jnp.abs(x), integer)
        return jnp.where(x < 0, -magnitude, magnitude)

    a, b = rank(low), rank(high)
    middle = (a & b) + ((a ^ b) >> 1)
    magnitude = lax.bitcast_convert_type(jnp.abs(middle), low.dtype)
    return jnp.where(middle < 0, -magnitude, magnitude)


def decreasing_root(evaluate: Callable[[Array], tuple[Array, Array, Array]], start: Array) -> Root:
    """Solve f(t) = 0 in each entry, by Newton's method inside a shrinking bracket.

    `evaluate(t)` gives f(t), -f'(t) and the rounding error of f(t). f may be flat, kinked or
    infinite in places. Where no float is a root, the nearest comes back with `found` false.
    Not differentiable: see `implicit`.
    """
    max_trips = _TRUSTED_TRIPS + 2 * jnp.finfo(start.dtype).bits + 4

    def advance(s: _Search) -> _Search:
        value, steepness, noise = evaluate(s.trial)
        size = jnp.abs(value)
        low = jnp.where(value > 0, s.trial, s.low)
        high = jnp.where(value < 0, s.trial, s.high)
        found = (size <= noise) & jnp.isfinite(noise)
        better = ~s.done & (found | (size <= s.best_size))
        best = jnp.where(better, s.trial, s.best)
        newton = jnp.where(better, s.trial + value / steepness, s.newton)

        def inside(t: Array) -> Array:
            return (low < t) & (t < high)

        middle = middle_float(low, high)
        stride = jnp.sign(value) * (1 + jnp.abs(s.trial)) * (s.trip + 1).astype(start.dtype)
        guess = jnp.where(jnp.isinf(high - low), s.trial + stride, low / 2 + high / 2)
        guess = jnp.where(inside(newton), newton, guess)
        trusted = (s.trip < _TRUSTED_TRIPS) | (s.trip % 2 == 0)
        trial = jnp.where(trusted & inside(guess), guess, middle)
        unresolved = ~inside(trial) | (better & (newton == best) & jnp.isfinite(steepness))
        return _Search(
            trial=trial,
            low=low,
            high=high,
            best=best,
            best_size=jnp.where(better, size, s.best_size),
            newton=newton,
            found=jnp.where(better, (size <= _LENIENCY * noise) & jnp.isfinite(noise), s.found),
            done=s.done | found | unresolved | jnp.isnan(value),
            trip=s.trip + 1,
        )

    infinite, no = jnp.full_like(start, jnp.inf), jnp.zeros_like(start, bool)
    first = _Search(start, -infinite, infinite, start, infinite, infinite, no, no, jnp.int32(0))
    last = meshes.while_loop(lambda s: any_lane(~s.done) & (s.trip < max_trips), advance, first)
    return Root(last.best, last.found)
