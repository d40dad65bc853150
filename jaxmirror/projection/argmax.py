"""The projection from a dual point, as a layer from scores to a point of a set."""

import jax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_arrays, widen
from jaxmirror._core.trees import with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.vectors import finite_part
from jaxmirror.projection.bregman import check_found
from jaxmirror.projection.region import Region, regions_of


def regularized_argmax(scores: PyTree, geometry: PyTree, constraint: PyTree = None) -> PyTree:
    """The point of `constraint` that maximises ⟨scores, x⟩ − h(x).

    On `Simplex()` that is softmax in `Entropy()` and sparsemax in `Euclidean()`. α-entmax is
    `regularized_argmax(α * scores, Tsallis(α), Simplex())`. In `Entropy()` on `Birkhoff()` or
    `Transport` it is Sinkhorn's limit. For a temperature, divide the scores by it.

    It is differentiable in `scores` and in the numbers of the geometry and the set, in both
    modes and to second order. A score of −inf is a mask: it holds its entry at its lower bound.

    Args:
        scores: An array, or a pytree of arrays that are each treated alone.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.

    Raises:
        ValueError: If there is no maximum. Where the values are traced, the result is NaN
            instead, for that row or matrix alone.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> scores = jnp.array([300.0, 299.5, 100.0, -jnp.inf])
        >>> print(jm.regularized_argmax(scores, jm.Euclidean(), jm.Simplex()))
        [0.75 0.25 0.   0.  ]
    """
    scores = as_arrays(scores)
    regions = regions_of(geometry, constraint, scores)
    return with_leaves(scores, map(_checked_argmax, regions, jax.tree.leaves(scores)))


def _checked_argmax(region: Region, scores: Array) -> Array:
    region.check(scores)
    x = _argmax(Region(region.geometry.specialised(), region.constraint), scores)
    check_found(
        x,
        scores,
        f"The scores have no maximum on {type(region.constraint).__name__} in "
        f"{type(region.geometry).__name__}. Check that the set is not empty, that it is bounded "
        "or the geometry's mirror map reaches the scores, that none is +inf, and that those at "
        "-inf leave room to meet it.",
    )
    return x


@jit
def _argmax(region: Region, scores: Array) -> Array:
    theta = widen(scores)
    # A mask is a constant, whatever arithmetic made it.
    theta = with_tangent(theta, finite_part(theta))
    return region.project(theta).x.astype(scores.dtype)
