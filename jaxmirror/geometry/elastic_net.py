"""h(x) = ½‖x‖² + l1·‖x‖₁."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import against, as_number
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import shrink


class ElasticNet(Separable):
    """h(x) = ½‖x‖² + l1·‖x‖₁, in which mirror descent is the linearised Bregman iteration.

    At a zero entry `mirror` gives 0. An optimizer's remembered dual point picks the subgradient
    there, which is how a zero entry gathers the evidence to become active.
    """

    l1: Any = eqx.field(converter=as_number)

    def conditions(self) -> Iterator[Condition]:
        yield (self.l1 >= 0) & (self.l1 < jnp.inf), "ElasticNet needs a finite l1 >= 0."

    def term(self, x: Array) -> Array:
        return x * x / 2 + against(self.l1, x) * jnp.abs(x)

    def mirror(self, x: Array) -> Array:
        return x + against(self.l1, x) * jnp.sign(x)

    def inverse_mirror(self, theta: Array) -> Array:
        return shrink(theta, against(self.l1, theta))

    def divergence(self, x: Array, y: Array) -> Array:
        return jnp.sum((x - y) ** 2 / 2 + against(self.l1, x) * (jnp.sign(x) - jnp.sign(y)) * x)

    def own_extension(self, reach: Array) -> Separable:
        return self
