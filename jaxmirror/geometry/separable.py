"""Potentials that are a sum over entries."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import Axis, times
from jaxmirror._core.checks import check_broadcast
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.implicit import entrywise_slope, with_tangent
from jaxmirror.numerics.quadrature import remainder_terms


class Separable(Geometry):
    """h(x) = Σ term(x). A subclass gives `term`, the two maps and, if it has any, `bounds`."""

    takes_complex: ClassVar[bool] = False

    @abc.abstractmethod
    def term(self, x: Array) -> Array:
        """Each entry's part of the potential."""

    def potential(self, x: Array) -> Array:
        return jnp.sum(self.term(x))

    def coupled_axes(self) -> Axis:
        return ()

    def curvature(self, x: Array) -> Array:
        """h''(x), for each entry."""
        return entrywise_slope(self.mirror, x)

    def divergence(self, x: Array, y: Array) -> Array:
        x, y = jnp.broadcast_arrays(x, y)
        # Equal points on the domain's edge would give inf - inf.
        on_edge = (x == y) & jnp.isinf(self.mirror(y))
        x, y = (jnp.where(on_edge, self.interior(x), point) for point in (x, y))
        at_x, at_y, linear = self.term(x), self.term(y), times(x - y, self.mirror(y))
        direct = jnp.where(jnp.isinf(linear), jnp.inf, at_x - at_y - linear)

        # Between close points those terms cancel, so integrate the curvature instead.
        cancels = direct <= 1e-2 * (jnp.abs(at_x) + jnp.abs(at_y) + jnp.abs(linear))
        cancels &= jnp.isfinite(direct)
        start, gap = jnp.where(cancels, y, self.interior(x)), jnp.where(cancels, x - y, 0)
        bend, weights = remainder_terms(self.mirror, start, gap)
        smooth = jnp.max(jnp.abs(bend), 0) <= 2 * jnp.min(jnp.abs(bend), 0)
        integral = gap * jnp.sum(weights * bend, 0)
        use_integral = cancels & smooth & jnp.isfinite(integral)
        return jnp.sum(jnp.where(use_integral, integral, jnp.maximum(direct, 0)))

    def own_extension(self, reach: Array) -> Geometry | None:
        return None

    def check_shape(self, shape: tuple[int, ...]) -> None:
        for path, number in jax.tree.leaves_with_path(self):
            check_broadcast(type(self).__name__ + jax.tree_util.keystr(path), number, shape)

    def recall(self, x: Array, known_x: Array, known_theta: Array, trusted: Array) -> Array:
        same = trusted & (x == known_x)
        theta = jnp.where(same, known_theta, self.mirror(x))
        # A nudge to x alone would be followed, so derivatives follow it too, short of overflow.
        tame = self.curvature(x) < jnp.finfo(x.dtype).max ** 0.25
        inside = self.interior(x)
        now = self.mirror(jnp.where(~same | tame, x, inside))
        then = self.mirror(jnp.where(same & tame, known_x, inside))
        return with_tangent(theta, jnp.where(same, known_theta + (now - then), now))
