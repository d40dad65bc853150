"""h(x) = ½‖x‖²."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxmirror.geometry.separable import Separable


class Euclidean(Separable):
    """h(x) = ½‖x‖², in which mirror descent is projected gradient descent."""

    takes_complex: ClassVar[bool] = True

    def term(self, x: Array) -> Array:
        return jnp.real(jnp.conj(x) * x) / 2

    def mirror(self, x: Array) -> Array:
        return x

    def inverse_mirror(self, theta: Array) -> Array:
        return theta

    def curvature(self, x: Array) -> Array:
        return jnp.ones_like(jnp.real(x))

    def is_elastic(self) -> bool:
        return type(self) is Euclidean

    def own_extension(self, reach: Array) -> Separable:
        return self

    def divergence(self, x: Array, y: Array) -> Array:
        return self.potential(x - y)
