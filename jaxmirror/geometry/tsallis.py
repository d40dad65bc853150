"""h(x) = Σ (x^q − q·x) / (q − 1)."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number, times
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.base import Bounds
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import expm1_ratio, log1p_ratio


class Tsallis(Separable):
    """h(x) = Σ (x^q − q·x) / (q − 1) on x ≥ 0, for q > 0. It is `Entropy` at q = 1."""

    q: Any = eqx.field(converter=as_number)

    def conditions(self) -> Iterator[Condition]:
        yield (self.q > 0) & (self.q < jnp.inf), "Tsallis needs a finite q > 0. Try q = 0.5."

    def term(self, x: Array) -> Array:
        return times(x, self.mirror(x)) / against(self.q, x) - x

    def mirror(self, x: Array) -> Array:
        q, edge = against(self.q, x), (x == 0) | (x == jnp.inf)
        log_x = jnp.log(jnp.where(edge, 1, x))
        bounded = jnp.where(x == 0, q > 1, q < 1)
        limit = jnp.where(bounded, q / jnp.where(bounded, 1 - q, 1), jnp.where(x == 0, -jnp.inf, x))
        return jnp.where(edge, limit, q * log_x * expm1_ratio((q - 1) * log_x))

    def inverse_mirror(self, theta: Array) -> Array:
        q = against(self.q, theta)
        edge = jnp.isinf(theta) | ((1 - q) * theta >= q)
        scaled = jnp.where(edge, 0, theta) / q
        bent = jnp.maximum((q - 1) * scaled, jnp.finfo(theta.dtype).epsneg - 1)
        return jnp.where(
            edge, jnp.where(theta < 0, 0, jnp.inf), jnp.exp(scaled * log1p_ratio(bent))
        )

    def bounds(self) -> Bounds:
        return 0.0, None
