"""h(x) = Σ x·asinh(x/β) − √(x² + β²)."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.separable import Separable


class Hypentropy(Separable):
    """h(x) = Σ x·asinh(x/β) − √(x² + β²). Steps add where |x| ≪ β, and multiply where |x| ≫ β."""

    beta: Any = eqx.field(converter=as_number)

    def conditions(self) -> Iterator[Condition]:
        yield (self.beta > 0) & (self.beta < jnp.inf), "Hypentropy needs a finite beta > 0."

    def term(self, x: Array) -> Array:
        return x * self.mirror(x) - jnp.hypot(x, against(self.beta, x))

    def mirror(self, x: Array) -> Array:
        return jnp.arcsinh(x / against(self.beta, x))

    def inverse_mirror(self, theta: Array) -> Array:
        return against(self.beta, theta) * jnp.sinh(theta)
