"""Scaling a large matrix, with nothing but products with that one matrix.

Sinkhorn's sweeps with Anderson's acceleration come first. Where they crawl, as at small
regularisation, Newton's method takes over.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.special import logsumexp

from jaxmirror._core.arrays import epsilon, like
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane
from jaxmirror._jax.products import matmul
from jaxmirror.numerics.conjugate_gradient import conjugate_gradient
from jaxmirror.numerics.line_search import search_line
from jaxmirror.numerics.scaling.potentials import (
    SHARPEN,
    Scaled,
    ends_soft_stage,
    proves_infeasible,
    reduced,
    sharpened,
)
from jaxmirror.numerics.vectors import finite_part, largest, length, or_one

_MEMORY = 8
_MAX_SWEEPS = 100
_MAX_NEWTON_STEPS = 100
_MAX_STAGES = 200
_EASY_SPREAD = 60.0  # a kernel whose logarithms are typically within this needs no softer start
_PATIENCE = 4  # stages in which a cold start must be met, or give way to a softer one
_LONGEST_STEP = 4.0


class _Factors(NamedTuple):
    """The plan uᵢ·kernelᵢⱼ·vⱼ, where kernel = exp(θ − gⱼ − fᵢ)."""

    kernel: Array
    u: Array
    v: Array
    f: Array
    g: Array
    found: Array

    def result(self, theta: Array) -> Scaled:
        """The scaled matrix itself."""
        logs = jnp.log(self.u), jnp.log(self.v)
        return Scaled(
            plan=self.u[:, None] * self.kernel * self.v[None],
            dual=reduced(theta, self.g, self.f)[0] + logs[0][:, None] + logs[1][None],
            potentials=finite_part(self.g - logs[1]),
            found=self.found,
        )


class _Fit(NamedTuple):
    """Column scalings `v`, the `u` that meets the rows, and the column `sums` that they give."""

    u: Array
    v: Array
    sums: Array
    safe: Array  # whether the entries that underflowed are still negligible


class _Kernel(NamedTuple):
    matrix: Array
    rows: Array
    cols: Array
    softness: Array

    def fit(self, v: Array) -> _Fit:
        limit = epsilon(v) / float(jnp.finfo(v.dtype).tiny) / self.matrix.size
        across = jnp.where(self.rows > 0, matmul(self.matrix, v), 1)
        u = self.rows / across
        down = jnp.where(self.cols > 0, matmul(u, self.matrix), 1)
        safe = (jnp.max(v) <= limit * jnp.min(across)) & (jnp.max(u) <= limit * jnp.min(down))
        return _Fit(u, v, v * down, safe)

    def is_met(self, fit: _Fit, slack: Any) -> Array:
        exactly = jnp.abs(fit.sums - self.cols) <= slack * epsilon(fit.sums) * self.cols
        return ends_soft_stage(fit.sums, self.cols, self.softness) | jnp.all(exactly)


def _by_sweeps(kernel: _Kernel) -> tuple[_Fit, Array]:
    cols, eps = kernel.cols, epsilon(kernel.cols)
    weights, shares = jnp.sqrt(cols / or_one(jnp.max(cols))), cols / or_one(jnp.sum(cols))

    def advance(carry: Any) -> Any:
        fit, _, sweeps, step, last_miss, misses, images, best = carry
        # A factor common to all columns changes nothing, and left alone would drift to overflow.
        fit = kernel.fit(fit.v * jnp.exp(step - jnp.sum(shares * step)))
        miss = jnp.where(cols > 0, jnp.log(cols / fit.sums), 0)
        size = jnp.sum((weights * miss) ** 2)
        # An extrapolation that did harm is forgotten; plain sweeps always converge.
        keep = (sweeps > 0) & (size <= 4 * best)
        slot = jnp.arange(_MEMORY, dtype=sweeps.dtype)[:, None] == sweeps % _MEMORY
        misses = jnp.where(keep, jnp.where(slot, weights * (miss - last_miss), misses), 0)
        images = jnp.where(keep, jnp.where(slot, step + miss - last_miss, images), 0)
        gram = matmul(misses, misses.T)
        gram += jnp.eye(_MEMORY, dtype=gram.dtype) * (0.1 * eps**0.5 * gram + eps**2)
        factor = lax.linalg.cholesky(gram, symmetrize_input=False)
        leap = matmul(cho_solve((factor, True), matmul(misses, weights * miss)), images)
        leap = finite_part(leap * jnp.minimum(1, _LONGEST_STEP / largest(leap)))
        met = kernel.is_met(fit, jnp.where(size < best, 6, 16))
        best = jnp.where(keep, jnp.minimum(size, best), size)
        return fit, met, sweeps + 1, miss - leap, miss, misses, images, best

    zero, history = jnp.zeros_like(cols), jnp.zeros((_MEMORY, cols.size), cols.dtype)
    no = jnp.zeros_like(kernel.softness, bool)
    first = _Fit(kernel.rows, jnp.where(cols > 0, 1, zero), zero, ~no)
    return meshes.while_loop(
        lambda carry: carry[0].safe & ~carry[1] & (carry[2] < _MAX_SWEEPS),
        advance,
        (first, no, jnp.int32(0), zero, zero, history, history, jnp.sum(zero)),
    )[:2]


def _by_newton(kernel: _Kernel, fit: _Fit, met: Array) -> tuple[_Fit, Array]:
    matrix, rows, cols, _ = kernel
    noise = 2 * epsilon(cols) * cols

    def advance(carry: Any) -> Any:
        fit, _, steps = carry
        # A plain sweep sets the columns too light for the line search to see.
        u, v, sums, _ = fit = kernel.fit(fit.v * cols / or_one(fit.sums))
        residual, plan = cols - sums, u[:, None] * matrix * v[None]
        damping = jnp.abs(residual) / (8 * _LONGEST_STEP) + 2 * noise + jnp.where(cols == 0, 1, 0)
        diagonal = jnp.sum(plan * jnp.abs(1 - plan / or_one(rows)[:, None]), 0) + damping

        def hessian(d: Array) -> Array:
            means = u * matmul(matrix, v * d) / or_one(rows)
            return (sums + damping) * d - v * matmul(u * means, matrix)

        d, _ = conjugate_gradient(hessian, residual, diagonal, 0.02, 3 * cols.size + 30)

        def evaluate(t: Array) -> tuple[Array, _Fit]:
            fit = kernel.fit(v * jnp.exp(t * d))
            slope = jnp.sum(d * (cols - fit.sums))
            # The search ends where the kernel must be made anew.
            return jnp.where(fit.safe | ~(slope > 0), slope, 0), fit

        slack = jnp.minimum(like(8 + steps // 2, cols), 16 + len(rows) ** 0.5)
        rest = ~fit.safe | kernel.is_met(fit, slack)
        fit = search_line(evaluate, jnp.sum(d * residual), length(d * noise), fit, rest).found
        return fit, kernel.is_met(fit, slack), steps + 1

    return meshes.while_loop(
        lambda carry: carry[0].safe & ~carry[1] & (carry[2] < _MAX_NEWTON_STEPS),
        advance,
        (fit, met, jnp.int32(0)),
    )[:2]


class _Stage(NamedTuple):
    scaled: _Factors
    following: Array  # the column potentials of the next stage
    softness: Array
    patience: Array  # stages that the present start has left, if a softer one remains
    stages: Array
    hopeless: Array


def _first_softness(gaps: Array) -> Array:
    stages = jnp.ceil(jnp.log2(jnp.maximum(jnp.mean(gaps) / _EASY_SPREAD, 1)) / 2)
    return jnp.ldexp(jnp.ones_like(stages), -2 * jnp.minimum(stages, 20).astype(jnp.int32))


def scale(theta: Array, rows: Array, cols: Array, start: Array) -> Scaled:
    """The Kullback-Leibler projection of exp(θ), from the column potentials `start`.

    Where those are zero or prove useless, it starts from a softer multiple of θ.
    """
    sample = theta[:: -(-len(theta) // 16)]
    gaps = finite_part(jnp.max(sample, 1, keepdims=True) - sample)
    # A gap too wide to resolve a unit is likely a mask. A start soft enough to open it would
    # leave potentials as large, so that is the last resort.
    likely = _first_softness(jnp.where(gaps * epsilon(gaps) < 1, gaps, 0))
    softest = _first_softness(gaps)
    cold_patience = jnp.where(softest < likely, _PATIENCE, -1).astype(jnp.int32)

    def advance(stage: _Stage) -> _Stage:
        g, soft = stage.following, stage.softness < 1

        def exponentiated(exactly: bool) -> tuple[Array, Array]:
            shifts = jnp.where(cols > 0, g, jnp.inf)
            logits, f = reduced(stage.softness * theta, shifts, exactly=exactly)
            return jnp.exp(logits), f

        # A cold start subtracts nothing, so it has no rounding to add back.
        matrix, f = meshes.cond(
            any_lane(g != 0), lambda: exponentiated(True), lambda: exponentiated(False)
        )
        kernel = _Kernel(matrix, rows, cols, stage.softness)
        (u, v, _, safe), met = _by_newton(kernel, *_by_sweeps(kernel))

        def sweep_in_logarithms() -> Array:
            # Scalings that overflowed say nothing, and then the sweep starts from the kernel's.
            log_u = jnp.where(u < jnp.inf, jnp.log(u), 0)
            scaled = stage.softness * theta - (finite_part(f) - log_u)[:, None]
            return finite_part(logsumexp(scaled, 0) - jnp.log(cols))

        following = meshes.cond(safe, lambda: g - finite_part(jnp.log(v)), sweep_in_logarithms)
        met &= safe

        def is_infeasible() -> Array:
            shut = jnp.any((cols > 0) & (jnp.max(theta, 0) == -jnp.inf))
            return shut | proves_infeasible(theta, rows, cols, following)

        infeasible = meshes.cond(any_lane(~met), is_infeasible, lambda: ~met)
        restart, was_warm = ~met & (stage.patience == 1), warm & (stage.stages == 0)
        patience = jnp.where(met, -1, stage.patience - 1)
        return _Stage(
            scaled=_Factors(kernel.matrix, u, v, f, g, met & ~soft),
            following=jnp.where(restart, 0, jnp.where(met, sharpened(following, cols), following)),
            softness=jnp.where(
                restart,
                jnp.where(was_warm, likely, softest),
                jnp.where(met & soft, SHARPEN, 1) * stage.softness,
            ),
            patience=jnp.where(restart & was_warm, cold_patience, patience),
            stages=stage.stages + 1,
            hopeless=infeasible | ~jnp.all(jnp.isfinite(f) | (rows == 0)),
        )

    def going(stage: _Stage) -> Array:
        return ~stage.scaled.found & ~stage.hopeless & (stage.stages < _MAX_STAGES)

    warm = jnp.any(start != 0)
    blank = _Factors(jnp.zeros_like(theta), rows, cols, rows, cols, warm & ~warm)
    patience = jnp.where(warm, 1, cold_patience)
    first = _Stage(blank, start, jnp.where(warm, 1, likely), patience, jnp.int32(0), blank.found)
    return meshes.while_loop(going, advance, first).scaled.result(theta)
