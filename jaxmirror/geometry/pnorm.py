"""h(x) = ½‖x‖ₚ²."""

from collections.abc import Iterator
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import as_number, like
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import signed_power
from jaxmirror.numerics.vectors import largest, or_one


def p_norm(x: Array, p: Array) -> Array:
    """‖x‖ₚ, with no overflow in its powers."""
    scale = lax.stop_gradient(largest(x))
    total = jnp.sum(jnp.abs(signed_power(x / or_one(scale), p)))
    return scale * or_one(total) ** (1 / p)


def _power_at(x: Array, exponent: Array, norm: Array) -> Array:
    return norm * signed_power(x / norm, exponent)


def _gradient(x: Array, p: Array) -> Array:
    return _power_at(x, p - 1, or_one(p_norm(x, p)))


class PNorm(Geometry):
    """h(x) = ½‖x‖ₚ² over the whole array, for 1 < p < ∞. Near p = 1 it favours sparse points."""

    p: Any = eqx.field(converter=as_number)
    takes_complex: ClassVar[bool] = False

    def conditions(self) -> Iterator[Condition]:
        yield (self.p > 1) & (self.p < jnp.inf), "PNorm needs 1 < p < inf. Try p = 1.5."

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if jnp.ndim(self.p):
            raise ValueError("PNorm needs a scalar p. Use jax.vmap for a batch.")

    def potential(self, x: Array) -> Array:
        return p_norm(x, like(self.p, x)) ** 2 / 2

    def mirror(self, x: Array) -> Array:
        return _gradient(x, like(self.p, x))

    def inverse_mirror(self, theta: Array) -> Array:
        return _gradient(theta, like(self.p / (self.p - 1), theta))


class Power(Separable):
    """Σ|x|ᵖ, scaled to have the gradient of `PNorm` wherever ‖x‖ₚ = norm."""

    p: Any
    norm: Any

    def term(self, x: Array) -> Array:
        return x * self.mirror(x) / self.p

    def mirror(self, x: Array) -> Array:
        return _power_at(x, self.p - 1, self.norm)

    def inverse_mirror(self, theta: Array) -> Array:
        return _power_at(theta, 1 / (self.p - 1), self.norm)
