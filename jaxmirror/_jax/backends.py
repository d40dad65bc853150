"""Two ways to one result, of which the back end takes the faster."""

from collections.abc import Callable
from typing import TypeVar

from jax import lax

T = TypeVar("T")


def by_backend(*, cpu: Callable[[], T], accelerator: Callable[[], T]) -> T:
    """The result of either. A branch is free on a CPU, and makes the host wait elsewhere."""
    return lax.platform_dependent(cpu=cpu, default=accelerator)
