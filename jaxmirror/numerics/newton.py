"""Inverting the gradient of a strictly convex function that is known only as code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, epsilon
from jaxmirror._jax import meshes
from jaxmirror.numerics.conjugate_gradient import conjugate_gradient, solve_semidefinite
from jaxmirror.numerics.implicit import implicit
from jaxmirror.numerics.line_search import search_line
from jaxmirror.numerics.vectors import finite_part, largest, length, or_one, probe

Convex = Callable[[PyTree, Array], Array]

_MAX_TRIPS = 200
_LENIENCY = 32


def _diagonal(hessian: Callable[[Array], Array], x: Array) -> Array:
    """A positive guess at the Hessian's diagonal, exact if it has nothing else."""
    signs = jnp.stack([jnp.ones_like(x), jnp.sign(probe(x))])
    guess = jnp.max(jnp.abs(jax.vmap(hessian)(signs)), 0)
    return jnp.where((guess > 0) & (guess < jnp.inf), guess, 1)


def _descend(fn: Callable[[Array], Array], theta: Array, start: Array, walls: Any) -> Array:
    eps = epsilon(theta)
    # Nearer than this to a wall, a curvature overflows or the distance is lost to rounding.
    margins = [eps * jnp.abs(finite_part(w)) + jnp.finfo(theta.dtype).tiny ** 0.45 for w in walls]

    def advance(carry: Any) -> Any:
        x, best, idle, _, trips = carry
        slope, hessian = jax.linearize(jax.grad(fn), x)
        diagonal, pull = _diagonal(hessian, x), theta - slope
        room = jnp.where(pull < 0, x - walls[0] - 2 * margins[0], walls[1] - 2 * margins[1] - x)
        free = room > 0
        pull = jnp.where(free, pull, 0)
        sizes = finite_part(jnp.abs(theta)) + jnp.abs(slope) + diagonal * jnp.abs(x)
        noise = 2 * eps * (sizes + eps) + jnp.finfo(x.dtype).tiny
        error = jnp.max(jnp.abs(pull) / noise)
        idle = jnp.where(error < best / 2, 0, idle + 1)
        near = largest(pull) <= _LENIENCY * (largest(noise) + jnp.where(idle >= 8, eps, 0))
        met = (error <= 1) | (near & (idle >= 3))

        def operator(d: Array) -> Array:
            return jnp.where(free, finite_part(hessian(d)), 0) + 4 * eps * diagonal * d

        d, _ = conjugate_gradient(operator, pull, diagonal, 1e-3, jnp.where(met, 0, x.size + 40))
        # With no curvature to go by, the line search finds the scale.
        d = jnp.where(largest(d) < jnp.inf, d, pull / largest(pull))
        d *= jnp.minimum(1, (1 + largest(x)) / (eps**0.5 * or_one(largest(d))))
        room = jnp.where(d < 0, x - walls[0] - margins[0], walls[1] - margins[1] - x)
        room = jnp.maximum(room, jnp.finfo(x.dtype).tiny)
        unit = d / or_one(largest(d))

        def evaluate(t: Array) -> tuple[Array, Array]:
            # The path bends away from the walls, so an entry near one does not hold up the rest.
            bent = 1 / (1 + t * jnp.abs(d) / room)
            wall = jnp.where(d < 0, walls[0] + margins[0], walls[1] - margins[1])
            moved = jnp.where(bent < 0.5, wall - jnp.sign(d) * room * bent, x + t * d * bent)
            value, slope = jax.value_and_grad(fn)(moved)
            along = jnp.sum(jnp.where(free, unit * bent**2 * (theta - slope), 0))
            return jnp.where(jnp.isfinite(value), along, jnp.nan), moved

        stride = search_line(evaluate, jnp.sum(unit * pull), length(unit * noise), x, met)
        failed = stride.endless | jnp.isnan(error)
        moved = jnp.where(failed, jnp.nan, stride.found)
        return moved, jnp.where(idle == 0, error, best), idle, met | failed, trips + 1

    x, _, _, ended, _ = meshes.while_loop(
        lambda carry: ~carry[3] & (carry[4] < _MAX_TRIPS),
        advance,
        (start, jnp.asarray(jnp.inf, start.dtype), jnp.int32(0), jnp.asarray(False), jnp.int32(0)),
    )
    return jnp.where(ended, x, jnp.nan)


def invert_gradient(fn: Convex, params: PyTree, theta: Array, start: Array, walls: Any) -> Array:
    """The real vector at which `fn(params, ·)` has the gradient `theta`; NaN if none is found.

    `fn` is finite at `start`, and may not close over a tracer. `walls` are bounds on each entry
    of its domain, infinite if unknown. Differentiable to any order in `params` and `theta`.
    """
    fixed, *rest = lax.stop_gradient((params, theta, start, walls))
    root = _descend(lambda x: fn(fixed, x), *rest)

    def excess(x: Array, given: Any) -> Array:
        return jax.grad(fn, 1)(given[0], x) - given[1]

    def solve(hessian: Callable[[Array], Array], b: Array) -> Array:
        return solve_semidefinite(hessian, b, _diagonal(hessian, jnp.zeros(b.shape, b.dtype)))

    return implicit(excess, solve, root, (params, theta))
