"""Prediction with expert advice. The gradient is the vector of the experts' losses."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, like, wide_copy
from jaxmirror._core.checks import enforce
from jaxmirror._core.trees import map_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.optimizers.method import method
from jaxmirror.optimizers.online import online_mirror_descent
from jaxmirror.sets.simplex import Simplex
from jaxmirror.stages.moves import descend
from jaxmirror.stages.offsets import above_least
from jaxmirror.stages.places import Places
from jaxmirror.stages.pull import share_of_fall, stabilized, toward
from jaxmirror.stages.step import Space, Step


def hedge(
    learning_rate: optax.ScalarOrSchedule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Exponential weights: x ∝ x₁·exp(−η·each expert's total loss), along the last axis.

    With no rate this is AdaHedge, of de Rooij, van Erven, Grünwald and Koolen: η = ln n / Δ,
    where Δ sums how far its loss has been above the mix loss. Shifting or scaling the losses
    then changes nothing.

    Args:
        learning_rate: A number, a schedule, or `None` to tune it as the losses come.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> run = jm.run_online(jm.hedge(), jnp.dot, [0.5, 0.5], [[0, 1000]])
        >>> print(jnp.array_str(run.params, precision=3))
        [0.8 0.2]
    """
    if learning_rate is None:
        step = optax.GradientTransformationExtraArgs(_init_tuned, _tuned_step)
        return method(Places(Entropy(), Simplex()), step)
    return online_mirror_descent(learning_rate, Entropy(), Simplex())


class TunedState(NamedTuple):
    """Δ, for each row of experts, and the first parameters."""

    mixability_gap: PyTree
    anchor: PyTree


def _init_tuned(params: PyTree) -> TunedState:
    anchor = wide_copy(params)
    for leaf in jax.tree.leaves(anchor):
        Simplex().check_shape(leaf.shape)
    return TunedState(jax.tree.map(lambda x: jnp.zeros_like(x[..., :1]), anchor), anchor)


def _tuned_step(
    step: Step, state: TunedState, params: PyTree = None, **extra: Any
) -> tuple[Step, TunedState]:
    gaps = map_leaves(_widened_gap, state.mixability_gap, step.memory.dual, step.gradients)
    step = step.then(_tuned_move, step.gradients, state.anchor, state.mixability_gap, gaps)
    return step, TunedState(gaps, state.anchor)


def _per_gap(losses: Array, gap: Array) -> Array:
    """η·losses. η itself may overflow, and while Δ is zero, so are the losses that count."""
    return losses / jnp.where(gap == 0, 1, gap) * math.log(losses.shape[-1])


@jit
def _widened_gap(gap: Array, theta: Array, losses: Array) -> Array:
    """Δ, plus this round's ⟨x, ℓ⟩ + log⟨x, exp(−ηℓ)⟩ / η."""
    alive = ~jnp.isinf(theta) & ~jnp.isinf(losses)
    losses = jnp.where(alive, above_least(losses.astype(theta.dtype), -1, alive), 0)
    theta = jax.nn.log_softmax(jnp.where(alive, theta, -jnp.inf))
    mean = jnp.sum(jnp.exp(theta) * losses, -1, keepdims=True)
    per_rate = gap / math.log(max(theta.shape[-1], 2))
    scaled = _per_gap(losses, gap)
    far = mean + per_rate * jax.nn.logsumexp(theta - scaled, -1, keepdims=True)
    # At a small rate those two terms cancel, so expand about the mean loss.
    small = (gap > 0) & (jnp.max(scaled, -1, keepdims=True) <= 1)
    lead = jnp.where(small, _per_gap(mean - losses, gap), 0)
    near = per_rate * jnp.log1p(jnp.sum(jnp.exp(theta) * jnp.expm1(lead), -1, keepdims=True))
    return gap + jnp.maximum(jnp.where(small, near, far), 0)


def _tuned_move(
    theta: Array, space: Space, losses: Array, anchor: Array, before: Array, after: Array
) -> Array:
    share = jnp.where(before == 0, 0, share_of_fall(after, before))
    losses = above_least(jnp.asarray(losses, theta.dtype), -1, ~jnp.isinf(theta))
    return descend(toward(space.geometry, theta, anchor, share), _per_gap(losses, after), 1.0)


def multiplicative_weights(
    learning_rate: optax.ScalarOrSchedule, constraint: PyTree = None
) -> optax.GradientTransformationExtraArgs:
    """The linear rule x ← x·(1 − η·loss), projected. A falling rate is stabilised, as in `hedge`.

    Args:
        learning_rate: A number or a schedule, with η·loss ≤ 1 always. The usual bound on the
            regret needs |η·loss| ≤ ½.
        constraint: A set, or a pytree prefix of them. `None` is `Simplex()`.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.multiplicative_weights(0.75)
        >>> run = jm.run_online(opt, jnp.dot, [0.5, 0.5], [[0, 1]])
        >>> print(jnp.array_str(run.params, precision=3))
        [0.8 0.2]
    """

    def multiply(step: Step, rate: Array) -> Step:
        return step.then(_shrink, step.gradients, rate=rate).replace(rate=rate)

    constraint = Simplex() if constraint is None else constraint
    return method(Places(Entropy(), constraint), stabilized(learning_rate, multiply))


def _shrink(theta: Array, space: Space, losses: Array, rate: Array) -> Array:
    masked = losses == jnp.inf
    cut = like(rate, theta) * jnp.where(masked, 0, losses).astype(theta.dtype)
    enforce([(~(cut > 1), "η·loss is above 1, so a weight would be negative. Lower the rate.")])
    return jnp.where(masked, -jnp.inf, theta + jnp.log1p(-cut))
