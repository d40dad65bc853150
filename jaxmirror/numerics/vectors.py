"""Arrays as real vectors, and measures of their size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmirror._core.arrays import Axis, PyTree
from jaxmirror.numerics.implicit import with_tangent


def as_vector(tree: PyTree) -> tuple[Array, Callable[[Array], PyTree]]:
    """`tree` as one real vector, and the way back. The real inner product is kept."""
    leaves, structure = jax.tree.flatten(tree)
    vector, unravel = ravel_pytree([(a.real, a.imag) if jnp.iscomplexobj(a) else a for a in leaves])

    def restore(vector: Array) -> PyTree:
        parts = [lax.complex(*a) if isinstance(a, tuple) else a for a in unravel(vector)]
        return jax.tree.unflatten(structure, parts)

    return vector, restore


def largest(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The largest magnitude in `x`."""
    return jnp.max(jnp.abs(x), axis, initial=0, keepdims=keepdims)


def finite_part(x: Array) -> Array:
    """`x`, with zero for each entry that is not finite."""
    return jnp.where(jnp.isfinite(x), x, 0)


def or_one(size: Array) -> Array:
    """`size`, or 1 where it is zero: a safe divisor."""
    return jnp.where(size == 0, 1, size)


def squared(x: Array) -> Array:
    """|x|² for each entry, smooth at zero for complex `x` too."""
    return jnp.real(jnp.conj(x) * x)


def length(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The Euclidean norm, with no overflow or underflow in its squares, and flat at zero."""
    # Neither the unit nor its reciprocal may be flushed to zero.
    info = jnp.finfo(x.dtype)
    peak = largest(x, axis, keepdims=axis is not None)
    unit = lax.stop_gradient(jnp.clip(peak, info.tiny, info.max / 8))
    total = jnp.sum(squared(x / unit.astype(x.dtype)), axis, keepdims=keepdims)
    unit = unit.reshape(total.shape)
    return with_tangent(unit * jnp.sqrt(total), unit * jnp.sqrt(or_one(total)))


def probe(x: Array) -> Array:
    """A fixed real vector like `x`, of entries near ±1 with no pattern, to size up operators."""
    bits = (jnp.arange(x.size, dtype=jnp.uint32) + 1) * jnp.uint32(2654435761)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(2246822519)
    uniform = (bits >> 16).astype(x.dtype) / 2**16 - 0.5
    return (uniform + jnp.where(uniform < 0, -0.75, 0.75)).reshape(x.shape)
