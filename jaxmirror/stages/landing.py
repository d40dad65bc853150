"""The update that `optax.apply_updates` turns into a feasible point."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmirror._core.arrays import tree_against, widen, working_dtype
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.projection.region import Region


def rounded(value: Array, dtype: DTypeLike) -> Array:
    """`value` in `dtype`, with the rounding made for certain."""
    info = jnp.finfo(dtype)
    if info.bits < 32:  # XLA may skip a plain cast to half precision that is cast back
        value = lax.reduce_precision(value, 8 if info.nexp < 8 else info.nexp, info.nmant)
    return value.astype(dtype)


def _applied(params: Array, update: Array) -> Array:
    wide = np.result_type(*map(working_dtype, (params.dtype, update.dtype)))
    return rounded(params.astype(wide) + update.astype(wide), params.dtype)


def _next_float(x: Array, sign: int) -> Array:
    """As `nextafter`, at a fraction of its cost: this much of ε·|x| rounds to one float."""
    info, wide = jnp.finfo(x.dtype), widen(x)
    spacing = jnp.maximum(0.625 * float(info.eps) * jnp.abs(wide), float(info.smallest_subnormal))
    return rounded(wide + sign * spacing, x.dtype)


def land(region: Region, x: Array, params: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """The update of `dtype` that takes `params` to `x`, and the parameters that it gives.

    `params + (x - params)` may round past a bound, or onto the domain's edge, where gradients
    are infinite. One float further in, it does not.
    """
    target = rounded(x, params.dtype)
    update = rounded(widen(target) - widen(params), dtype)
    fixed, landed, target = lax.stop_gradient((update, _applied(params, update), target))
    bounds, edges = tree_against((region.bounds(), region.geometry.bounds()), params)
    nudged = fixed
    for bound, edge, past, sign in zip(
        bounds, edges, (jnp.less, jnp.greater), (1, -1), strict=True
    ):
        if bound is not None:
            outside = past(landed, bound)
            if edge is not None:
                outside |= (landed == edge) & (target != edge) & (fixed != 0)
            nudged = jnp.where(outside, _next_float(fixed, sign), nudged)
    update = with_tangent(nudged, update)
    return update, _applied(params, update)


def update_dtype(gradient: Array, params: Array) -> DTypeLike:
    """The dtype of an update: the gradient's, as `optax.apply_if_finite` needs."""
    dtype = jnp.result_type(gradient)
    return dtype if jnp.issubdtype(dtype, jnp.inexact) else params.dtype
