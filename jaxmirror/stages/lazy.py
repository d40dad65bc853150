"""The step of dual averaging, which forgets every projection."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, like, real_dtype, wide_zeros
from jaxmirror._core.trees import map_leaves, per_leaf
from jaxmirror.sets.base import ConvexSet
from jaxmirror.sets.box import WHOLE_DOMAIN
from jaxmirror.sets.simplex import Simplex
from jaxmirror.stages.moves import jump, move_down
from jaxmirror.stages.offsets import above_least
from jaxmirror.stages.schedules import check_lasting_rate, increment, lasting, rate_at
from jaxmirror.stages.step import Step


class LazyState(NamedTuple):
    """The steps taken, those since the dual point `origin`, their gradients, and the last rate."""

    count: Array  # type: ignore[assignment]
    age: Array
    origin: PyTree
    total: PyTree
    rate: Array


def lazy_step(
    learning_rate: optax.ScalarOrSchedule, constraint: PyTree
) -> optax.GradientTransformationExtraArgs:
    """θ' = θ₁ − η·(the sum of the gradients). It reads `Step.memory`."""
    check_lasting_rate(learning_rate, "Dual averaging")

    def init(params: PyTree) -> LazyState:
        count, age = (jnp.zeros((), jnp.int32) for _ in range(2))
        rate = jnp.zeros((), real_dtype(params))
        return LazyState(count, age, wide_zeros(params), wide_zeros(params), rate)

    def update(
        step: Step, state: LazyState, params: PyTree = None, **extra: Any
    ) -> tuple[Step, LazyState]:
        fresh = step.memory.edited | (state.age == 0)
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
        origin = map_leaves(lambda a, b: jnp.where(fresh, b, a), state.origin, step.memory.dual)
        total = map_leaves(add, state.total, step.gradients)
        rate = like(rate_at(learning_rate, count), state.rate)
        rate = lasting(rate, state.rate, "Dual averaging")
        step = step.then(jump, origin).then(move_down, total, rate=rate)
        state = LazyState(count, age, origin, total, jnp.min(rate))
        return step.replace(rate=rate * age.astype(rate.dtype)), state

    return optax.GradientTransformationExtraArgs(init, update)
