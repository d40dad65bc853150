"""Stochastic mirror descent, with averaged iterates."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror.optimizers.method import Driver
from jaxmirror.runs.rounds import as_rows, play, value_and_gradient
from jaxmirror.stages.average import average_iterates, averaged


class StochasticRun(NamedTuple):
    """The result of `run_stochastic`.

    Attributes:
        average: The average of the iterates, which the guarantees are for.
        losses: The sampled loss at each step.
        params: The parameters after the last step.
        state: The state of `optax.chain(average_iterates(weights), optimizer)` after it.
    """

    average: PyTree
    losses: Array
    params: PyTree
    state: optax.OptState


def run_stochastic(
    optimizer: optax.GradientTransformation,
    loss: Callable[[PyTree, PyTree], Array],
    x0: PyTree,
    key: Array,
    steps: int,
    *,
    data: PyTree = None,
    batch_size: int = 1,
    weights: optax.Schedule | None = None,
    state: optax.OptState = None,
) -> StochasticRun:
    """Minimise the expectation of `loss(x, key)` or, given `data`, of `loss(x, minibatch)`.

    Args:
        optimizer: Any optax optimizer.
        loss: A scalar function of the parameters, and of a fresh PRNG key or a minibatch.
        x0: The starting point.
        key: A PRNG key.
        steps: How many steps to take.
        data: An array, or a pytree of arrays, with one row for each example.
        batch_size: How many rows make a minibatch. They are drawn with replacement.
        weights: A schedule of each iterate's weight in the average. `None` weighs all alike.
        state: An earlier run's state, to carry on from it with a new key.

    Example:
        >>> import jax, jax.numpy as jnp, jaxmirror as jm
        >>> def loss(x, key):
        ...     return jnp.sum((x - jax.random.dirichlet(key, jnp.array([1.0, 3.0]))) ** 2)
        >>> opt = jm.adaptive_mirror_descent(jm.Entropy(), jm.Simplex())
        >>> run = jm.run_stochastic(opt, loss, [0.5, 0.5], jax.random.key(0), 2000)
        >>> print(abs(run.average[0] - 0.25) < 0.02)
        True
    """
    for name, number in (("steps", steps), ("batch_size", batch_size)):
        if not isinstance(number, Integral) or number < 1:
            raise ValueError(f"{name} is {number!r}. Pass a Python integer, at least 1.")
    if data is None and batch_size != 1:
        raise ValueError("batch_size needs data to draw from. Without it, the loss gets a key.")
    data, examples = (None, 1) if data is None else as_rows(data, "data")
    if examples == 0:
        raise ValueError("data has no rows to draw from.")
    driver = Driver(optax.chain(average_iterates(weights), optimizer))

    def sample(key: Array) -> PyTree:
        rows = jax.random.randint(key, (batch_size,), 0, examples)
        return jax.tree.map(lambda leaf: leaf[rows], data)

    def one_step(x: PyTree, state: Any, key: Array) -> Any:
        value, gradient = value_and_gradient(loss, x, key if data is None else sample(key))
        return *driver.step(gradient, state, x, value=value), value

    params, state, losses = play(driver, one_step, x0, state, jax.random.split(key, steps))
    return StochasticRun(averaged(state), losses, params, state)
