"""Experts that may be unavailable for a round, and come back.

The learner plays its weights among those that are awake. A sleeper is charged the learner's own
loss, so the regret against each expert, over the rounds in which it is awake, keeps its bound.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_arrays, is_number_list, times, widen
from jaxmirror._core.checks import check_broadcast, enforce
from jaxmirror._core.trees import map_leaves
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.numerics.special import log
from jaxmirror.stages.memory import Memory, ProjectState, fingerprint, recall
from jaxmirror.stages.slots import slots_of


def awake_weights(params: PyTree, available: PyTree, state: optax.OptState = None) -> PyTree:
    """The weights to play: those of the available experts, scaled up along the last axis.

    If the available experts have no weight at all, they share equally.

    Args:
        params: The weights of all the experts.
        available: Booleans, shaped as `params`. Each row needs one that is true.
        state: The optimizer's state. With `Entropy`, it tells apart weights that have underflowed.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> played = jm.awake_weights([0.6, 0.1, 0.3], [False, True, True])
        >>> print(jnp.array_str(played, precision=3))
        [0.   0.25 0.75]
    """
    params = as_arrays(params)
    return map_leaves(_restrict, params, _logs(params, state), _masks(available, params))


def awake_gradients(gradients: PyTree, played: PyTree, available: PyTree) -> PyTree:
    """The gradients to update with: each unavailable expert's is that of the mixture played.

    Example:
        >>> import jaxmirror as jm
        >>> print(jm.awake_gradients([9, 0, 1], [0, 0.25, 0.75], [False, True, True]))
        [0.75 0.   1.  ]
    """

    def fill(gradient: Array, x: Array, awake: Array) -> Array:
        paid = jnp.sum(times(x, jnp.where(awake, gradient, 0)), -1, keepdims=True)
        return jnp.where(awake, gradient, paid / jnp.sum(x, -1, keepdims=True))

    played = as_arrays(played)
    return map_leaves(fill, as_arrays(gradients), played, _masks(available, played))


def as_masks(available: PyTree) -> PyTree:
    """`available` as boolean arrays, with an expert available in each row."""

    def mask(flags: Any) -> Array:
        awake = jnp.atleast_1d(jnp.asarray(flags, bool))
        enforce([(awake.any(-1), "No expert is available in a round. Leave out that round.")])
        return awake

    return jax.tree.map(mask, available, is_leaf=is_number_list)


def _masks(available: PyTree, params: PyTree) -> PyTree:
    def fit(x: Array, awake: Array) -> Array:
        check_broadcast("available", awake, x.shape)
        return jnp.broadcast_to(awake, x.shape)

    return map_leaves(fit, params, as_masks(available))


def _logs(params: PyTree, state: optax.OptState) -> PyTree:
    """log(params), from the remembered dual point where that is what it holds."""

    def remembers(node: Any) -> bool:
        return isinstance(node, ProjectState | Memory)

    def fits(node: Any) -> bool:
        slots = slots_of(node.dual) if remembers(node) else []
        return [getattr(slot, "shape", None) for slot in slots] == [x.shape for x in points]

    points = jax.tree.leaves(params)
    entropic, plain = [Entropy()] * len(points), [log(widen(x)) for x in points]
    memory = next(filter(fits, jax.tree.leaves(state, remembers)), None)
    if memory is None:
        return plain
    memory = recall(memory, entropic, params)
    holds_logs = memory.fingerprint == fingerprint(entropic)
    return map_leaves(lambda x, dual: jnp.where(holds_logs, dual, x), plain, memory.dual)


def _restrict(x: Array, logs: Array, awake: Array) -> Array:
    weightless = jnp.all(~awake | (logs == -jnp.inf), -1, keepdims=True)
    logs = jnp.where(awake, jnp.where(weightless, 0, logs), -jnp.inf)
    return (jax.nn.softmax(logs) * jnp.sum(widen(x), -1, keepdims=True)).astype(x.dtype)
