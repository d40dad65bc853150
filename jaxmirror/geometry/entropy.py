"""h(x) = Σ x log x − x."""

import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import times
from jaxmirror.geometry.base import Bounds
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import log


class Entropy(Separable):
    """h(x) = Σ x log x − x on x ≥ 0. Its divergence is Kullback-Leibler's; its steps multiply."""

    def term(self, x: Array) -> Array:
        return times(x, log(x)) - x

    def mirror(self, x: Array) -> Array:
        return log(x)

    def inverse_mirror(self, theta: Array) -> Array:
        return jnp.exp(theta)

    def bounds(self) -> Bounds:
        return 0.0, None
