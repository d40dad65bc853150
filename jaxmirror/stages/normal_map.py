"""Robinson's normal map, which lets any optimizer find a constrained minimum. One leaf at a time.

An optimizer such as Adam scales each entry alone. A projection does not allow for that, so the
two together settle at a wrong point. Here the optimizer is given g + ν, where ν is the last
projection's residual for each unit of step:

    u = optimizer(g + ν),   z = θ + u + τν,   θ⁺ = the prox of z with weight τ,   ν⁺ = (z − θ⁺) / τ

At a fixed point g + ν = 0, and ν is normal to the set or a subgradient of the penalty. That is the
condition for a minimum, whatever the optimizer and whatever τ > 0.

On the edge of a geometry's domain θ goes to infinity, and g + ν does not vanish. Where the
optimizer would mix that into the other directions, it is given only the complementarity residual,
which does vanish, and the rest takes a plain step.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import epsilon, like, widen
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.mixing import Mixing
from jaxmirror.geometry._edge import complementarity, has_edge
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.vectors import finite_part, largest
from jaxmirror.projection.region import Region

_DECAY = 0.9  # of the running sizes that the optimizer's step size is read from
_STEPS_IN_WEIGHT = 10  # τ is this many step sizes, so that ν changes more slowly than x
_STEPS_TO_UNWIND = 100  # τ grows only while this many updates could take τν back to zero
_FLOATS_IN_RESIDUAL = 16  # τν stays this many floats of θ long, or ν would be all rounding


class Scales(NamedTuple):
    """Running sizes of u and of what the optimizer is given, τ, and a limit on the size of ν⁺."""

    update_size: Array
    gradient_size: Array
    prox_weight: Array
    normal_limit: Array


class Normal(NamedTuple):
    """One leaf's part in a step: ν, the part of g + ν that takes a plain step, and the scales."""

    vector: Array
    plain: Array | None
    scales: Scales


def is_damped(geometry: Geometry, mixing: Callable[[], Mixing]) -> bool:
    """Whether the optimizer needs the complementarity residual. `mixing()` is slow to ask."""
    return has_edge(geometry) and (
        not isinstance(geometry, Separable) or mixing() is Mixing.PRODUCT
    )


def needs_normal(region: Region, mixing: Callable[[], Mixing]) -> bool:
    """Whether adding an optimizer's update to θ and projecting could miss the minimum."""
    geometry, constraint = region.geometry, region.constraint
    if region.penalty is not None or not constraint.is_entrywise or is_damped(geometry, mixing):
        return True
    # Under a norm, the gradient at an active bound would starve the other entries.
    bounded = bool(jax.tree.leaves(constraint.own_bounds()))
    return bounded and (not isinstance(geometry, Separable) or mixing() is not Mixing.NONE)


def _size(x: Array | None) -> Any:
    return 0 if x is None else jnp.sum(jnp.abs(finite_part(widen(x)))) / max(x.size, 1)


def _ratio(top: Array, bottom: Array, otherwise: Any) -> Array:
    """`top / bottom`, or `otherwise` where that or its derivative could overflow."""
    usable = bottom > jnp.finfo(bottom.dtype).tiny ** 0.5
    return jnp.where(usable, top / jnp.where(usable, bottom, 1), otherwise)


@functools.partial(jit, static=("damped",))
def split_residual(
    geometry: Geometry, x: Array, gradient: Array, normal: Array, damped: bool
) -> tuple[Array, Array | None]:
    """g + ν, as the part for the optimizer and the part for a plain step. An inf stays in place."""
    residual = gradient.astype(normal.dtype) + normal
    if not damped:
        return residual.astype(gradient.dtype), None
    finite = finite_part(residual)
    given = complementarity(geometry, x.astype(normal.dtype), finite)
    return jnp.where(jnp.isfinite(residual), given, residual).astype(gradient.dtype), finite - given


@jit
def observe(scales: Scales, update: Array, given: Array) -> Scales:
    """The scales, once the optimizer has answered `given` with `update`."""
    now = [like(_size(array), scales.prox_weight) for array in (update, given)]
    sizes = [_DECAY * old + (1 - _DECAY) * new for old, new in zip(scales, now, strict=False)]
    return Scales(sizes[0], sizes[1], scales.prox_weight, jnp.maximum(sizes[1], now[1]))


@jit
def aim(theta: Array, normal: Normal, steepness: Any) -> tuple[Array, Scales]:
    """z, from θ + u, and the scales with this step's τ. `steepness` is the penalty's."""
    update, gradient, before, change = normal.scales
    steepness, plain = like(steepness, before), _size(normal.plain)
    load = _size(normal.vector) + plain + steepness
    wanted = _ratio(_STEPS_IN_WEIGHT * update, gradient, before)
    # Until ν has met the penalty, nothing offsets its prox, which may then move by one update.
    steps = jnp.where(before == 0, 1 / (1 - _DECAY), _STEPS_TO_UNWIND).astype(before.dtype)
    most = jnp.maximum(before, _ratio(steps * update, load, wanted))
    weight = jnp.minimum(wanted, most)
    if normal.plain is not None:
        # Near the edge θ is a logarithm, where a step of more than 1 could overshoot by decades.
        rate, longest = weight / _STEPS_IN_WEIGHT, jnp.maximum(update, 1)
        rate = jnp.minimum(rate, _ratio(longest, largest(normal.plain), rate))
        theta = theta - rate.astype(theta.dtype) * normal.plain
    least = _ratio(_FLOATS_IN_RESIDUAL * epsilon(theta) * _size(theta), load + gradient, 0)
    weight = jnp.maximum(weight, least)
    z = theta + weight.astype(theta.dtype) * normal.vector
    return z, Scales(update, gradient, weight, load + change)


@jit
def next_normal(z: Array, theta: Array, scales: Scales) -> Array:
    """ν⁺, from z and its projection's dual point.

    ν tends to −g, so it need not grow by more than g + ν. A longer residual comes from a start or
    an edit off the set, and would swamp the optimizer's running moments.
    """
    usable = jnp.isfinite(z) & jnp.isfinite(theta)
    residual = jnp.where(usable, z, 0) - jnp.where(usable, theta, 0)
    size, limit = _size(residual), scales.normal_limit
    per_step = _ratio(jnp.ones_like(size), scales.prox_weight, 0)
    too_long = size * per_step > limit
    return residual * jnp.where(too_long, _ratio(limit, size, 0), per_step).astype(z.dtype)
