"""Functions of the singular values of a stack of matrices, differentiable at repeated ones."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax.products import matmul
from jaxmirror.numerics.slices import MATRIX
from jaxmirror.numerics.spectral import (
    SpectrumMap,
    across,
    adjoint,
    diagonal,
    differentiable,
    down,
    hermitian,
    in_eigenbasis,
    inverse_gaps,
    is_first_order,
    opened,
    with_jacobian,
)
from jaxmirror.numerics.vectors import finite_part, or_one


def check_matrix(name: str, shape: tuple[int, ...], advice: str) -> None:
    """Raise `ValueError` unless `shape` is that of a matrix, or of a stack of them."""
    if len(shape) < 2 or 0 in shape[-2:]:
        raise ValueError(
            f"{name} needs a matrix, or a stack of them on the last two axes, but the shape is "
            f"{shape}. For a vector, use {advice}."
        )


def _broken(a: Array) -> Array:
    return ~jnp.all(jnp.isfinite(a), MATRIX)[..., None]


def singular_values(a: Array) -> Array:
    """Those of each matrix, in falling order. NaN for a matrix that is not finite."""
    # LAPACK's SVD may never return from an infinity.
    return jnp.where(_broken(a), jnp.nan, jnp.linalg.svdvals(finite_part(a)))


def map_singular_values(fn: SpectrumMap, number: Array, a: Array) -> Array:
    """U·diag(fn(number, σ))·Vᴴ for each matrix UσVᴴ of `a`. NaN for one that is not finite.

    `fn` acts along the last axis, treats all entries alike, keeps a zero, and closes over no
    tracer. Derivatives are as those of `map_spectrum`, at zeros too.
    """
    if a.shape[-2] < a.shape[-1]:
        return _of_tall(fn, number, a.mT).mT
    return _of_tall(fn, number, a)


def _decomposed(a: Array) -> tuple[Array, Array, Array]:
    left, values, right = jnp.linalg.svd(finite_part(a), full_matrices=False)
    return jnp.where(_broken(a), jnp.nan, values), left, adjoint(right)


def _composed(a: Array, q: Array, values: Array, left: Array, right: Array) -> Array:
    untouched = jnp.all(q == values, -1)[..., None, None]
    return jnp.where(untouched, a, matmul(_scaled(left, across(q)), adjoint(right)))


def _scaled(a: Array, real: Array) -> Array:
    return a * real.astype(a.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _of_tall(fn: SpectrumMap, number: Array, a: Array) -> Array:
    parts = _decomposed(a)
    return _composed(a, fn(number, parts[0]), *parts)


def _split(tangent: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """A change in the singular bases: its Hermitian part, its skew part, and what U misses."""
    moved = matmul(tangent, right)
    change = matmul(adjoint(left), moved)
    square = left.shape == right.shape
    beyond = jnp.zeros_like(moved) if square else moved - matmul(left, change)
    return hermitian(change), change - hermitian(change), beyond


@jax.custom_jvp
def _as_svd_of(a: Array, values: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Distinct positive `values` and their vectors, which move as if they were those of `a`."""
    return values, left, right


@_as_svd_of.defjvp
def _as_svd_of_jvp(primals: Any, tangents: Any) -> Any:
    values, left, right = parts = _as_svd_of(*primals)
    even, skew, beyond = _split(tangents[0], left, right)
    together = _scaled(even, inverse_gaps(values))
    opposed = _scaled(skew, 1 / (across(values) + down(values)))
    left_dot = matmul(left, together + opposed) + _scaled(beyond, 1 / across(values))
    return parts, (jnp.real(diagonal(even)), left_dot, matmul(right, together - opposed))


def _derivative(
    fn: SpectrumMap, tangents: Any, number: Array, values: Array, left: Array, right: Array
) -> Array:
    """The formula of Ding, Sun, Sun and Toh: Daleckii and Krein's, with ±σ and 0 as spectrum."""
    even, skew, beyond = _split(tangents[1], left, right)
    _, move = jax.jvp(fn, (number, values), (tangents[0], jnp.real(diagonal(even))))
    q, jacobian = with_jacobian(fn, number, values)
    ratios = jnp.where(values == 0, diagonal(jacobian), q / or_one(values))
    sums = across(values) + down(values)
    mixed = jnp.where(sums == 0, across(ratios), (across(q) + down(q)) / or_one(sums))
    inner = in_eigenbasis(even, values, q, jacobian, move) + _scaled(skew, mixed)
    return matmul(matmul(left, inner) + _scaled(beyond, across(ratios)), adjoint(right))


@_of_tall.defjvp
def _of_tall_jvp(fn: SpectrumMap, primals: Any, tangents: Any) -> tuple[Array, Array]:
    number, a = primals
    fixed = lax.stop_gradient(number)
    values, *vectors = parts = _decomposed(lax.stop_gradient(a))
    formula, exact = functools.partial(_derivative, fn, tangents), (fixed, *parts)
    q, jacobian = with_jacobian(fn, fixed, values)
    if is_first_order():
        return _composed(a, q, *parts), formula(*exact)
    apart = opened(values[..., ::-1], q, jacobian, 0)[..., ::-1], *vectors
    still, moving = (fixed, *apart), (number, *_as_svd_of(a, *apart))
    return _of_tall(fn, number, a), differentiable(formula, exact, still, moving)
