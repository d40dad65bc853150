"""Moves of one leaf's dual point, for `Step.then`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against
from jaxmirror._core.checks import check_broadcast
from jaxmirror._jax.compilation import jit
from jaxmirror.stages.step import Space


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


def shift(theta: Array, space: Space, amount: Array) -> Array:
    """The move θ + amount."""
    return descend(theta, amount, -1.0)


def jump(theta: Array, space: Space, target: Array) -> Array:
    """The move to `target`."""
    return target
