"""Scaling small matrices, side by side: the last axis of every array has a lane for each.

Plain Sinkhorn sweeps finish the easy ones. The rest go on to Newton's method on the column
potentials, with a dense Hessian. Each of its iterations is one sweep and one damped step, both in
logarithms, so nothing underflows. No lane's result depends on another's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import epsilon
from jaxmirror._jax import kernels, meshes
from jaxmirror._jax.lockstep import any_lane
from jaxmirror._jax.stacks import for_pending
from jaxmirror.numerics.scaling.laplacian import eliminate
from jaxmirror.numerics.scaling.potentials import (
    COARSE,
    SHARPEN,
    Scaled,
    ends_soft_stage,
    proves_infeasible,
    reduced,
    sharpened,
)
from jaxmirror.numerics.vectors import finite_part, or_one

_SWEEPS_AT_ONCE = 4
_LEAST_GAIN = 1.5  # by which so many sweeps must divide the error, or give way to Newton's method
_MAX_ITERATIONS = 500
_PATIENCE = 6  # iterations in which a start must come near, or give way to a softer one
_SOFTEN = 16
_SAFE_RANGE = 1.5  # over a step of this range the Hessian changes too little to spoil it


def _sum(x: Array, axis: int = 0) -> Array:
    return kernels.total(x, (axis,))


def _max(x: Array, axis: int = 0) -> Array:
    return kernels.greatest(x, (axis,))


def _choose(flags: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(
        lambda a, b: jnp.where(lax.broadcast_to_rank(flags, a.ndim), a, b), new, old
    )


def _by_sweeps(theta: Array, rows: Array, cols: Array, start: Array) -> Scaled:
    eps, logits = epsilon(theta), reduced(theta, start)[0]
    kernel = jnp.exp(logits)

    def sweep(v: Array) -> Array:
        """The column sums over v, once the rows are met."""
        return _sum(kernel * (rows / _sum(kernel * v[None], 1))[:, None])

    def advance(carry: Any) -> Any:
        v, last, going = carry
        ahead = lax.fori_loop(0, _SWEEPS_AT_ONCE, lambda _, v: cols / or_one(sweep(v)), v)
        error = _max(jnp.abs(ahead * sweep(ahead) - cols) / or_one(cols))
        # Beyond this range of scalings, an entry that underflowed might matter.
        limit = (eps / float(jnp.finfo(theta.dtype).tiny)) ** 0.5
        safe = _max(ahead) <= limit * -_max(jnp.where(cols > 0, -ahead, -jnp.inf))
        better = going & safe & (error < last)
        going = better & (_LEAST_GAIN * error < last) & (error > 4 * eps)
        return *_choose(better, (ahead, error), (v, last)), going

    far = jnp.full_like(cols[0], jnp.inf)
    v, error, _ = meshes.while_loop(
        lambda carry: any_lane(carry[2]), advance, (jnp.ones_like(cols), far, far > 0)
    )
    v = jnp.where(cols > 0, v, 1)
    across = _sum(kernel * v[None], 1)
    logits += jnp.log(v)[None] - jnp.log(across)[:, None]
    plan = (rows / across)[:, None] * kernel * v[None]
    return Scaled(plan, logits + jnp.log(rows)[:, None], start - jnp.log(v), error <= 8 * eps)


class _State(NamedTuple):
    logits: Array  # the logarithms of each row's shares
    shares: Array
    g: Array
    softness: Array
    radius: Array  # of the trust region
    fresh: Array  # whether `logits` must be made anew from θ and g
    near: Array  # whether any iterate has been near the marginals
    found: Array
    going: Array


def _softmax(logits: Array, axis: int) -> tuple[Array, Array, Array]:
    """The logarithms of the shares along `axis`, the shares, and the log-sum-exp."""
    top = jnp.expand_dims(_max(logits, axis), axis)
    weights = jnp.exp(logits - top)
    total = jnp.expand_dims(_sum(weights, axis), axis)
    return (logits - top) - jnp.log(total), weights / total, (top + jnp.log(total)).squeeze(axis)


def _newton_step(shares: Array, rows: Array, residual: Array, noise: Array, radius: Array) -> Array:
    """What to add to each column's logits. By the maximum principle, it is within `radius`."""
    links = _sum((rows[:, None] * shares)[:, :, None] * shares[:, None])
    damping = (jnp.abs(residual) + noise) / radius[None]
    return eliminate(links, jnp.maximum(damping, jnp.finfo(noise.dtype).tiny), residual)


def _by_newton(wanted: Array, theta: Array, rows: Array, cols: Array, start: Array) -> Scaled:
    eps, total = epsilon(theta), _sum(cols)
    faint = float(jnp.finfo(theta.dtype).tiny) / eps  # the rounding of a smaller mass underflows
    # The logarithm of a small share rounds more coarsely.
    coarseness = -finite_part(jnp.log(cols / total[None]))
    row_logits = jnp.log(rows / or_one(total)[None])[:, None]

    def advance(iteration: Array, s: _State) -> _State:
        logits = meshes.cond(
            any_lane(s.fresh),
            lambda: _choose(
                s.fresh, _softmax(reduced(s.softness[None, None] * theta, s.g)[0], 1)[0], s.logits
            ),
            lambda: s.logits,
        )
        excess = jnp.where(cols > 0, _softmax(logits + row_logits, 0)[2] + coarseness, 0)
        logits, shares, _ = _softmax(logits - excess[None], 1)

        slack = jnp.minimum(4 + iteration // 4, 16).astype(theta.dtype)
        noise = (slack + coarseness) * eps * cols + faint
        sums = _sum(rows[:, None] * shares)
        d = _newton_step(shares, rows, cols - sums, noise, s.radius)
        ahead, its_shares, growth = _softmax(logits + d[None], 1)
        its_sums, length = _sum(rows[:, None] * its_shares), _max(d) + _max(-d)
        gain = _sum(cols * d) - _sum(rows * growth)
        # The dual objective is blind to light columns, which the relative errors then judge.
        blur = 4 * eps * (total + _sum(cols * jnp.abs(d)))
        worse = _max(jnp.abs(its_sums - cols) / noise) > _max(jnp.abs(sums - cols) / noise) + 1
        good = (length <= _SAFE_RANGE) | (gain > blur) | ((gain >= -blur) & ~worse)
        logits, shares, sums, g, radius = _choose(
            good,
            (ahead, its_shares, its_sums, s.g + excess - d, jnp.maximum(s.radius / 2, 2 * length)),
            (logits, shares, sums, s.g + excess, s.radius / 4),
        )

        errors = jnp.abs(sums - cols)
        met = jnp.all(errors <= noise, 0)
        near, found = s.near | (_sum(errors) <= COARSE * total), met & (s.softness == 1)
        onward = ends_soft_stage(sums, cols, s.softness) | (met & (s.softness < 1))
        retreat = ~near & ((iteration + 1) % _PATIENCE == 0)
        softer = jnp.maximum(s.softness / _SOFTEN, 2.0**-80)
        return _State(
            logits=logits,
            shares=shares,
            g=_choose(retreat, jnp.zeros_like(g), _choose(onward, sharpened(g, cols), g)),
            softness=jnp.where(retreat, softer, jnp.where(onward, SHARPEN, 1) * s.softness),
            radius=jnp.where(
                retreat | onward, 4 * _SAFE_RANGE, jnp.maximum(radius, _SAFE_RANGE / 2)
            ),
            fresh=retreat | onward,
            near=near,
            found=found,
            going=~found & ~jnp.isnan(_sum(sums)) & ~proves_infeasible(theta, rows, cols, g),
        )

    one, no = jnp.ones_like(total), jnp.zeros_like(total, bool)
    first = _State(theta, theta, start, one, 4 * _SAFE_RANGE * one, ~no, no, no, wanted)
    _, last = meshes.while_loop(
        lambda carry: any_lane(carry[1].going) & (carry[0] < _MAX_ITERATIONS),
        lambda carry: (carry[0] + 1, _choose(carry[1].going, advance(*carry), carry[1])),
        (jnp.int32(0), first),
    )
    dual = last.logits + jnp.log(rows)[:, None]
    return Scaled(rows[:, None] * last.shares, dual, last.g, last.found)


def scale(theta: Array, rows: Array, cols: Array, start: Array) -> Scaled:
    """The Kullback-Leibler projection of each exp(θ), from the column potentials `start`."""
    # An empty column takes no share, unless all are. An empty row's shares count for nothing.
    theta = jnp.where(rows[:, None] > 0, theta, 0)
    theta = jnp.where((cols > 0)[None] | (_sum(cols) == 0)[None, None], theta, -jnp.inf)
    easy = _by_sweeps(theta, rows, cols, start)
    return for_pending(_by_newton, ~easy.found, easy, theta, rows, cols, easy.potentials)
