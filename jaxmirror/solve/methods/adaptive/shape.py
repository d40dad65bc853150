"""Learning the shape of the metric on simplices and boxes.

The metric weighs each entry by its distance to the nearest bound, plus a pad, up to a knee. With
no pad and a high knee, that is entropy's metric, which suits objectives that are steep at the
boundary. With a pad up to the knee it is Euclidean, which finds the zeros of a sparse answer at
once. In between it suits a sum of the two.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmirror.geometry._local import Local

_WIDEST_PAD = 4.0
_LOWEST_KNEE = 1e-6
_DEAD_ZONE = 0.4  # a metric that jitters spoils the spectral step sizes
_KNEE_OCTAVES = 0.3


class Shape(NamedTuple):
    """The pad, as a multiple of the largest distance; the knee, of the largest padded one."""

    pad: Array
    knee: Array


def first_shape(one: Array, entropic: bool) -> Shape:
    """Near entropy's if the user chose that, else Euclidean."""
    return Shape(0.3 * one, one) if entropic else Shape(_WIDEST_PAD * one, 0.7 * one)


def evidence(h: Local, length: Array, step: Array, change: Array) -> list[Array]:
    """Each entry's part in the squared norms of a step and its change of gradient.

    They come whole, then weighted by the pad's share in the metric, then by the knee's.
    """
    response = jnp.where(step == 0, 0, h.weight() * change * change)
    padded = h.room + h.pad
    shares = (1, h.pad / padded, padded / (padded + h.knee))
    return [norm * share for share in shares for norm in (length, response)]


def refit(shape: Shape, totals: list[Array], eps: float) -> Shape:
    """A shape in which the step and its change of gradient are more nearly parallel."""

    def pull(of_step: Array, of_change: Array) -> Array:
        of_step, of_change = of_step / totals[0], of_change / totals[1]
        mean = (of_step + of_change) / 2
        slope = (of_step - of_change) / (mean * (1 - mean))
        beyond = slope - jnp.clip(slope, -_DEAD_ZONE, _DEAD_ZONE)
        return jnp.where(jnp.isnan(beyond), 0, jnp.clip(beyond, -1, 1))

    # The pad ranges over dozens of octaves, so it moves faster the further out it is.
    pad_octaves = 2 + jnp.abs(jnp.log2(shape.pad)) / 3
    pad = shape.pad * jnp.exp2(pad_octaves * pull(*totals[2:4]))
    knee = shape.knee * jnp.exp2(_KNEE_OCTAVES * pull(*totals[4:6]))
    pad = jnp.where(shape.pad < eps**2, shape.pad, jnp.clip(pad, eps**2, _WIDEST_PAD))
    return Shape(pad, jnp.clip(knee, _LOWEST_KNEE, 1))


def after_escape(shape: Shape, value: Array, at_bounds: Array, eps: float) -> Shape:
    """The shape after a step out of the objective's domain.

    An infinite slope at a finite value suggests an entropy, and takes the pad away. One that is
    only `at_bounds` proves it, and then the pad stays away: the entries that it would swamp are
    too small to have a say in `refit`.
    """
    pad = jnp.maximum(jnp.where(jnp.isfinite(value), 0, shape.pad / 8), eps**2)
    return shape._replace(pad=jnp.where(at_bounds, eps**3, jnp.minimum(pad, shape.pad)))
