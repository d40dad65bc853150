"""The running average of the iterates."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_inexact, like, real_dtype, wide_zeros, widen
from jaxmirror._core.checks import required
from jaxmirror._core.trees import subtree, with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.stages.landing import rounded
from jaxmirror.stages.schedules import increment, value_at


class Mean(NamedTuple):
    """A running average in the parameters' dtype, and what rounding has left out of it."""

    average: PyTree
    remainder: PyTree

    @classmethod
    def of(cls, params: PyTree) -> "Mean":
        """The average of `params` alone."""
        return cls(jax.tree.map(lambda x: jnp.copy(as_inexact(x)), params), wide_zeros(params))

    def blend(self, params: PyTree, share: Any) -> "Mean":
        """(1 − share)·average + share·params. Shares too small to see still add up."""
        rows = zip(*map(jax.tree.leaves, (*self, params)), strict=True)
        pairs = [_blend(*row, share) for row in rows]
        return Mean(*(with_leaves(self[i], [pair[i] for pair in pairs]) for i in (0, 1)))


@jit
def _blend(average: Array, remainder: Array, x: Array, share: Any) -> tuple[Array, Array]:
    old, x, share = widen(average), x.astype(remainder.dtype), like(share, remainder)
    change = remainder + share * (x - old - remainder)
    new = old + change
    if not jnp.iscomplexobj(new):  # between two points, it meets the bounds that they meet
        new = with_tangent(jnp.clip(new, jnp.minimum(old, x), jnp.maximum(old, x)), new)
    new = rounded(jnp.where(share == 1, x, new), average.dtype)
    return new, jnp.where(share == 1, x - widen(new), change - (widen(new) - old))


class AverageState(NamedTuple):
    """The average, how many iterates it holds, and the mean of their weights."""

    mean: Mean
    seen: Array
    weight: Mean


def average_iterates(
    weights: optax.Schedule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Keep the average of the parameters that `update` is given. Read it with `averaged`.

    It passes the updates on unchanged, so it can stand anywhere in any chain.

    Args:
        weights: A schedule, counted from 0, of each iterate's weight. `None` weighs all alike.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm, optax
        >>> opt = optax.chain(jm.mirror_descent(1.0, jm.Euclidean()), jm.average_iterates())
        >>> run = jm.run_online(opt, jnp.dot, [0.0], [[1], [1], [1]])
        >>> print(jm.averaged(run.state))
        [-1.]
    """
    if weights is not None and not callable(weights):
        raise ValueError("weights is a schedule, such as lambda t: t + 1, or None for equal ones.")

    def init(params: PyTree) -> AverageState:
        zero = jnp.zeros((), real_dtype(params))
        return AverageState(Mean.of(params), jnp.zeros((), jnp.int32), Mean.of(zero))

    def update(
        updates: Any, state: AverageState, params: PyTree = None, **extra: Any
    ) -> tuple[Any, AverageState]:
        if params is None:
            raise ValueError("Averaging needs the parameters: call update(grads, state, params).")
        weight = 1.0 if weights is None else value_at(weights, state.seen)
        weight = required(weight, lambda w: w >= 0, "An iterate's weight is negative or NaN.")
        seen, weight = increment(state.seen), like(weight, state.weight.average)
        mean_weight = state.weight.blend(weight, 1 / like(seen, weight))
        total = mean_weight.average * like(seen, weight)
        share = jnp.where(state.weight.average == 0, weight, total)
        share = weight / jnp.where(weight == 0, 1, share)
        return updates, AverageState(state.mean.blend(params, share), seen, mean_weight)

    return optax.GradientTransformationExtraArgs(init, update)


def averaged(state: optax.OptState, default: PyTree = None) -> PyTree:
    """The output point in an optimizer's state: the average that it keeps.

    `average_iterates`, `accelerated_mirror_descent` and `mirror_prox` keep one. Each leaf comes
    from the last that holds it, so the groups of `optax.partition` are put together again.

    Args:
        state: An optimizer's state, however wrapped.
        default: What stands in where no average is kept, such as the parameters. Without it, a
            leaf that has none is an `optax.MaskedNode`, and a state that has none is an error.
    """

    def keeps_one(node: Any) -> bool:
        return isinstance(node, tuple) and isinstance(getattr(node, "mean", None), Mean)

    found = list(filter(keeps_one, jax.tree.leaves(state, keeps_one)))
    if not found and default is None:
        raise ValueError(
            "This state keeps no average. Use optax.chain(optimizer, jm.average_iterates())."
        )
    if not found:
        return default
    averages = [state.mean.average for state in reversed(found)]
    return functools.reduce(_unmasked, averages if default is None else [*averages, default])


def _unmasked(tree: PyTree, other: PyTree) -> PyTree:
    """`tree`, with the part of `other` at the same keys for each part that optax has masked."""

    def is_masked(node: Any) -> bool:
        return isinstance(node, optax.MaskedNode)

    def fill(path: Any, node: Any) -> Any:
        return subtree(other, path, node) if is_masked(node) else node

    return jax.tree.map_with_path(fill, tree, is_leaf=is_masked)
