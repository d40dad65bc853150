"""The edge of a geometry's domain, which the dual point reaches only at infinity."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import tree_against, tree_like
from jaxmirror._jax.products import matmul
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.spectral import Spectral
from jaxmirror.numerics.spectral import hermitian
from jaxmirror.numerics.vectors import largest, or_one, squared


def has_edge(geometry: Geometry) -> bool:
    """Whether some arrays are outside the domain: past a bound, or not Hermitian."""
    return isinstance(geometry, Spectral) or bool(jax.tree.leaves(geometry.bounds()))


def complementarity(geometry: Geometry, x: Array, gradient: Array) -> Array:
    """`gradient`, weighted by the distance of `x` from the edge, with weights of at most 1.

    It is zero at a minimum on the edge, where the gradient itself is not. For matrices it is the
    symmetrised product (XG + GX) / 2.
    """
    if not isinstance(geometry, Spectral):
        lower, upper = tree_against(geometry.bounds(), x)
        slack = jnp.ones_like(x)
        for bound in (lower, upper):
            slack *= 1 if bound is None else jnp.where(jnp.isinf(bound), 1, jnp.abs(x - bound))
        return gradient * (slack / or_one(largest(slack)))
    gradient, identity = hermitian(gradient), jnp.eye(x.shape[-1], dtype=x.dtype)
    lower, upper = tree_like(geometry.base.bounds(), x)
    identity = jnp.broadcast_to(identity, x.shape)
    slack = identity
    for bound, inward in ((lower, 1), (upper, -1)):
        if bound is not None:
            slack = matmul(slack, inward * (x - bound.astype(x.dtype) * identity))
    size = jnp.sqrt(or_one(jnp.sum(squared(slack), (-2, -1), keepdims=True)))
    return hermitian(matmul(slack / size.astype(x.dtype), gradient))
