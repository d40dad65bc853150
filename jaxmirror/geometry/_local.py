"""The geometry that `minimize` steps in on simplices and boxes, set up anew at each point."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmirror.geometry.base import Bounds
from jaxmirror.geometry.separable import Separable

_SINGLE_EPSILON = 2.0**-23


# XLA's CPU back end calls a scalar library for `expm1`, and for logarithms in float64, which
# would take most of a small step's time.
def _roughly(log: Callable[[Array], Array], x: Array) -> Array:
    return log(x.astype(jnp.float32)).astype(x.dtype)


def _expm1(z: Array, exp_z: Array) -> Array:
    series = z * (1 + z / 2 * (1 + z / 3 * (1 + z / 4 * (1 + z / 5))))
    return jnp.where(jnp.abs(z) < 2.0**-8, series, exp_z - 1)


class Local(Separable):
    """h''(x) = knee / min(distance to the bound + pad, knee), with ∇h(origin) = 0.

    Steps change distances by factors below the knee, as in entropy, and by amounts above it.
    Both maps work from `origin`, so a short step is as accurate as the point itself. The mirror
    map only informs step sizes, and has float32's relative accuracy in any dtype.

    Attributes:
        side: 1 where an entry's bound is below it, -1 above it, and 0 where it has none.
        room: The origin's distance to that bound.
    """

    origin: Array
    side: Array
    room: Array
    pad: Array
    knee: Array
    lower: Any = None
    upper: Any = None

    def _split(self) -> tuple[Array, Array]:
        padded = self.room + self.pad
        return jnp.minimum(padded, self.knee), jnp.maximum(padded - self.knee, 0)

    def weight(self) -> Array:
        """1 / h'' at the origin."""
        return self._split()[0] / self.knee

    def term(self, x: Array) -> Array:
        # By parts: the integral of ∇h is (distance)·∇h, less that of (distance)·h''.
        padded = self.room + self.pad + self.side * (x - self.origin)
        rest = self.knee * padded + jnp.maximum(padded - self.knee, 0) ** 2 / 2
        bent = self.side * padded * self.mirror(x) - rest
        return jnp.where(self.side == 0, (x - self.origin) ** 2 / 2, bent)

    def mirror(self, x: Array) -> Array:
        below, above = self._split()
        change = self.side * (x - self.origin)
        bent = jnp.minimum(change + above, self.knee - below)
        growth = _roughly(jnp.log1p, jnp.maximum(bent / below, _SINGLE_EPSILON - 1))
        theta = change - bent + self.knee * growth
        return jnp.where(self.side == 0, x - self.origin, self.side * theta)

    def inverse_mirror(self, theta: Array) -> Array:
        return self.point_and_slope(theta)[0]

    def point_and_slope(self, theta: Array) -> tuple[Array, Array]:
        """The inverse mirror map, and its derivative."""
        below, above = self._split()
        wanted = (above + self.side * theta) / self.knee
        growth = jnp.minimum(wanted, -_roughly(jnp.log, self.weight()))
        factor = jnp.exp(growth)
        gain = below * _expm1(growth, factor) - above + self.knee * (wanted - growth)
        steep = (self.origin - self.side * self.room) + self.side * (below * factor - self.pad)
        x = jnp.where(growth < -1, steep, self.origin + self.side * gain)
        linear = (self.side == 0) | ((above > 0) & (wanted > 0))
        return jnp.where(linear, self.origin + theta, x), jnp.where(
            linear, 1, self.weight() * factor
        )

    def bounds(self) -> Bounds:
        return self.lower, self.upper
