"""The step of dual averaging, which forgets every projection."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, real_dtype, wide_zeros
from jaxmirror._core.trees import map_leaves, per_leaf
from jaxmirror.sets.base import ConvexSet
from jaxmirror.sets.box import WHOLE_DOMAIN
from jaxmirror.sets.simplex import Simplex
from jaxmirror.stages.dual_step import check_rate, increment, jump, move_down, rate_at
from jaxmirror.stages.offsets import above_least
from jaxmirror.stages.step import Step


class LazyState(NamedTuple):
    """The steps taken, those since the start at the dual point `origin`, and their gradients."""

    count: Array  # type: ignore[assignment]
    age: Array
    origin: PyTree
    total: PyTree


def lazy_step(
    learning_rate: optax.ScalarOrSchedule, constraint: PyTree
) -> optax.GradientTransformationExtraArgs:
    """θ' = θ₁ − η·(the sum of the gradients). It reads `Step.memory`."""
    check_rate(learning_rate, "Dual averaging")

    def init(params: PyTree) -> LazyState:
        count, age = (jnp.zeros((), jnp.int32) for _ in range(2))
        return LazyState(count, age, wide_zeros(params), wide_zeros(params))

    def update(
        step: Step, state: LazyState, params: PyTree = None, **extra: Any
    ) -> tuple[Step, LazyState]:
        fresh = step.memory.edited() | (state.age == 0)
        sets = iter(per_leaf(constraint, step.params, ConvexSet, WHOLE_DOMAIN))

        def add(total: Array, gradient: Array) -> Array:
            total, within = jnp.where(fresh, 0, total), next(sets)
            gradient = jnp.asarray(gradient, total.dtype)
            if not isinstance(within, Simplex):
                return total + gradient
            # The part that all entries share would grow until it drowned the differences.
            within.check_shape(total.shape)
            return above_least(total + above_least(gradient, within.axis), within.axis)

        count, age = increment(state.count), increment(jnp.where(fresh, 0, state.age))
        origin = jax.tree.map(lambda a, b: jnp.where(fresh, a, b), step.memory.dual, state.origin)
        total, rate = map_leaves(add, state.total, step.gradients), rate_at(learning_rate, count)
        step = step.then(jump, origin).then(move_down, total, rate=rate)
        weight = jnp.asarray(rate, real_dtype(total)) * age.astype(real_dtype(total))
        return step.replace(rate=weight), LazyState(count, age, origin, total)

    return optax.GradientTransformationExtraArgs(init, update)
