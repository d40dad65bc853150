"""Matrix products in the full precision of their dtype."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax.compilation import jit


@jit
def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, which an accelerator would otherwise round to fewer bits."""
    # A CPU never does, and asking it not to picks a matrix-vector kernel ten times slower.
    exact = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    return lax.platform_dependent(a, b, cpu=jnp.matmul, default=exact)
