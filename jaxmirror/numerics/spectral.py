"""Functions of a Hermitian matrix's spectrum, differentiable at repeated eigenvalues."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, epsilon
from jaxmirror._jax.products import matmul
from jaxmirror.numerics.vectors import finite_part, largest, or_one

SpectrumMap = Callable[[PyTree, Array], Array]

_FIRST_ORDER = jax.make_user_context(default_value=False)


def first_order_only() -> Any:
    """A context for derivatives that will not be differentiated again, which are cheaper."""
    return _FIRST_ORDER(True)


def adjoint(a: Array) -> Array:
    """The conjugate transpose."""
    return jnp.conj(a.mT)


def hermitian(a: Array) -> Array:
    """The Hermitian part."""
    return a / 2 + adjoint(a) / 2


def check_square(name: str, shape: tuple[int, ...]) -> None:
    """Raise `ValueError` unless `shape` is that of one square matrix."""
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(
            f"{name} needs a square matrix, but the shape is {shape}. For a stack of matrices, "
            "use jax.vmap."
        )


def _compose(vectors: Array, values: Array) -> Array:
    return hermitian(matmul(vectors * values[None].astype(vectors.dtype), adjoint(vectors)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def map_spectrum(fn: SpectrumMap, params: PyTree, a: Array) -> tuple[Array, ...]:
    """U·diag(q)·Uᴴ for each row q of `fn(params, λ)`, where the Hermitian part of `a` is UλUᴴ.

    Permuting λ must permute each q alike, and `fn` may not close over a tracer. At ties, first
    derivatives are exact, and second ones are good to about the square root of the precision.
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
    gaps = values[None] - values[:, None]
    turn = jnp.where(gaps == 0, 0, 1 / or_one(gaps)).astype(change.dtype) * change
    return (values, vectors), (jnp.real(jnp.diagonal(change)), matmul(vectors, turn))


def _differences(q: Array, jacobian: Array, values: Array) -> Array:
    """(qᵢ − qⱼ) / (λᵢ − λⱼ), or its limit wherever rounding cannot tell the two apart."""
    own = jnp.diagonal(jacobian)
    limit = (own[None] + own[:, None] - jacobian - jacobian.T) / 2
    rise, run = q[:, None] - q[None], values[:, None] - values[None]
    blur = jnp.abs(q) + jnp.abs(own) * largest(values)
    noise = 4 * epsilon(q) * (blur[None] + blur[:, None])
    tied = (run == 0) | (jnp.abs(limit * run - rise) <= noise)
    return jnp.where(tied, limit, rise / jnp.where(tied, 1, run))


def _derivative(
    fn: SpectrumMap, tangents: Any, params: PyTree, values: Array, vectors: Array
) -> Any:
    """Daleckii and Krein's formula. Also the rows of `fn`, and their Jacobians."""
    change = matmul(matmul(adjoint(vectors), hermitian(tangents[1])), vectors)
    rows, linear = jax.linearize(functools.partial(fn, params), values)
    eye = jnp.eye(values.size, dtype=values.dtype)
    jacobians = jax.vmap(linear, out_axes=-1)(eye)
    _, moves = jax.jvp(fn, (params, values), (tangents[0], jnp.real(jnp.diagonal(change))))

    def one(q: Array, jacobian: Array, move: Array) -> Array:
        across = ((1 - eye) * _differences(q, jacobian, values)).astype(change.dtype) * change
        inner = across + (eye * move[None]).astype(change.dtype)
        return hermitian(matmul(matmul(vectors, inner), adjoint(vectors)))

    return tuple(map(one, rows, jacobians, moves)), rows, jacobians


def _apart(values: Array, q: Array, jacobian: Array) -> Array:
    """Ascending `values`, with ties opened as little as a difference across them allows."""
    span = jnp.minimum(finite_part(largest(q) / largest(jacobian)), 1)
    least = epsilon(values) ** 0.5 * or_one(jnp.maximum(largest(values), span))
    wanting = jnp.maximum(least - jnp.diff(values, prepend=-jnp.inf), 0)
    return values + jnp.sum(jnp.tril(jnp.broadcast_to(wanting, (values.size,) * 2)), 1)


@map_spectrum.defjvp
def _map_spectrum_jvp(fn: SpectrumMap, primals: Any, tangents: Any) -> Any:
    params, a = primals
    fixed = lax.stop_gradient(params)
    values, vectors = jnp.linalg.eigh(lax.stop_gradient(a))
    exact, rows, jacobians = _derivative(fn, tangents, fixed, values, vectors)
    if _FIRST_ORDER.value:
        return tuple(_compose(vectors, row) for row in rows), exact
    # Eigenvectors have no derivative at a tie. So the formula's own derivative is taken with
    # the ties opened, through a difference of two copies that is zero in value.
    apart = _apart(values, rows[0], jacobians[0])
    still, moving = (fixed, apart, vectors), (params, *_as_eigh_of(a, apart, vectors))
    both = jax.tree.map(lambda *copies: jnp.stack(copies), still, moving)
    nearby = jax.vmap(lambda copy: _derivative(fn, tangents, *copy)[0])(both)
    tangent = tuple(d + (pair[1] - pair[0]) for d, pair in zip(exact, nearby, strict=True))
    return map_spectrum(fn, params, a), tangent
