"""Balls about the origin, in the L1, the L2 and the nuclear norm of the whole array."""

import abc
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, as_number, like, tree_against, widen
from jaxmirror._core.checks import Condition, check_broadcast
from jaxmirror._jax.products import matmul
from jaxmirror.geometry._derived import nearest_to_zero
from jaxmirror.geometry.base import Geometry, filled
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.geometry.separable import Separable
from jaxmirror.geometry.spectral import Spectral
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.spectral import adjoint
from jaxmirror.numerics.threshold import positive_parts
from jaxmirror.numerics.vectors import finite_part, largest, length, or_one
from jaxmirror.sets.base import Algorithm, ConvexSet, Projected, Route
from jaxmirror.sets.entrywise import Slice, project_below_slice
from jaxmirror.sets.spectrum import route_on_spectrum


class _Ball(ConvexSet):
    radius: Any = eqx.field(converter=as_number, default=1.0)

    @abc.abstractmethod
    def norm(self, x: Array) -> Array:
        """The ball's norm."""

    @abc.abstractmethod
    def dual_norm(self, x: Array) -> Array:
        """The norm that is dual to the ball's."""

    def conditions(self) -> Iterator[Condition]:
        name = type(self).__name__
        check_broadcast(f"{name}.radius", self.radius, ())
        yield (
            (self.radius >= 0) & (self.radius < np.inf),
            f"{name} is empty or unbounded: its radius is negative or not finite. Change it.",
        )

    def holds(self, x: Array, tol: float) -> Array:
        return self.norm(widen(x)) <= like(self.radius, widen(x)) * (1 + tol)

    def support(self, direction: Array, geometry: Geometry) -> Array:
        return like(self.radius, direction) * self.dual_norm(direction)

    def has_exact_gap(self, geometry: Geometry) -> bool:
        return not isinstance(geometry, Spectral) and all(b is None for b in geometry.bounds())


class L1Ball(_Ball):
    """Σ|x| ≤ radius."""

    def norm(self, x: Array) -> Array:
        return jnp.sum(jnp.abs(x))

    def dual_norm(self, x: Array) -> Array:
        return largest(x)

    def route(self, geometry: Geometry) -> Route | None:
        if type(geometry) is Euclidean:
            return Route(Algorithm.SCALAR_ROOT, self._threshold)
        return Route(Algorithm.SCALAR_ROOT, self._root) if isinstance(geometry, Separable) else None

    def _threshold(self, geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        sizes, radius = jnp.abs(theta).ravel(), like(self.radius, theta)
        kept = positive_parts(sizes, radius, (0,)).reshape(theta.shape).astype(theta.dtype)
        direction = jnp.sign(theta)
        if jnp.iscomplexobj(theta):  # sign has no derivative
            direction = theta / jnp.abs(or_one(theta)).astype(theta.dtype)
        x = jnp.where(jnp.sum(sizes) <= radius, theta, direction * kept)
        return Projected(x, x)

    def _root(self, geometry: Separable, theta: Array, warm: PyTree) -> Projected:
        # No entry changes its sign, so the ball is a halfspace within one orthant.
        lower, upper = tree_against(filled(geometry.bounds()), theta)
        kink = nearest_to_zero(geometry, theta)
        up = (lower >= 0) | ((upper > 0) & (theta >= geometry.mirror(kink)))
        bounds = jnp.where(up, kink, lower), jnp.where(up, upper, kink)
        signs, radius = jnp.where(up, 1, -1).astype(theta.dtype), like(self.radius, theta)
        x, dual, _ = project_below_slice(Slice(geometry, signs, radius, bounds), theta)
        # A ball that only touches the domain leaves one point, whose multiplier may be infinite.
        single = (jnp.sum(jnp.abs(jnp.zeros_like(x) + kink)) == radius) & ~jnp.isnan(theta)
        return Projected(jnp.where(single, kink, x), jnp.where(single, geometry.mirror(kink), dual))


class L2Ball(_Ball):
    """‖x‖₂ ≤ radius. For a matrix that is the Frobenius norm."""

    def norm(self, x: Array) -> Array:
        return length(x)

    dual_norm = norm

    def spectrum(self) -> ConvexSet:
        return self

    def route(self, geometry: Geometry) -> Route | None:
        return Route(Algorithm.CLOSED_FORM, self._rescale) if type(geometry) is Euclidean else None

    def _rescale(self, geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        norm, radius = length(theta), like(self.radius, theta)
        inside = norm <= radius
        x = theta * jnp.where(inside, 1, radius / jnp.where(inside, 1, norm)).astype(theta.dtype)
        return Projected(x, x)


class NuclearBall(_Ball):
    """The singular values of a matrix add up to at most radius."""

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2 or 0 in shape:
            raise ValueError(
                f"NuclearBall needs a matrix, but the shape is {shape}. For a vector, use L1Ball; "
                "for a stack of matrices, jax.vmap."
            )

    def norm(self, x: Array) -> Array:
        return jnp.sum(jnp.linalg.svdvals(finite_part(x))) + 0 * largest(x)

    def dual_norm(self, x: Array) -> Array:
        return jnp.linalg.svdvals(finite_part(x))[0] + 0 * largest(x)

    def spectrum(self) -> ConvexSet:
        return L1Ball(self.radius)

    def route(self, geometry: Geometry) -> Route | None:
        return Route(Algorithm.SCALAR_ROOT, self._shrink) if type(geometry) is Euclidean else None

    def _shrink(self, geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        fixed, radius = lax.stop_gradient((theta, like(self.radius, theta)))
        # LAPACK's SVD may never return from an infinity.
        left, values, right = jnp.linalg.svd(finite_part(fixed), full_matrices=False)
        kept = positive_parts(values, radius, (0,)) + 0 * largest(fixed)
        inside = (jnp.sum(values) <= radius) & jnp.isfinite(kept[0])
        x = jnp.where(inside, fixed, matmul(left * kept[None].astype(left.dtype), right))
        # The eigenvalues of [[0, θ], [θᴴ, 0]] are ± the singular values. Its projection holds x,
        # and has derivatives at ties.
        rows, cols = theta.shape
        upper = jnp.pad(theta, ((0, cols), (rows, 0)))
        route = route_on_spectrum(L1Ball(2 * self.radius), geometry)
        assert route is not None
        x = with_tangent(x, route.run(geometry, upper + adjoint(upper), None).x[:rows, rows:])
        return Projected(x, x)
