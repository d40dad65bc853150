"""Derivatives of values that a loop found, from the equation that they solve."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree

Residual = Callable[[PyTree, PyTree], PyTree]
LinearSolve = Callable[[Callable[[PyTree], PyTree], PyTree], PyTree]


@jax.custom_jvp
def with_tangent(value: PyTree, source: PyTree) -> PyTree:
    """`value`, with the derivatives of `source`. Under `jit`, `source` costs nothing else."""
    return value


@with_tangent.defjvp
def _with_tangent_jvp(primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    return with_tangent(*primals), tangents[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def implicit(residual: Residual, solve: LinearSolve, root: PyTree, params: PyTree) -> PyTree:
    """`root`, differentiable to any order as the solution of `residual(root, params) = 0`.

    `solve(operator, b)` inverts the residual's Jacobian in `root`, and must be transposable
    in `b`. Neither function may close over a tracer: pass it in `params`.
    """
    return root


@implicit.defjvp
def _implicit_jvp(
    residual: Residual, solve: LinearSolve, primals: Any, tangents: Any
) -> tuple[PyTree, PyTree]:
    root, params = implicit(residual, solve, *primals), primals[1]
    _, push = jax.jvp(lambda p: residual(root, p), (params,), (tangents[1],))
    _, operator = jax.linearize(lambda z: residual(z, params), root)
    return root, solve(operator, jax.tree.map(jnp.negative, push))


def solve_entrywise(operator: Callable[[Array], Array], b: Array) -> Array:
    """Invert a diagonal operator. Where it is flat, nothing depends on the root: take zero."""
    slope = operator(jnp.ones_like(b))
    return b * jnp.where(slope == 0, 0, 1 / jnp.where(slope == 0, 1, slope))


def entrywise_slope(fn: Callable[[Array], Array], x: Array) -> Array:
    """The derivative of a function that acts on each entry alone."""
    return jax.jvp(fn, (x,), (jnp.ones_like(x),))[1]
