"""The certificate for objectives with kinks: an average of linear models, each below f."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import inner, like, real_dtype
from jaxmirror.solve.problem import Leaves, Point, Problem


class Model(NamedTuple):
    """A linear function below the objective, described at the latest point.

    The gap of `slope` there, plus `error`, bounds how far that point is above the minimum.
    """

    slope: Leaves
    error: Array  # how far the objective is above the model
    value: Array  # of the objective, without penalties
    size: Array  # how many tangents it averages


def no_model(x: Leaves) -> Model:
    """An average of nothing."""
    zero = jnp.zeros((), real_dtype(x))
    return Model([jnp.zeros_like(leaf) for leaf in x], zero, zero, zero)


def include(problem: Problem, model: Model, last: Leaves, point: Point, fresh: Array) -> Model:
    """The average of `model`, described at `last`, with the tangent at `point`."""
    fresh |= model.size == 0
    share, value = 1 / (model.size + 1), point.value - problem.penalty(point.x)
    rise = sum(inner(g, new - old) for g, new, old in zip(model.slope, point.x, last, strict=True))
    error = (1 - share) * (model.error + (value - model.value) - rise)
    slope = [
        jnp.where(fresh, new, old + like(share, old) * (new - old))
        for old, new in zip(model.slope, point.gradient, strict=True)
    ]
    size = jnp.where(fresh, 1, model.size + 1)
    return Model(slope, jnp.where(fresh, 0, jnp.maximum(error, 0)), value, size)
