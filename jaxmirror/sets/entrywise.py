"""Projection on bounds, and on bounds with one equation, in any separable geometry."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import Axis, epsilon, times, tree_against
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane
from jaxmirror.geometry.base import Bounds, Geometry
from jaxmirror.numerics.implicit import implicit, solve_entrywise, with_tangent
from jaxmirror.numerics.reductions import sums
from jaxmirror.numerics.roots import decreasing_root
from jaxmirror.numerics.vectors import finite_part
from jaxmirror.sets.base import Projected

_MAX_RECENTRINGS = 6


def clip(geometry: Geometry, theta: Array, bounds: Bounds) -> Projected:
    """The projection on `bounds`: each dual entry is clipped to their mirror images."""
    lower, upper = tree_against(bounds, theta)
    if lower is None and upper is None:
        return Projected(geometry.inverse_mirror(theta), theta)
    pinned, dual, at_bound = jnp.zeros_like(theta, bool), theta, jnp.zeros_like(theta)
    for bound, beyond in ((lower, jnp.less_equal), (upper, jnp.greater_equal)):
        if bound is not None:
            # An infinite bound is none, and must put no NaN in a derivative.
            edge = geometry.mirror(jnp.where(jnp.isinf(bound), geometry.interior(bound), bound))
            hit = beyond(theta, edge) & ~jnp.isinf(bound)
            pinned |= hit
            dual, at_bound = jnp.where(hit, edge, dual), jnp.where(hit, bound, at_bound)
    # A pinned entry is evaluated somewhere harmless, so that its zero derivative is no NaN.
    free = geometry.inverse_mirror(
        jnp.where(pinned, geometry.mirror(geometry.interior(theta)), theta)
    )
    free = with_tangent(jnp.clip(free, lower, upper), free)
    return Projected(jnp.where(pinned, at_bound, free), dual)


class Slice(NamedTuple):
    """The points within `bounds` whose sum of `normal * x` is `target`."""

    geometry: Geometry
    normal: Any
    target: Array
    bounds: Bounds

    def measure(self, theta: Array, axis: Axis) -> tuple[Array, Array, Array, Array, Array]:
        """At `theta`: x, its rate of change along the normal, the excess, its rate, its noise."""
        x, rate = jax.jvp(
            lambda t: clip(self.geometry, t, self.bounds).x,
            (theta,),
            (jnp.zeros_like(theta) + self.normal,),
        )

        size = jnp.abs(self.normal * x) + jnp.where(rate == 0, 0, jnp.abs(rate * theta))
        terms = [
            jnp.where(self.normal == 0, 0, t) for t in (self.normal * x, self.normal * rate, size)
        ]
        total, steepness, size = sums(terms, axis)
        return x, rate, total - self.target, steepness, 2 * epsilon(x) * size


def _settle(piece: Slice, theta: Array, start: Array, axis: Axis) -> tuple[Array, Array, Array]:
    """Shift `theta` along the normal until it meets the slice: the result, the shift, success.

    One float cannot resolve a shift that is much larger than what it leaves, so where the
    search runs out of floats, it starts again from the shifted point.
    """

    def search(carry: Any) -> Any:
        theta, guess, shift, found, rounds = carry
        root = decreasing_root(lambda t: piece.measure(theta - t * piece.normal, axis)[2:], guess)
        step = jnp.where(found, 0, root.point)
        shifted = theta - step * piece.normal
        return shifted, jnp.zeros_like(guess), shift + step, found | root.found, rounds + 1

    zero = jnp.zeros_like(start)
    theta, _, shift, found, _ = meshes.while_loop(
        lambda carry: any_lane(~carry[3]) & (carry[4] < _MAX_RECENTRINGS),
        search,
        (theta, start, zero, zero > 0, jnp.int32(0)),
    )
    return theta, shift, found


def _across_a_jump(piece: Slice, theta: Array, x: Array, found: Array, axis: Axis) -> Any:
    """Where x jumps across the slice between neighbouring floats of θ, the point in between."""

    def interpolate(carry: Any) -> Any:
        x, found, _ = carry
        blur = 2 * epsilon(theta) * jnp.abs(finite_part(theta)) * jnp.sign(piece.normal)
        low, high = (clip(piece.geometry, theta + by, piece.bounds).x for by in (-blur, blur))
        short = piece.target - jnp.sum(piece.normal * low, axis, keepdims=True)
        share = short / jnp.sum(piece.normal * (high - low), axis, keepdims=True)
        between = jnp.where(found, x, low + share * (high - low))
        return between, found | ((share >= 0) & (share <= 1)), jnp.asarray(False)

    # A loop, since under vmap a conditional would run for everyone.
    return meshes.while_loop(lambda carry: carry[2], interpolate, (x, found, any_lane(~found)))[:2]


def project_on_slice(piece: Slice, theta: Array, start: Array, axis: Axis) -> Projected:
    """x(λ) = clip((∇h)⁻¹(θ − λ·normal)), at the λ where it meets the equation over `axis`.

    `start` is a guess at λ, shaped as a sum over `axis` with `keepdims`.
    """
    fixed = lax.stop_gradient(piece)
    settled, shift, found = _settle(fixed, *lax.stop_gradient((theta, start)), axis)
    settled = with_tangent(settled, theta - shift * piece.normal)

    def excess(extra: Array, params: tuple[Slice, Array]) -> Array:
        piece, theta = params
        x = clip(piece.geometry, theta - extra * piece.normal, piece.bounds).x
        return jnp.sum(piece.normal * x, axis, keepdims=True) - piece.target

    # Under vmap a root must be batched as its tangent is, which plain zeros would not be.
    zero = jnp.where(found, 0, jnp.zeros_like(shift))
    extra = implicit(excess, solve_entrywise, zero, (piece, settled))
    x, dual, _ = clip(piece.geometry, settled - extra * piece.normal, piece.bounds)

    # x resolves more finely than θ, so a last Newton step is taken in x.
    rough, rate, left, steepness, _ = fixed.measure(lax.stop_gradient(settled), axis)
    polished = rough - rate * jnp.where(steepness > 0, left / steepness, 0)
    polished, found = _across_a_jump(fixed, lax.stop_gradient(settled), polished, found, axis)
    polished = jnp.clip(polished, *tree_against(fixed.bounds, x))
    poison = jnp.where(found, 1, jnp.nan).astype(x.dtype)
    return Projected(with_tangent(polished, x) * poison, dual * poison)


def project_below_slice(piece: Slice, theta: Array, axis: Axis = None) -> Projected:
    """The projection on the points within bounds whose sum of `normal * x` is at most `target`."""
    free = clip(piece.geometry, theta, piece.bounds)
    level = lax.stop_gradient(jnp.sum(times(piece.normal, free.x), axis, keepdims=True))
    inside = level <= piece.target
    # From inside, the search is given an equation that it already meets.
    piece = piece._replace(target=jnp.where(inside, level, piece.target))
    tight = project_on_slice(piece, theta, jnp.zeros_like(level), axis)
    # Where it is not used, the free point may have overflowed, and its derivative too.
    free = clip(piece.geometry, jnp.where(inside, theta, tight.dual), piece.bounds)
    return Projected(jnp.where(inside, free.x, tight.x), jnp.where(inside, free.dual, tight.dual))
