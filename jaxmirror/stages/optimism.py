"""A step ahead, on a guess at the next gradient."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_arrays, wide_zeros
from jaxmirror._core.checks import check_broadcast
from jaxmirror._core.trees import map_leaves
from jaxmirror.stages.moves import move_down
from jaxmirror.stages.step import Step, expect_step


class OptimismState(NamedTuple):
    """The last guess at the next gradient."""

    hint: PyTree


def optimism() -> optax.GradientTransformationExtraArgs:
    """After `dual_step`: take back the last guess, and step on the next, θ' ← θ' − η·(m⁺ − m).

    The guess m⁺ at the next gradient is this gradient, or `update(..., hint=)`.
    """

    def usable(last: Array, guess: Array) -> Array:
        check_broadcast("The hint", guess, last.shape)
        # An infinite gradient is a mask, which could not be taken back.
        return jnp.zeros_like(last) + jnp.where(jnp.isinf(guess), 0, guess).astype(last.dtype)

    def update(
        updates: Any, state: OptimismState, params: PyTree = None, hint: PyTree = None, **extra: Any
    ) -> tuple[Step, OptimismState]:
        step = expect_step(updates, "optimism", primal=False)
        if step.rate is None:
            raise ValueError(
                "optimism must follow a dual_step whose rate is a number or a schedule."
            )
        hint = map_leaves(usable, state.hint, step.gradients if hint is None else as_arrays(hint))
        change = map_leaves(jnp.subtract, hint, state.hint)
        return step.then(move_down, change, rate=step.rate), OptimismState(hint)

    return optax.GradientTransformationExtraArgs(
        lambda params: OptimismState(wide_zeros(params)), update
    )
