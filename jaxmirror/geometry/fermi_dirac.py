"""h(x) = Σ (x − l) log(x − l) + (u − x) log(u − x)."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import as_number, times, tree_against
from jaxmirror._core.checks import Condition
from jaxmirror.geometry.base import Bounds
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.special import log


class FermiDirac(Separable):
    """The entropy of the box lower ≤ x ≤ upper. Its dual point is a logit."""

    lower: Any = eqx.field(converter=as_number, default=0.0)
    upper: Any = eqx.field(converter=as_number, default=1.0)

    def conditions(self) -> Iterator[Condition]:
        width = self.upper - self.lower
        yield (
            (width > 0) & (width < jnp.inf),
            "FermiDirac needs finite bounds with lower < upper. For x >= 0 alone, use Entropy().",
        )

    def term(self, x: Array) -> Array:
        lower, upper = tree_against(self.bounds(), x)
        return times(x - lower, log(x - lower)) + times(upper - x, log(upper - x))

    def mirror(self, x: Array) -> Array:
        lower, upper = tree_against(self.bounds(), x)
        return log(x - lower) - log(upper - x)

    def inverse_mirror(self, theta: Array) -> Array:
        lower, upper = tree_against(self.bounds(), theta)
        # Measured from the nearer bound, so that neither is passed.
        inset = (upper - lower) * jax.nn.sigmoid(jnp.where(theta > 0, -theta, theta))
        return jnp.where(theta > 0, upper - inset, lower + inset)

    def bounds(self) -> Bounds:
        return self.lower, self.upper
