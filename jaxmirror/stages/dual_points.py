"""One leaf's dual point: how it is stored, and how it is fitted to the parameters again."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import epsilon, widen
from jaxmirror._jax import meshes
from jaxmirror._jax.backends import shortcut
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry._edge import has_edge
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.vectors import finite_part, largest
from jaxmirror.stages.landing import rounded


@jit
def dual_of(geometry: Geometry, x: Array) -> Array:
    """∇h(x), in float32 at least."""
    return geometry.mirror(widen(x))


def _origin(geometry: Geometry, x: Array) -> Array:
    """What the stored dual point of a geometry with numbers is counted from."""
    # The slope of ∇h overflows near an edge, and what is added here is taken off again.
    return finite_part(geometry.mirror(lax.stop_gradient(x) if has_edge(geometry) else x))


@jit
def as_stored(geometry: Geometry, theta: Array, x: Array) -> Array:
    """`theta`, less ∇h(x) if the geometry has numbers: that part outlives a change of them."""
    return theta - _origin(geometry, x.astype(theta.dtype)) if jax.tree.leaves(geometry) else theta


def _whole(geometry: Geometry, x: Array, stored: Array, relative: Array) -> Array:
    if not jax.tree.leaves(geometry):
        return stored
    return stored + jnp.where(relative, _origin(geometry, x.astype(stored.dtype)), 0)


@jit
def nearest_dual(geometry: Geometry, given: Array, theta: Array, trusted: Any = False) -> Array:
    """A dual point of `given`: `theta` where it is `trusted` or rounds to it, ∇h elsewhere."""
    x = given.astype(theta.dtype)
    if not isinstance(geometry, Separable):
        size = largest(x, geometry.coupled_axes(), keepdims=True)

        def agrees() -> Array:
            error = jnp.abs(x - geometry.inverse_mirror(lax.stop_gradient(theta)))
            return error <= (epsilon(given) + 16 * epsilon(x)) * size

        agree = meshes.cond(trusted, lambda: jnp.ones_like(x, bool), agrees)
        return geometry.recall(x, x, theta, agree)
    y = geometry.inverse_mirror(theta)
    error = jnp.abs(x - y)
    agree = error <= epsilon(given) * jnp.abs(x)
    if given.dtype == jnp.float16:  # which underflows long before its dual point's dtype
        agree |= rounded(y, given.dtype) == given
    # Where x shows the dual point well, derivatives follow a nudge to x alone.
    known = with_tangent(x, jnp.where(error <= epsilon(x) ** 0.5 * jnp.abs(x), y, x))
    return geometry.recall(x, known, theta, trusted | agree)


@jit
def from_stored(rows: list[Any], relative: Array, untouched: Array) -> list[Array]:
    """The dual point for each row of a geometry, parameters and a stored array.

    `relative` says that `as_stored` made the arrays, and `untouched` that no parameter was edited.
    """
    rows = [(h, x, _whole(h, x, stored, relative)) for h, x, stored in rows]

    def nearest(rows: list[Any]) -> list[Array]:
        return [nearest_dual(*row, untouched) for row in rows]

    fixed = lax.stop_gradient(rows)
    duals = shortcut(untouched, [theta for *_, theta in fixed], lambda: nearest(fixed))
    return with_tangent(duals, nearest(rows))
