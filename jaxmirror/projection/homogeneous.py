"""Projection in `PNorm`, which is separable once the norm of the answer is known."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, epsilon
from jaxmirror.geometry.pnorm import PNorm, Power, p_norm
from jaxmirror.numerics.implicit import implicit, solve_entrywise
from jaxmirror.numerics.roots import decreasing_root
from jaxmirror.numerics.vectors import finite_part, or_one
from jaxmirror.sets.base import Algorithm, ConvexSet, Projected, Route


def _at_norm(log_norm: Array, given: tuple[ConvexSet, Array, Array]) -> Projected:
    constraint, p, theta = given
    power = Power(p, jnp.exp(log_norm))
    route = constraint.route(power)
    assert route is not None
    return route.run(power, theta, None)


def _excess(log_norm: Array, x: Array, p: Array) -> Array:
    # The floor gives the answer x = 0 a root.
    return jnp.log(jnp.maximum(p_norm(x, p), jnp.finfo(x.dtype).tiny ** 0.4)) - log_norm


def _residual(log_norm: Array, given: Any) -> Array:
    return _excess(log_norm, _at_norm(log_norm, given).x, given[1])


def route_by_norm(constraint: ConvexSet) -> Route | None:
    """A scalar root in ‖x‖ₚ around the set's route in a separable geometry, if it has one."""

    def run(geometry: PNorm, theta: Array, warm: PyTree) -> Projected:
        given = constraint, geometry.p, theta
        fixed, eps = lax.stop_gradient(given), epsilon(theta)

        def evaluate(t: Array) -> tuple[Array, Array, Array]:
            value, slope = jax.jvp(lambda t: _residual(t, fixed), (t,), (jnp.ones_like(t),))
            return value, -slope, 2 * eps * (1 + jnp.abs(t))

        start = jnp.log(or_one(p_norm(finite_part(fixed[2]), fixed[1] / (fixed[1] - 1))))
        root = implicit(_residual, solve_entrywise, decreasing_root(evaluate, start).point, given)
        x, dual, _ = _at_norm(root, given)
        # The inner projection has rounding of its own, so this allows more than the search's.
        found = jnp.abs(_excess(root, x, geometry.p)) <= eps**0.5
        poison = jnp.where(found, 1, jnp.nan).astype(x.dtype)
        return Projected(x * poison, dual * poison)

    return constraint.route(Power(1.0, 1.0)) and Route(Algorithm.SCALAR_ROOT, run)
