"""Playing an optimizer against a sequence of losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax.progress import report
from jaxmirror.optimizers.method import Driver
from jaxmirror.optimizers.sleeping import as_masks, awake_gradients, awake_weights
from jaxmirror.runs.rounds import as_rows, play, value_and_gradient


class OnlineRun(NamedTuple):
    """The result of `run_online`.

    Attributes:
        losses: The loss paid in each round.
        params: The parameters after the last round.
        state: The optimizer's state after the last round.
        iterates: The parameters played in each round, if they were asked for.
    """

    losses: Array
    params: PyTree
    state: optax.OptState
    iterates: PyTree = None


def run_online(
    optimizer: optax.GradientTransformation,
    loss: Callable[[PyTree, PyTree], Array],
    x0: PyTree,
    rounds: PyTree,
    *,
    state: optax.OptState = None,
    iterates: bool = False,
    available: Any = None,
    progress: bool = False,
) -> OnlineRun:
    """In each round t, play x, pay `loss(x, rounds[t])` and update x with its gradient.

    Args:
        optimizer: Any optax optimizer. Its `update` gets the round's loss as `value=`.
        loss: A scalar function of the parameters and one round's data.
        x0: The parameters played first. If they are off the optimizer's set, they are
            projected on it.
        rounds: An array, or a pytree of arrays, with one row for each round.
        state: An earlier run's state, to carry on from it.
        iterates: Whether to keep the parameters of every round.
        available: Booleans shaped as `x0`, with a row for each round: the experts that may be
            played. The others keep their weights for when they come back. See `awake_weights`.
        progress: Whether to show a progress bar.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.mirror_descent(1.0, jm.Entropy(), jm.Simplex())
        >>> run = jm.run_online(opt, jnp.dot, [0.5, 0.5], [[0, 1], [0, 1]])
        >>> print(jnp.array_str(run.losses, precision=3))
        [0.5   0.269]
    """
    driver, (rounds, length) = Driver(optimizer), as_rows(rounds, "rounds")
    numbers = jnp.arange(1, length + 1) if progress else None
    if available is not None:
        available = as_masks(available)

    def one_round(x: PyTree, state: Any, data: Any) -> Any:
        data, awake, number = data
        played = x if awake is None else awake_weights(x, awake, state)
        value, gradient = value_and_gradient(loss, played, data)
        gradient = gradient if awake is None else awake_gradients(gradient, played, awake)
        x, state = driver.step(gradient, state, x, value=value)
        if progress:
            report("loss", number, length, number == length, value)
        return x, state, (value, played if iterates else None)

    params, state, (losses, played) = play(
        driver, one_round, x0, state, (rounds, available, numbers)
    )
    return OnlineRun(losses, params, state, played)
