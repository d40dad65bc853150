"""Convex terms that the projection applies exactly.

The prox of tΨ in the geometry h is a projection in the geometry h + tΨ. So a penalty says how it
changes the geometry and the dual point, and every set's projection does the rest.
"""

import abc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.checks import Checked, Condition, check_broadcast
from jaxmirror.geometry.base import Geometry
from jaxmirror.sets.base import ConvexSet, Projected


class Absorbed(NamedTuple):
    """A prox, restated as a projection from `theta` in `geometry`.

    Attributes:
        dual: Gives the dual point in the original geometry, from that projection's result.
        left: An entrywise penalty that the geometry could not take in, and its rate.
    """

    geometry: Geometry
    theta: Array
    dual: Callable[[Projected], Array] = lambda point: point.dual
    left: tuple["Penalty", Any] | None = None


class Penalty(Checked):
    """A convex function Ψ, times a `weight`."""

    weight: eqx.AbstractVar[Any]

    def conditions(self) -> Iterator[Condition]:
        yield (
            (self.weight >= 0) & (self.weight < jnp.inf),
            f"{type(self).__name__} needs a finite weight >= 0.",
        )

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise `ValueError` if the penalty cannot act on an array of this shape."""
        check_broadcast(f"{type(self).__name__}.weight", self.weight, shape)

    def region_conditions(self, geometry: Geometry, x: Any) -> Iterator[Condition]:
        """What makes the penalty finite somewhere. Reads only the shape and dtype of `x`."""
        yield from ()

    def tied_to(self, geometry: Geometry) -> "Penalty":
        """The same function as in `geometry`, whatever geometry it is used in later."""
        return self

    @abc.abstractmethod
    def value(self, x: Array, geometry: Geometry) -> Array:
        """Ψ(x)."""

    @abc.abstractmethod
    def steepness(self, x: Array, geometry: Geometry) -> Array:
        """About the largest entry of a subgradient near `x`."""

    def gradient(self, x: Array, geometry: Geometry, constraint: ConvexSet) -> Array | None:
        """∇Ψ(x), if static structure shows that it is finite all over the region."""
        return None

    @abc.abstractmethod
    def absorb(
        self, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
    ) -> Absorbed:
        """The prox of rate·Ψ from `theta`, as a projection. Branches on static structure alone."""
