"""The fractional knapsack's multiplier, with no sort."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax import meshes
from jaxmirror.numerics.roots import middle_float


def marginal_price(cost: Array, capacity: Array, budget: Array, axes: tuple[int, ...]) -> Array:
    """The least cost such that the entries no dearer have capacity for the whole `budget`.

    Bisection between entries of `cost`, so it ends on one exactly. Not differentiable.
    """
    cost, capacity, budget = lax.stop_gradient((cost, capacity, budget))

    def narrow(carry: Any) -> Any:
        low, high, trips = carry
        middle = jnp.where(trips % 4 == 3, middle_float(low, high), low / 2 + high / 2)
        cheap = cost <= jnp.where(middle < high, middle, low)
        enough = jnp.sum(jnp.where(cheap, capacity, 0), axes, keepdims=True) >= budget
        below = jnp.max(jnp.where(cheap, cost, -jnp.inf), axes, keepdims=True)
        above = jnp.min(jnp.where(cheap, high, cost), axes, keepdims=True)
        return jnp.where(enough, low, above), jnp.where(enough, below, high), trips + 1

    max_trips = 4 * jnp.finfo(cost.dtype).bits
    _, high, _ = meshes.while_loop(
        lambda carry: jnp.any(carry[0] < carry[1]) & (carry[2] < max_trips),
        narrow,
        (jnp.min(cost, axes, keepdims=True), jnp.max(cost, axes, keepdims=True), jnp.int32(0)),
    )
    return high
