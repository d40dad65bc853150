"""Functions of a Hermitian matrix's spectrum, differentiable at repeated eigenvalues."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, epsilon
from jaxmirror._jax.products import matmul
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.vectors import finite_part, largest, or_one

SpectrumMap = Callable[[PyTree, Array], Array]

_FIRST_ORDER = jax.make_user_context(default_value=False)


def first_order_only() -> Any:
    """A context for derivatives that will not be differentiated again, which are cheaper."""
    return _FIRST_ORDER(True)


def is_first_order() -> bool:
    """Whether `first_order_only` is in force."""
    return _FIRST_ORDER.value


def adjoint(a: Array) -> Array:
    """The conjugate transpose."""
    return jnp.conj(a.mT)


def hermitian(a: Array) -> Array:
    """The Hermitian part."""
    return a / 2 + adjoint(a) / 2


def check_square(name: str, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless `shape` is that of a square matrix, or of a stack of them."""
    if len(shape) < 2 or shape[-2] != shape[-1] or shape[-1] == 0:
        raise ValueError(
            f"{name} needs a square matrix, or a stack of them on the last two axes, but the "
            f"shape is {shape}."
        )


def diagonal_matrices(values: Array) -> Array:
    """The matrices that have the last axis of `values` on their diagonals."""
    on = lax.broadcast_to_rank(jnp.eye(values.shape[-1], dtype=bool), values.ndim + 1)
    return jnp.where(on, across(values), 0)


def across(values: Array) -> Array:
    """Each spectrum as a row."""
    return values[..., None, :]


def down(values: Array) -> Array:
    """Each spectrum as a column."""
    return values[..., :, None]


def diagonal(a: Array) -> Array:
    """That of each matrix."""
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def _peak(values: Array) -> Array:
    return largest(values, -1, keepdims=True)


def _compose(vectors: Array, values: Array) -> Array:
    return hermitian(matmul(vectors * across(values).astype(vectors.dtype), adjoint(vectors)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def map_spectrum(fn: SpectrumMap, params: PyTree, a: Array) -> tuple[Array, ...]:
    """U·diag(q)·Uᴴ for each row q of `fn(params, λ)`, where the Hermitian part of `a` is UλUᴴ.

    For a stack of matrices, λ and q are stacks of spectra. Permuting a spectrum must permute each
    q alike, and `fn` may not close over a tracer. At ties, first derivatives are exact, and second
    ones are good to about the square root of the precision.
    """
    values, vectors = jnp.linalg.eigh(a)
    return tuple(_compose(vectors, row) for row in fn(params, values))


@jax.custom_jvp
def _as_eigh_of(a: Array, values: Array, vectors: Array) -> tuple[Array, Array]:
    """Distinct `values` and their `vectors`, which move as if they were those of `a`."""
    return values, vectors


@_as_eigh_of.defjvp
def _as_eigh_of_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = _as_eigh_of(*primals)
    change = matmul(matmul(adjoint(vectors), hermitian(tangents[0])), vectors)
    turn = inverse_gaps(values).astype(change.dtype) * change
    return (values, vectors), (jnp.real(diagonal(change)), matmul(vectors, turn))


def inverse_gaps(values: Array) -> Array:
    """1 / (λⱼ − λᵢ), or zero where the two are equal."""
    gaps = across(values) - down(values)
    return jnp.where(gaps == 0, 0, 1 / or_one(gaps))


def _differences(q: Array, jacobian: Array, values: Array) -> Array:
    """(qᵢ − qⱼ) / (λᵢ − λⱼ), or its limit wherever rounding cannot tell the two apart."""
    own = diagonal(jacobian)
    limit = (across(own) + down(own) - jacobian - jacobian.mT) / 2
    rise, run = down(q) - across(q), down(values) - across(values)
    blur = jnp.abs(q) + jnp.abs(own) * _peak(values)
    noise = 4 * epsilon(q) * (across(blur) + down(blur))
    tied = (run == 0) | (jnp.abs(limit * run - rise) <= noise)
    # Far apart, the two can agree by chance, and then only the quotient has the right derivative.
    near = tied & ((run == 0) | (jnp.abs(rise) * epsilon(q) ** 0.75 <= noise))
    smooth = jnp.where(near, limit, rise / jnp.where(near, 1, run))
    return with_tangent(jnp.where(tied, limit, smooth), smooth)


def with_jacobian(fn: SpectrumMap, params: PyTree, values: Array) -> tuple[Array, Array]:
    """`fn(params, values)`, and its Jacobian in each spectrum."""
    result, linear = jax.linearize(functools.partial(fn, params), values)
    # One probe serves the whole stack: what other matrices add to a Jacobian cancels at a tie.
    return result, jax.vmap(linear, -1, -1)(diagonal_matrices(jnp.ones_like(values)))


def in_eigenbasis(change: Array, values: Array, q: Array, jacobian: Array, move: Array) -> Array:
    """Daleckii and Krein's formula: how diag(q) follows a Hermitian `change` to diag(values)."""
    eye = diagonal_matrices(jnp.ones_like(values))
    turned = ((1 - eye) * _differences(q, jacobian, values)).astype(change.dtype) * change
    return turned + (eye * across(move)).astype(change.dtype)


def _derivative(
    fn: SpectrumMap, tangents: Any, params: PyTree, values: Array, vectors: Array
) -> tuple[Array, ...]:
    change = matmul(matmul(adjoint(vectors), hermitian(tangents[1])), vectors)
    _, moves = jax.jvp(fn, (params, values), (tangents[0], jnp.real(diagonal(change))))
    rows = zip(*with_jacobian(fn, params, values), moves, strict=True)
    inner = (in_eigenbasis(change, values, *row) for row in rows)
    return tuple(hermitian(matmul(matmul(vectors, a), adjoint(vectors))) for a in inner)


def opened(values: Array, q: Array, jacobian: Array, floor: float = -jnp.inf) -> Array:
    """Ascending `values`, as near to each other and to `floor` as a difference allows."""
    span = jnp.minimum(finite_part(_peak(q) / _peak(largest(jacobian, -1))), 1)
    least = epsilon(values) ** 0.5 * or_one(jnp.maximum(_peak(values), span))
    wanting = jnp.maximum(least - jnp.diff(values, prepend=jnp.full_like(least, floor)), 0)
    return values + jnp.sum(jnp.tril(jnp.broadcast_to(across(wanting), jacobian.shape)), -1)


def differentiable(formula: Callable[..., PyTree], exact: Any, still: Any, moving: Any) -> PyTree:
    """A derivative `formula(*exact)`, which can itself be differentiated at a tie.

    The vectors have no derivative there. So the formula's own is taken with the ties opened,
    through the difference of a `still` and a `moving` copy of its arguments, equal in value.
    """
    nearby = jax.vmap(formula)(*jax.tree.map(lambda *copies: jnp.stack(copies), still, moving))
    return jax.tree.map(lambda d, pair: d + (pair[1] - pair[0]), formula(*exact), nearby)


@map_spectrum.defjvp
def _map_spectrum_jvp(fn: SpectrumMap, primals: Any, tangents: Any) -> Any:
    params, a = primals
    fixed = lax.stop_gradient(params)
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(a))
    formula, exact = functools.partial(_derivative, fn, tangents), (fixed, values, vectors)
    if is_first_order():
        return tuple(_compose(vectors, row) for row in fn(fixed, values)), formula(*exact)
    rows, jacobians = with_jacobian(fn, fixed, values)
    apart = opened(values, rows[0], jacobians[0]), vectors
    still, moving = (fixed, *apart), (params, *_as_eigh_of(a, *apart))
    return map_spectrum(fn, params, a), differentiable(formula, exact, still, moving)
