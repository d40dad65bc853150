"""Regions that are simplices or boxes, where the solver can tell which face a point is on."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import like, tree_against
from jaxmirror.geometry._derived import Scaled
from jaxmirror.geometry._local import Local
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.reductions import sums
from jaxmirror.projection.region import Region
from jaxmirror.sets.box import Box, filled
from jaxmirror.sets.simplex import Simplex
from jaxmirror.solve.methods.adaptive.shape import Shape
from jaxmirror.solve.methods.interior import inset
from jaxmirror.solve.problem import magnitude


class Metric(NamedTuple):
    """The geometry at one point, its largest distance to a bound, and the entries at one."""

    geometry: Local
    reach: Array
    on_bound: Array

    def straightened(self, straight: Array) -> "Metric":
        """The Euclidean metric if `straight`, else this one."""
        h = self.geometry
        pad = jnp.where(straight, h.knee + 4 * self.reach, h.pad)
        return self._replace(geometry=dataclasses.replace(h, pad=pad))


class Face(eqx.Module):
    """A region made of bounds and at most one sum for each row."""

    region: Region

    @staticmethod
    def of(region: Region, x: Array) -> "Face | None":
        """The region as a `Face`, if it is one."""
        simple = isinstance(region.constraint, Simplex | Box) and region.penalty is None
        real = isinstance(region.geometry, Separable) and not jnp.iscomplexobj(x)
        return Face(region) if simple and real else None

    def room(self, x: Array) -> tuple[Array, Array]:
        """The distance to the nearest bound, and which side of the entry that is."""
        lower, upper = tree_against(self.region.bounds(), x)
        if isinstance(self.region.constraint, Simplex) and upper is None:
            return jnp.maximum(x - lower, 0), jnp.ones((), x.dtype)
        lower, upper = filled((lower, upper))
        room = jnp.maximum(jnp.minimum(x - lower, upper - x), 0)
        side = jnp.where(x - lower <= upper - x, 1, -1).astype(x.dtype)
        return room, jnp.where(jnp.isinf(room), 0, side)

    def metric(self, x: Array, shape: Shape) -> Metric:
        """The metric of this shape at `x`."""
        room, side = self.room(x)
        reach = magnitude([jnp.where(side == 0, 0, room)])
        room, pad = jnp.where(side == 0, reach, room), like(shape.pad, x) * reach
        knee = like(shape.knee, x) * (reach + pad)
        lower, upper = filled(inset(self.region.bounds(), x, 4 * reach))
        geometry = Local(x, side, room, pad, knee, *self.region.geometry.bounds())
        return Metric(geometry, reach, (x <= lower) | (x >= upper))

    def reduced(self, x: Array, gradient: Array, metric: Metric) -> Array:
        """The gradient, less what the sum's multiplier takes up. Long steps need it small."""
        weight = jnp.minimum(self.room(x)[0] / metric.geometry.knee, 1)
        K = self.region.constraint
        return K.centred(gradient, weight) if isinstance(K, Simplex) else gradient

    def steep_at_bounds(self, x: Array, gradient: Array) -> tuple[Array, Array]:
        """Whether the gradient is not finite at some entry on a bound, and at some other."""
        wild, inside = ~jnp.isfinite(gradient), self.room(x)[0] > 0
        return jnp.any(wild & ~inside), jnp.any(wild & inside)

    def overshoot(self, metric: Metric, step: Array) -> Array:
        """The move that brings the end of `step` back within the bounds."""
        end = metric.geometry.origin + step
        return jnp.clip(end, *tree_against(self.region.bounds(), end)) - end

    def balance(
        self, force: Array, weight: Array, move: Array, takers: Array
    ) -> tuple[Array, Array]:
        """`force` less its mean by `weight`, and `move` with its sum shared out among `takers`."""
        K = self.region.constraint
        if not isinstance(K, Simplex):
            return force, move
        rows = sums([weight * force, weight, move, takers], K.axis, rough=True)
        mean, share = (jnp.where(mass > 0, total / mass, 0) for total, mass in (rows[:2], rows[2:]))
        return force - mean, move - takers * share

    def step(self, metric: Metric, direction: Array, open_set: Array) -> tuple[Array, Array]:
        """The mirror step along `-direction`: the new point, and the change in its dual point.

        With `open_set`, the point stays a hair inside the bounds.
        """
        moved = Region(metric.geometry, self.region.constraint).project(-direction).x
        inside = jnp.clip(moved, *inset(self.region.bounds(), moved, metric.reach))
        inside = jnp.clip(inside, *tree_against(self.region.bounds(), moved))
        moved = jnp.where(open_set, inside, moved)
        return moved, metric.geometry.mirror(moved)

    def active(self, y: Array, weight: Array) -> Array:
        """-1 or 1 where projecting `y` puts an entry on its lower or upper bound, else 0.

        The projection is in the metric whose inverse is `weight`.
        """
        metric = Scaled(weight, *self.region.geometry.bounds())
        x = Region(metric, self.region.constraint).project(y / weight).x
        lower, upper = tree_against(filled(self.region.bounds()), x)
        return jnp.where(x <= lower, -1, jnp.where(x >= upper, 1, 0))

    def project_onto(self, active: Array, y: Array, weight: Array) -> Array:
        """That projection, given its `active` entries. It is affine, so cheap to differentiate."""
        lower, upper = tree_against(filled(self.region.bounds()), y)
        x, K = (
            jnp.where(active == 0, y, jnp.where(active < 0, lower, upper)),
            self.region.constraint,
        )
        if not isinstance(K, Simplex):
            return x
        share = jnp.where(active == 0, weight, 0)
        mass = jnp.sum(share, K.axis, keepdims=True)
        excess = jnp.sum(x, K.axis, keepdims=True) - like(K.totals(x.shape), x)
        return x - share / jnp.where(mass > 0, mass, 1) * excess
