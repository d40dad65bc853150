"""h(x) = Σ (x^q − q·x) / (q − 1)."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number, times
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.base import Bounds, Geometry
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import expm1_ratio, log1p_ratio

_WHOLE_POWERS = {1 + 1 / power: power for power in (1, 2, 3, 4)}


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
        edge = jnp.isinf(theta / q) | ((1 - q) * theta >= q)
        scaled = jnp.where(edge, 0, theta) / q
        bent = jnp.maximum((q - 1) * scaled, jnp.finfo(theta.dtype).epsneg - 1)
        return jnp.where(
            edge, jnp.where(theta < 0, 0, jnp.inf), jnp.exp(scaled * log1p_ratio(bent))
        )

    def bounds(self) -> Bounds:
        return 0.0, None

    def specialised(self) -> Geometry:
        if type(self) is not Tsallis or not isinstance(self.q, float):
            return self
        if self.q in _WHOLE_POWERS:
            return WholePower(self.q, _WHOLE_POWERS[self.q])
        return Entropy() if self.q == 1 else self


class WholePower(Tsallis):
    """`Tsallis` at q = 1 + 1/power, where the inverse mirror map needs no logarithm."""

    power: int = eqx.field(static=True)

    def inverse_mirror(self, theta: Array) -> Array:
        # An infinite θ must put no NaN in a derivative.
        edge = theta <= -(self.power + 1)
        return jnp.where(edge, 0, 1 + theta / (self.power + 1)) ** self.power
