"""Spectral step sizes, and the non-monotone test that guards them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_SUFFICIENT = 1e-4
_FORGETTING = 0.2
_EXPANSION = 8.0
_STEEPEST = 1e3


class Secant(NamedTuple):
    """Inner products of one step s, with its changes of dual point Δθ and of gradient y.

    Attributes:
        linear: ⟨gradient, s⟩ plus the penalty's change, or a bound on that from above.
        bend: ⟨s, y⟩.
        length: ⟨s, Δθ⟩.
        short: Whether the step was so short that the change in value may be all rounding.
    """

    linear: Array
    bend: Array
    length: Array
    short: Array


class StepSize(NamedTuple):
    """The state of the rule."""

    rate: Array
    slack: Array  # how far the value may rise: up to its recent average
    cautious: Array  # the last short step
    switch: Array  # the ratio of short to long step below which the short one is taken
    last_bend: Array
    last_long: Array
    pending: Array  # the last step's part of ⟨y, y⟩


def restart(rate: Array) -> StepSize:
    """A rule that knows only its first rate."""
    zero = jnp.zeros_like(rate)
    return StepSize(rate, zero, zero + jnp.inf, zero + 0.8, zero, zero, zero)


def trusted_change(change: Array, secant: Secant) -> Array:
    """The change in value: as measured, or from the gradients where rounding has swamped it."""
    convex = (secant.linear <= change) & (change <= secant.linear + secant.bend)
    return jnp.where(secant.short & ~convex, secant.linear + secant.bend / 2, change)


def _jammed(rule: StepSize, change: Array, secant: Secant) -> Array:
    """Whether the step ended against a barrier, where the slope dwarfs the change in value."""
    return secant.bend > _STEEPEST * (
        jnp.abs(secant.linear) + jnp.abs(change) + jnp.abs(rule.slack)
    )


def acceptable(rule: StepSize, change: Array, secant: Secant) -> Array:
    """Zhang and Hager's test: enough below a running average of past values."""
    lower = change <= rule.slack + _SUFFICIENT * jnp.minimum(secant.linear, 0)
    return lower & ~_jammed(rule, change, secant)


def after_rejection(rule: StepSize, change: Array, secant: Secant) -> StepSize:
    """Shorten the step to the minimum of the parabola along it."""
    best = -secant.linear / (2 * (change - secant.linear))
    best = jnp.where(_jammed(rule, change, secant), 0, best)
    return rule._replace(rate=rule.rate * jnp.where(best < 0.5, jnp.maximum(best, 0.1), 0.4))


def after_any_step(rule: StepSize, change: Array) -> StepSize:
    """Note an accepted change in value."""
    return rule._replace(slack=_FORGETTING * (rule.slack - change))


def after_acceptance(rule: StepSize, change: Array, secant: Secant) -> StepSize:
    """Barzilai and Borwein's long step, or a recent short one where the two differ much.

    The short step needs the part of y that lies along the set. Two successive steps give its
    norm, one step late, in any geometry and set: y is the change in Δθ per unit of rate.
    """
    used = rule.rate
    speed = secant.length / used / used
    long = secant.length / secant.bend
    short = rule.last_bend / (speed + rule.pending)
    known = (short > 0) & (short <= rule.last_long)
    careful = known & (short < rule.switch * rule.last_long)
    rate = jnp.where(careful, jnp.minimum(short, rule.cautious), long)
    rate = jnp.where((secant.bend > 0) & (rate > 0), rate, _EXPANSION * used)
    return StepSize(
        rate=jnp.minimum(rate, jnp.finfo(rate.dtype).max ** 0.5),
        slack=after_any_step(rule, change).slack,
        cautious=jnp.where(known, short, jnp.inf),
        switch=rule.switch * jnp.where(careful, 0.9, jnp.where(rule.switch < 0.8, 1.1, 1)),
        last_bend=secant.bend,
        last_long=long,
        pending=2 * secant.bend / used - speed,
    )
