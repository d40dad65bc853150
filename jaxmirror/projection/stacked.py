"""The general projection for each slice alone, where nothing ties one slice to another.

One iteration over them all would share its step lengths, its tolerance and its failure.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.slices import Cut, Stack, joined
from jaxmirror.penalties.base import Left
from jaxmirror.projection.split import general_route
from jaxmirror.sets.base import Algorithm, ConvexSet, Projected, Route


def stacked_route(constraint: ConvexSet, geometry: Geometry, left: Left = ()) -> Route:
    """`general_route` on each slice. Their multipliers make one vector, as they would unsliced."""
    whole = general_route(constraint, geometry, left)
    parts = (constraint, geometry, *(penalty for penalty, _ in left))
    coupled = joined(*(part.coupled_axes() for part in parts))
    if not coupled:
        return whole

    def on_slice(cut: Cut, geometry: Geometry) -> tuple[Route, Geometry]:
        own = tuple((penalty.sliced(cut), rate) for penalty, rate in left)
        geometry = geometry.sliced(cut)
        return general_route(constraint.sliced(cut), geometry, own), geometry

    def run(geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        stack = Stack.across(coupled, theta.shape)
        if stack.depth == 0:
            return Projected(theta, theta, warm)
        if stack.depth == 1:
            return whole.run(geometry, theta, warm)

        def one(position: Array, theta: Array, warm: PyTree) -> Projected:
            route, own = on_slice(Cut(stack, position), geometry)
            return route.run(own, theta, warm)

        slices = stack.apart(theta)
        # Adding these shards an array as the slices are, which vmap wants.
        zeros = jnp.zeros_like(jnp.sum(slices, tuple(range(1, slices.ndim))), int)
        if warm is not None:
            warm = zeros[:, None].astype(warm.dtype) + warm.reshape(stack.depth, -1)
        x, dual, warm = jax.vmap(one)(zeros + jnp.arange(stack.depth), slices, warm)
        return Projected(stack.together(x), stack.together(dual), warm.ravel())

    return Route(Algorithm.ITERATIVE, run, whole.cold)
