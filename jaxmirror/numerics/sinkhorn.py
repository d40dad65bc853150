"""Scaling exp(θ) to given marginals, with nothing but products with that one matrix.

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
from jaxmirror._jax.products import matmul
from jaxmirror.numerics.conjugate_gradient import conjugate_gradient
from jaxmirror.numerics.line_search import search_line
from jaxmirror.numerics.vectors import finite_part, largest, length, or_one

_MEMORY = 8
_MAX_SWEEPS = 100
_MAX_NEWTON_STEPS = 100
_MAX_STAGES = 200
_SHARPEN = 4
_EASY_SPREAD = 60.0  # a kernel whose logarithms are typically within this needs no softer start
_COARSE = 0.04
_LONGEST_STEP = 4.0


class Scaled(NamedTuple):
    """The plan uᵢ·kernelᵢⱼ·vⱼ, where kernel = exp(θ − gⱼ − fᵢ)."""

    kernel: Array
    u: Array
    v: Array
    f: Array
    g: Array
    found: Array

    def plan(self) -> Array:
        """The scaled matrix."""
        return self.u[:, None] * self.kernel * self.v[None]

    def dual(self, theta: Array) -> Array:
        """Its logarithm, underflow or not."""
        shifted = (theta - self.g[None]) - self.f[:, None]
        return shifted + jnp.log(self.u)[:, None] + jnp.log(self.v)[None]

    def potentials(self) -> Array:
        """What the logarithm subtracts from each row of θ, and then from each column."""
        logs = finite_part(jnp.log(jnp.concatenate([self.u, self.v])))
        return jnp.concatenate([self.f, self.g]) - logs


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
        errors = jnp.abs(fit.sums - self.cols)
        # What a soft stage leaves wrong, the sharper ones magnify.
        allowed = jnp.maximum(_COARSE * self.softness, 16 * epsilon(errors)) * jnp.sum(self.cols)
        roughly = (self.softness < 1) & (jnp.sum(errors) <= allowed)
        return roughly | jnp.all(errors <= slack * epsilon(errors) * self.cols)


def _by_sweeps(kernel: _Kernel) -> tuple[_Fit, Array]:
    cols, eps = kernel.cols, epsilon(kernel.cols)
    weights = jnp.sqrt(cols / or_one(jnp.max(cols)))

    def advance(carry: Any) -> Any:
        fit, _, sweeps, step, last_miss, misses, images, best = carry
        fit = kernel.fit(fit.v * jnp.exp(step))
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
    scaled: Scaled
    following: Array  # the column potentials of the next stage
    softness: Array
    warm: Array
    stages: Array


def scale_to_marginals(theta: Array, rows: Array, cols: Array, start: Array) -> Scaled:
    """The Kullback-Leibler projection of exp(θ), from the column potentials `start`.

    Where those are zero or prove useless, a sharp θ is approached through softer multiples of
    it. Not differentiable.
    """
    sample = theta[:: -(-len(theta) // 16)]
    spread = jnp.mean(finite_part(jnp.max(sample, 1, keepdims=True) - sample))
    stages = jnp.ceil(jnp.log2(jnp.maximum(spread / _EASY_SPREAD, 1)) / 2)
    softest = jnp.ldexp(jnp.ones_like(spread), -2 * jnp.minimum(stages, 20).astype(jnp.int32))

    def advance(stage: _Stage) -> _Stage:
        g, soft = stage.following, stage.softness < 1
        shifted = stage.softness * theta - jnp.where(cols > 0, g, jnp.inf)[None]
        f = finite_part(jnp.max(shifted, 1))
        kernel = _Kernel(jnp.exp(shifted - f[:, None]), rows, cols, stage.softness)
        (u, v, _, safe), met = _by_newton(kernel, *_by_sweeps(kernel))

        def sweep_in_logarithms() -> Array:
            scaled = stage.softness * theta - (f - jnp.log(u))[:, None]
            return finite_part(logsumexp(scaled, 0) - jnp.log(cols))

        following = meshes.cond(safe, lambda: g - finite_part(jnp.log(v)), sweep_in_logarithms)
        met &= safe
        factor = jnp.where(met & soft, _SHARPEN, 1).astype(theta.dtype)
        restart = stage.warm & ~met
        return _Stage(
            scaled=Scaled(kernel.matrix, u, v, f, g, met & ~soft),
            following=jnp.where(restart, 0, factor * following),
            softness=jnp.where(restart, softest, factor * stage.softness),
            warm=jnp.zeros_like(met),
            stages=stage.stages + 1,
        )

    warm = jnp.any(start != 0)
    blank = Scaled(jnp.zeros_like(theta), rows, cols, rows, cols, warm & ~warm)
    first = _Stage(blank, start, jnp.where(warm, 1, softest), warm, jnp.int32(0))
    last = meshes.while_loop(lambda s: ~s.scaled.found & (s.stages < _MAX_STAGES), advance, first)
    return last.scaled
