"""What the two methods of scaling share: their result, and the steps of ε-scaling.

A sharp θ is approached through its multiples softness·θ, each solved only roughly. Arrays may
have a last axis of lanes.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import epsilon, times
from jaxmirror._jax.kernels import greatest, total
from jaxmirror.numerics.vectors import finite_part, or_one

LARGEST_IN_LANES = 24  # the longest side of a matrix that is scaled side by side with others
SHARPEN = 4  # a power of two, so that a multiple of θ is exact
COARSE = 0.04


class Scaled(NamedTuple):
    """The scaled matrix, and its logarithm, underflow or not.

    Attributes:
        potentials: What the logarithm subtracts from each column of θ.
    """

    plan: Array
    dual: Array
    potentials: Array
    found: Array


def reduced(
    theta: Array, g: Array, f: Array | None = None, *, exactly: bool = True
) -> tuple[Array, Array]:
    """θᵢⱼ − gⱼ − fᵢ, and f. By default, that makes the largest of each row about zero.

    Large θ and g leave a small difference, so `exactly` adds back the rounding error of θ − g, by
    Knuth's two-sum.
    """
    high = theta - g[None]
    part = high - theta
    low = (theta - (high - part)) - (g[None] + part)
    if f is None:
        f = greatest(high, (1,)) if theta.ndim > 2 else jnp.max(high, 1)
    rest = high - finite_part(f)[:, None]
    return rest + finite_part(low) if exactly else rest, f


def sharpened(g: Array, cols: Array) -> Array:
    """The column potentials that the next stage starts from, rid of their common offset."""
    return SHARPEN * (g - (total(cols * g, (0,)) / or_one(total(cols, (0,))))[None])


def proves_infeasible(theta: Array, rows: Array, cols: Array, g: Array) -> Array:
    """Whether `g` shows that the finite entries of θ cannot carry the masses, by Farkas's lemma.

    Any plan pays at least each row's cheapest open price. Where none exists, g grows to break that.
    """
    prices = jnp.where(cols > 0, g, jnp.inf)
    prices += greatest(-prices, (0,))[None]
    cheapest = -greatest(jnp.where(theta > -jnp.inf, -prices[None], -jnp.inf), (1,))
    paid, least = total(times(cols, prices), (0,)), total(times(rows, cheapest), (0,))
    dearest = greatest(finite_part(prices), (0,)) * total(cols, (0,))
    return least - paid > (len(rows) + len(cols)) * epsilon(g) * dearest


def ends_soft_stage(sums: Array, cols: Array, softness: Array) -> Array:
    """Whether the stage is soft, and its column `sums` near enough to go on to the next."""
    # What a soft stage leaves wrong, the sharper ones magnify.
    allowed = jnp.maximum(COARSE * softness, 16 * epsilon(sums)) * total(cols, (0,))
    return (softness < 1) & (total(jnp.abs(sums - cols), (0,)) <= allowed)
