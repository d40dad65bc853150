"""Two ways to one result, of which the back end takes the faster."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax

from jaxmirror._jax import meshes

T = TypeVar("T")


def by_backend(*, cpu: Callable[[], T], accelerator: Callable[[], T]) -> T:
    """The result of either. A branch is free on a CPU, and makes the host wait elsewhere."""
    return lax.platform_dependent(cpu=cpu, default=accelerator)


def shortcut(known: Array, answer: T, compute: Callable[[], T]) -> T:
    """`compute()`, which is `answer` if the flag `known` is set. Only a CPU then skips the work."""
    return by_backend(cpu=lambda: meshes.cond(known, lambda: answer, compute), accelerator=compute)
