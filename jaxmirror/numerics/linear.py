"""Linear solves for derivative rules. A solve that fails gives NaN."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse import linalg

from jaxmirror._core.arrays import epsilon
from jaxmirror.numerics.conjugate_gradient import Operator, conjugate_gradient
from jaxmirror.numerics.vectors import largest, or_one

_COLUMNS_AT_ONCE = 64


def _checked(solve: Callable[[Operator, Array], Array]) -> Callable[[Operator, Array], Array]:
    def checked(operator: Operator, b: Array) -> Array:
        size = largest(b)
        unit = b / or_one(size)
        x = solve(operator, unit)
        solved = largest(operator(x) - unit) <= epsilon(b) ** (1 / 3)
        return jnp.where(size == 0, 0, jnp.where(solved, x * size, jnp.nan))

    return checked


def solve_dense(operator: Operator, b: Array) -> Array:
    """Solve by forming the matrix and factoring it."""
    basis = jnp.eye(b.size, dtype=b.dtype)
    columns = lax.stop_gradient(lax.map(operator, basis, batch_size=min(b.size, _COLUMNS_AT_ONCE)))
    lu, _, order = lax.linalg.lu(columns.T)
    solve_lower = functools.partial(solve_triangular, lu, lower=True, unit_diagonal=True)

    def inverse(_: Operator, b: Array) -> Array:
        return solve_triangular(lu, solve_lower(b[order]))

    def transposed(_: Operator, b: Array) -> Array:
        # `lu_solve` would sort to invert the order.
        return jnp.zeros_like(b).at[order].set(solve_lower(solve_triangular(lu, b, 1), trans=1))

    return lax.custom_linear_solve(operator, b, _checked(inverse), _checked(transposed))


def solve_iteratively(operator: Operator, b: Array, *, definite: bool) -> Array:
    """Solve with products alone: by conjugate gradients if `definite`, else by GMRES."""
    tol = 16 * epsilon(b) if b.dtype == jnp.float32 else epsilon(b) ** 0.75

    @_checked
    def inverse(operator: Operator, b: Array) -> Array:
        if definite:
            return conjugate_gradient(operator, b, jnp.ones_like(b), tol, min(10 * b.size, 20_000))[
                0
            ]
        return linalg.gmres(operator, b, tol=tol, restart=100, maxiter=50)[0]

    return lax.custom_linear_solve(operator, b, inverse, inverse, symmetric=definite)


def spoil(tangent: Array, bad: Array) -> Array:
    """Zero, or NaN if `bad`. In reverse mode the NaN appears only if the result is used."""
    return lax.custom_linear_solve(
        lambda x: x,
        tangent,
        solve=lambda _, b: jnp.where(bad, jnp.nan, jnp.zeros_like(b)),
        transpose_solve=lambda _, b: jnp.where(bad & (b != 0), jnp.nan, jnp.zeros_like(b)),
    )
