"""Skipping work that is seldom needed, where a branch costs less than the work."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax

from jaxmirror._jax import meshes

T = TypeVar("T")


def shortcut(known: Array, answer: T, compute: Callable[[], T]) -> T:
    """`compute()`, which is `answer` if the flag `known` is set.

    An accelerator always computes, since its host would have to wait for the flag.
    """

    def branch() -> T:
        return meshes.cond(known, lambda: answer, compute)

    return lax.platform_dependent(cpu=branch, default=compute)
