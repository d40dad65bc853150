"""Linear systems whose operator is symmetric and positive semidefinite."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import epsilon
from jaxmirror._jax import meshes
from jaxmirror._jax.products import matmul
from jaxmirror.numerics.vectors import largest, or_one

_PLAIN_STEPS = 24
_REMEMBERED = range(16, 513)  # sizes at which it pays to keep every residual

Operator = Callable[[Array], Array]


def conjugate_gradient(
    operator: Operator, b: Array, diagonal: Array, tolerance: Any, max_steps: Any
) -> tuple[Array, Array]:
    """An approximate solution, and its residual relative to `b`, preconditioned by `diagonal`.

    Unlike a library's solver it may stop early, on a flat direction too, and what it has then
    is still a direction of descent.
    """
    root = lax.rsqrt(diagonal)
    scale = or_one(largest(b * root))
    residual = b * root / scale
    first = jnp.sum(residual**2)

    def advance(carry: Any) -> Any:
        x, residual, direction, size, steps, past = carry
        image = root * operator(root * direction)
        curvature = jnp.sum(direction * image)
        rate = jnp.where(curvature > 0, size / curvature, 0)
        old, residual = residual * lax.rsqrt(size), residual - rate * image
        inertia = 1
        if past is not None:
            # Rounding brings old directions back, and a wide spectrum then takes forever. So a
            # slow solve starts afresh, and from then on keeps clear of its earlier residuals.
            slow, inertia = steps >= _PLAIN_STEPS, steps != _PLAIN_STEPS - 1
            past = past.at[steps % b.size].set(jnp.where(slow, old, 0))
            residual -= meshes.cond(
                slow, lambda: matmul(matmul(past, residual), past), lambda: jnp.zeros_like(b)
            )
        new_size = jnp.sum(residual**2)
        steps = jnp.where(curvature > 0, steps + 1, max_steps)
        following = residual + jnp.where(inertia, new_size / size, 0) * direction
        return x + rate * direction, residual, following, new_size, steps, past

    past = jnp.zeros((b.size, b.size), b.dtype) if b.size in _REMEMBERED else None
    x, _, _, size, _, _ = meshes.while_loop(
        lambda carry: (carry[3] > tolerance**2 * first) & (carry[4] < max_steps),
        advance,
        (jnp.zeros_like(b), residual, residual, first, jnp.int32(0), past),
    )
    return x * root * scale, jnp.sqrt(size / or_one(first))


def solve_semidefinite(operator: Operator, b: Array, diagonal: Array) -> Array:
    """A solution that is differentiable and transposable; NaN if none is found.

    `diagonal` is positive, and about the operator's own. A shift at its rounding level keeps
    noise in a null space from growing.
    """
    diagonal, eps = lax.stop_gradient(diagonal), epsilon(b)

    def solve(shifted: Operator, b: Array) -> Array:
        x, left = conjugate_gradient(shifted, b, diagonal, 4 * eps, 10 * b.size + 100)
        return jnp.where(left <= eps**0.5, x, jnp.nan)

    return lax.custom_linear_solve(
        lambda v: operator(v) + 4 * eps * diagonal * v, b, solve, symmetric=True
    )
