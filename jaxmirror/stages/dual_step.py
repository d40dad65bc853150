"""The gradient step, taken in the dual space."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, against
from jaxmirror._core.checks import Checked, check_broadcast, required
from jaxmirror._jax.compilation import jit
from jaxmirror.stages.step import Space, Step, expect_step

LearningRate: TypeAlias = optax.ScalarOrSchedule | optax.GradientTransformation

_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


class DualStepState(NamedTuple):
    """The number of steps taken, which a schedule is evaluated at."""

    count: Array  # type: ignore[assignment]


@jit
def descend(theta: Array, gradient: Array, rate: Any) -> Array:
    """θ − rate·gradient. An infinite gradient masks its entry, at any rate."""
    gradient, rate = gradient.astype(theta.dtype), against(rate, theta).astype(theta.dtype)
    masked = jnp.isinf(gradient)
    moved = theta - rate * jnp.where(masked, 0, gradient)
    return jnp.where(masked & ~jnp.isinf(theta), -gradient, moved)


def move_down(theta: Array, space: Space, gradient: Array, rate: Any) -> Array:
    """The move θ − rate·gradient."""
    check_broadcast("The learning rate", rate, theta.shape)
    return descend(theta, gradient, rate)


def rate_at(learning_rate: optax.ScalarOrSchedule, count: Any) -> Any:
    """The value of a number or a schedule. A negative one raises, or is NaN if traced."""
    return required(
        learning_rate(count) if callable(learning_rate) else learning_rate,
        lambda rate: rate >= 0,
        "The learning rate is negative or NaN. To ascend, negate the gradients.",
    )


def check_rate(learning_rate: Any, method: str) -> None:
    """Raise unless `learning_rate` is a usable number or a schedule."""
    if isinstance(learning_rate, Checked):
        raise ValueError("The learning rate comes first, then the geometry, then the set.")
    if isinstance(learning_rate, optax.GradientTransformation):
        raise ValueError(
            f"{method} needs the step size itself, which an optax optimizer hides. Pass a number "
            "or a schedule, or give the optimizer to mirror_descent."
        )
    if not callable(learning_rate):
        rate_at(learning_rate, np.int32(0))


def take_step(step: Step, rate: Any) -> Step:
    """`step`, followed by the move θ − rate·gradient."""
    step = step.then(move_down, step.gradients, rate=rate)
    return step.replace(rate=rate if step.rate is None else step.rate + rate)


def dual_step(learning_rate: LearningRate) -> optax.GradientTransformationExtraArgs:
    """The second stage: θ' = θ − η·gradient.

    Args:
        learning_rate: A number, a schedule counted from 0, or an optax optimizer without a line
            search, whose update is then added to θ. Momentum and Adam belong here. On a
            simplex, Adam needs `centre_gradients` before the chain.
    """
    if isinstance(learning_rate, optax.GradientTransformation):
        return _optimizer_step(optax.with_extra_args_support(learning_rate))
    check_rate(learning_rate, "dual_step")

    def update(
        updates: Any, state: DualStepState, params: PyTree = None, **extra: Any
    ) -> tuple[Step, DualStepState]:
        step = expect_step(updates, "dual_step", primal=False)
        rate = rate_at(learning_rate, state.count)
        return take_step(step, rate), DualStepState(increment(state.count))

    return optax.GradientTransformationExtraArgs(
        lambda params: DualStepState(jnp.zeros((), jnp.int32)), update
    )


increment = jit(optax.safe_increment)


def _optimizer_step(
    optimizer: optax.GradientTransformationExtraArgs,
) -> optax.GradientTransformationExtraArgs:
    def is_line_search(node: Any) -> bool:
        return isinstance(node, _LINE_SEARCHES)

    def init(params: PyTree) -> optax.OptState:
        state = optimizer.init(params)
        if any(map(is_line_search, jax.tree.leaves(state, is_line_search))):
            raise ValueError(
                "A line search cannot take the dual step: it would try points in the primal "
                "space. Use an optimizer without one, or jaxmirror.minimize."
            )
        return state

    def update(updates: Any, state: Any, params: PyTree = None, **extra: Any) -> tuple[Step, Any]:
        step = expect_step(updates, "dual_step", primal=False)
        shifts, state = optimizer.update(step.gradients, state, step.params, **extra)
        return step.then(shift, shifts), state

    return optax.GradientTransformationExtraArgs(init, update)


def shift(theta: Array, space: Space, amount: Array) -> Array:
    """The move θ + amount."""
    return descend(theta, -amount, 1.0)


def jump(theta: Array, space: Space, target: Array) -> Array:
    """The move to `target`."""
    return target
