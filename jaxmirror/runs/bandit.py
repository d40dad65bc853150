"""Playing an optimizer against losses of which it sees one a round."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_inexact, widen
from jaxmirror._core.checks import enforce
from jaxmirror.optimizers.bandits import bandit_gradient
from jaxmirror.optimizers.method import Driver
from jaxmirror.runs.rounds import as_rows, play, scalar
from jaxmirror.sets.simplex import Simplex


class BanditRun(NamedTuple):
    """The result of `run_bandit`.

    Attributes:
        losses: The loss paid in each round.
        arms: The arm pulled in each round, or −1 once a bad loss has made the weights NaN.
        params: The arms' probabilities after the last round.
        state: The optimizer's state after the last round.
        iterates: The probabilities in each round, if they were asked for.
    """

    losses: Array
    arms: Array
    params: Array
    state: optax.OptState
    iterates: Array | None = None


def run_bandit(
    optimizer: optax.GradientTransformation,
    loss: Callable[[Array, PyTree], Array],
    x0: Any,
    rounds: PyTree,
    key: Array,
    *,
    state: optax.OptState = None,
    iterates: bool = False,
) -> BanditRun:
    """In each round t, draw an arm from x, pay `loss(arm, rounds[t])`, and update x.

    The optimizer is given `bandit_gradient`. To run many seeds, `vmap` over `key`.

    Args:
        optimizer: One that stays on the simplex, such as `exp3()` or `tsallis_inf()`.
        loss: The loss of an arm, given one round's data. It must not be negative.
        x0: The arms' first probabilities.
        rounds: An array, or a pytree of arrays, with one row for each round.
        key: A PRNG key.
        state: An earlier run's state, to carry on from it with a new key.
        iterates: Whether to keep the probabilities of every round.

    Example:
        >>> import jax, jaxmirror as jm
        >>> table, key = [[0.9, 0.1]] * 500, jax.random.key(0)
        >>> run = jm.run_bandit(jm.tsallis_inf(), lambda arm, row: row[arm], [0.5, 0.5], table, key)
        >>> print(run.params.argmax())
        1
    """
    x0, driver = as_inexact(x0), Driver(optimizer)
    rounds, length = as_rows(rounds, "rounds")
    message = "x0 must be one vector of probabilities that sum to 1. For a batch, use jax.vmap."
    enforce([(x0.ndim == 1 and Simplex().contains(x0, 1e-2), message)])

    def one_round(x: Array, state: Any, data: Any) -> Any:
        row, uniform = data
        # The running sum ends at the total, which the draw stays below, so the arm has weight.
        edges = jnp.cumsum(widen(x))
        arm = jnp.argmax((edges > uniform * edges[-1]) & (x > 0))
        value = jnp.where(jnp.isnan(edges[-1]), jnp.nan, scalar(loss(arm, row)))
        gradient = bandit_gradient(x, arm, value)
        record = value, jnp.where(jnp.isnan(edges[-1]), -1, arm), x if iterates else None
        return *driver.step(gradient, state, x, value=value), record

    uniforms = jax.random.uniform(key, (length,), widen(x0).dtype)
    params, state, (losses, arms, played) = play(driver, one_round, x0, state, (rounds, uniforms))
    enforce([(~(losses < 0), "A bandit's loss was negative. Pass 1 - reward, in [0, 1].")])
    met_nan = jnp.isnan(losses) & jnp.any(jnp.isnan(params))
    enforce([(~met_nan, "A bandit's loss was NaN, which spoils the weights. Drop that round.")])
    return BanditRun(losses, arms, params, state, played)
