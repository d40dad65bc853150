"""The Hessian of a scaling in its column potentials: the Laplacian of a graph on the columns."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmirror._core.arrays import epsilon
from jaxmirror._jax import kernels
from jaxmirror._jax.products import matmul
from jaxmirror._jax.stacks import in_lanes
from jaxmirror.numerics.scaling.potentials import LARGEST_IN_LANES


def eliminate(links: Array, damping: Array, b: Array) -> Array:
    """The d with Σₖ linksⱼₖ(dⱼ − dₖ) + dampingⱼdⱼ = bⱼ, for each lane of the last axis.

    Each pivot is a sum in which nothing cancels, as in Grassmann, Taksar and Heyman's elimination.
    """
    n = len(b)
    row, column = jnp.arange(n)[:, None], jnp.arange(n + 2)[:, None]

    def clear(k: Array, table: Array) -> Array:
        own = jnp.where(column <= k, 0, table[k])
        own /= kernels.total(own[:-1], (0,))[None]
        return jnp.where((row == k)[..., None], own[None], table + table[:, k][:, None] * own[None])

    table = jnp.concatenate([links, damping[:, None], b[:, None]], 1)
    return lax.fori_loop(0, n, clear, table)[:, -1]


def solve_laplacian(plan: Array, shares: Array, cols: Array, b: Array) -> Array:
    """Solve with the Hessian at one `plan`, whose rows have these `shares`. Differentiable."""
    eye = jnp.eye(len(cols), dtype=bool)
    links = jnp.where(eye, 0, matmul(plan.T, shares))
    # Enough to keep rounding from growing along the constants, or across links that underflow.
    least = jnp.maximum(4 * epsilon(cols) * cols, jnp.finfo(cols.dtype).tiny)
    damping = lax.stop_gradient(jnp.where(cols > 0, least, 1))
    hessian = jnp.where(eye, (jnp.sum(links, 1) + damping)[None], -links)

    def solve(_: object, b: Array) -> Array:
        if len(b) <= LARGEST_IN_LANES:
            return in_lanes(eliminate)(lax.stop_gradient(links), damping, b)
        factor = lax.linalg.cholesky(lax.stop_gradient(hessian), symmetrize_input=False)
        return cho_solve((factor, True), b)

    return lax.custom_linear_solve(lambda d: matmul(hessian, d), b, solve, symmetric=True)
