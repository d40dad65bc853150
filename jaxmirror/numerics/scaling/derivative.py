"""Derivatives of a scaled matrix, from the equations for its row and column sums."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror.numerics.scaling.laplacian import solve_laplacian
from jaxmirror.numerics.vectors import or_one


def with_derivatives(
    theta: Array, rows: Array, cols: Array, plan: Array, dual: Array, g: Array
) -> tuple[Array, Array]:
    """`plan` and its logarithm θᵢⱼ − fᵢ − gⱼ, differentiable to any order in the first three."""
    logits = jnp.where(cols[None] > 0, theta - g[None], -jnp.inf)
    f = lax.stop_gradient(jax.nn.logsumexp(logits, 1) - jnp.log(rows))
    if len(rows) >= len(cols):
        return _solution(theta, rows, cols, (plan, dual, f, g))[:2]
    # The linear system is for the shorter side.
    plan, dual, _, _ = _solution(theta.T, cols, rows, (plan.T, dual.T, g, f))
    return plan.T, dual.T


@jax.custom_jvp
def _solution(theta: Array, rows: Array, cols: Array, found: Any) -> Any:
    return found


def _first_shares(theta: Array, rows: Array, cols: Array, g: Array) -> Array:
    """For each empty row, the shares in which it would send a first small mass. Else zero."""
    logits = theta - g[None]
    open_ = (rows[:, None] == 0) & (cols[None] > 0) & jnp.isfinite(logits)
    return jnp.where(open_, jax.nn.softmax(jnp.where(open_, logits, jnp.finfo(g.dtype).min)), 0)


@_solution.defjvp
def _solution_jvp(primals: Any, tangents: Any) -> Any:
    (theta, rows, cols, _), (theta_dot, rows_dot, cols_dot, _) = primals, tangents
    plan, dual, f, g = found = _solution(*primals)
    theta_dot = jnp.where(dual == -jnp.inf, 0, theta_dot)
    opening = _first_shares(theta, rows, cols, g) * rows_dot[:, None]
    opening += (_first_shares(theta.T, cols, rows, f) * cols_dot[:, None]).T
    rows_dot, cols_dot = rows_dot - jnp.sum(opening, 1), cols_dot - jnp.sum(opening, 0)

    shares = plan / or_one(rows)[:, None]
    # The change in f that would keep the rows right if g stood still.
    f_dot = jnp.sum(shares * theta_dot, 1) - jnp.where(rows > 0, rows_dot / or_one(rows), 0)
    excess = jnp.sum(plan * (theta_dot - f_dot[:, None]), 0) - cols_dot
    g_dot = solve_laplacian(plan, shares, cols, excess)
    f_dot -= jnp.sum(shares * g_dot[None], 1)
    dual_dot = theta_dot - f_dot[:, None] - g_dot[None]
    return found, (plan * dual_dot + opening, dual_dot, f_dot, g_dot)
