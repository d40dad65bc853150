"""Matrix products: taking them in full precision, and finding them in a function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax.compilation import jit
from jaxmirror._jax.keys import is_jaxpr


@jit
def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, which an accelerator would otherwise round to fewer bits."""
    # A CPU never does, and asking it not to picks a matrix-vector kernel ten times slower.
    exact = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    return lax.platform_dependent(a, b, cpu=jnp.matmul, default=exact)


def has_products(fn: Callable[[], Any]) -> bool:
    """Whether `fn` takes a product of matrices or vectors."""

    def within(jaxpr: Any) -> bool:
        return any(
            eqn.primitive.name == "dot_general"
            or any(map(within, filter(is_jaxpr, jax.tree.leaves(eqn.params))))
            for eqn in jaxpr.eqns
        )

    with jax.disable_jit(False):
        return within(jax.make_jaxpr(fn)())
