"""A set from its Euclidean projection alone."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxmirror._core.arrays import PyTree, widen
from jaxmirror._jax.function import Function
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.numerics.vectors import length
from jaxmirror.sets.base import Algorithm, ConvexSet, Projected, Route


class Projection(ConvexSet):
    """What `from_projection` returns."""

    fn: Function

    def staged(self, x: Any) -> "Projection":
        return Projection(self.fn.staged(x))

    def holds(self, x: Array, tol: float) -> Array:
        return length(self.nearest(widen(x)) - widen(x)) <= tol * length(widen(x))

    def route(self, geometry: Geometry) -> Route | None:
        return Route(Algorithm.CLOSED_FORM, self._call) if type(geometry) is Euclidean else None

    def _call(self, geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        x = self.fn(theta)
        if getattr(x, "shape", None) != theta.shape:
            raise ValueError(f"A projection must return one array of shape {theta.shape}.")
        return Projected(x.astype(theta.dtype), x.astype(theta.dtype))


def from_projection(fn: Callable[[Array], Array]) -> ConvexSet:
    """The convex set whose Euclidean projection is `fn`. It then works in every geometry.

    Args:
        fn: Maps an array to the nearest point of the set, and is differentiable in forward
            mode. Values that it closes over can be traced and differentiated.

    Example:
        >>> import jaxmirror as jm, optax
        >>> simplex = jm.from_projection(optax.projections.projection_simplex)
        >>> print(jm.bregman_projection([1, 3], jm.Entropy(), simplex).round(4))
        [0.25 0.75]
    """
    return Projection(Function.of(fn))
