"""h(x) = ½ xᵀMx."""

from collections.abc import Iterator
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmirror._core.arrays import Axis, against, as_number, inner, like
from jaxmirror._core.checks import Condition, is_traced, namespace
from jaxmirror._jax.products import matmul
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.slices import Cut
from jaxmirror.numerics.spectral import hermitian

_SAY_WHICH = (
    "Pass diagonal=True for a weight on each entry, or diagonal=False for a full matrix that acts "
    "along the last axis."
)


def _is_square(metric: Any) -> bool:
    return np.ndim(metric) == 2 and len(metric) == metric.shape[1]


def _full_conditions(m: Any) -> Iterator[Condition]:
    symmetric = abs(m - m.conj().T) <= 1e-4 * abs(m).max()
    weights = "Or, if it is meant as a diagonal, make every weight positive."
    yield symmetric, f"The metric is not symmetric and finite. Pass (M + M.T) / 2. {weights}"
    if namespace(m) is np:
        pivots = np.linalg.eigvalsh(m)
    else:
        pivots = jnp.diagonal(lax.linalg.cholesky(m.astype(jnp.result_type(m, 1.0)))).real
    yield (
        pivots > 0,
        f"The metric is not positive definite. Add a multiple of the identity. {weights}",
    )


def _reads_as_diagonal(metric: Any) -> bool | None:
    """Whether `metric` must be a diagonal, or must be full. `None` if it may be either."""
    if not _is_square(metric):
        return True
    if metric.size == 1 or np.iscomplexobj(metric):
        return False
    if is_traced(metric):
        return None
    values = np.asarray(metric, float)
    if not np.all((values > 0) & (values < np.inf)):
        return False
    return None if all(np.all(holds) for holds, _ in _full_conditions(values)) else True


class Mahalanobis(Geometry):
    """h(x) = ½ xᵀMx, in which mirror descent is preconditioned gradient descent.

    `metric` is the diagonal of M, as positive weights that broadcast against x. Or it is M itself,
    symmetric and positive definite, which acts along the last axis of x. `diagonal` says which.
    It is needed only for a square `metric` on an x that ends in the same shape, if the values
    allow both readings or are traced.
    """

    metric: Any
    diagonal: bool | None = eqx.field(static=True)

    def __new__(cls, metric: Any, *, diagonal: bool | None = None) -> "Mahalanobis":
        # A diagonal is separable, which gives it the faster projections.
        entrywise = _reads_as_diagonal(as_number(metric)) if diagonal is None else diagonal
        return super().__new__(_Diagonal if entrywise else cls)

    def __init__(self, metric: Any, *, diagonal: bool | None = None) -> None:
        self.metric = as_number(metric)
        self.diagonal = _reads_as_diagonal(self.metric) if diagonal is None else bool(diagonal)

    def __getnewargs_ex__(self) -> tuple[tuple[Any], dict[str, Any]]:
        return (self.metric,), {"diagonal": bool(self.diagonal)}

    def coupled_axes(self) -> Axis:
        return (-1,)

    def sliced(self, cut: Cut) -> Self:
        return self

    def conditions(self) -> Iterator[Condition]:
        if not _is_square(self.metric) or not self.metric.size:
            raise ValueError(
                f"A full metric is one square matrix, but the shape is {np.shape(self.metric)}. "
                "For a weight on each entry, pass diagonal=True."
            )
        yield from _full_conditions(self.metric)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != self.metric.shape[-1:]:
            raise ValueError(
                f"The metric has shape {self.metric.shape}, which does not fit the last axis of "
                f"an array of shape {shape}."
            )
        if self.diagonal is None and shape[-2:] == self.metric.shape:
            raise ValueError(
                f"A metric of shape {self.metric.shape} on an array of shape {shape} can be read "
                f"in two ways. {_SAY_WHICH}"
            )

    def _factor(self, x: Array) -> Array:
        return lax.linalg.cholesky(jnp.asarray(self.metric, jnp.result_type(x, 1.0)))

    def potential(self, x: Array) -> Array:
        return inner(x, self.mirror(x)) / 2

    def mirror(self, x: Array) -> Array:
        self.check_shape(x.shape)
        return matmul(x, hermitian(like(self.metric, x)).T.astype(x.dtype))

    def inverse_mirror(self, theta: Array) -> Array:
        self.check_shape(theta.shape)
        columns = theta.reshape(-1, theta.shape[-1]).T
        return cho_solve((self._factor(theta), True), columns).T.reshape(theta.shape)

    def divergence(self, x: Array, y: Array) -> Array:
        return self.potential(x - y)


class _Diagonal(Separable, Mahalanobis):
    def conditions(self) -> Iterator[Condition]:
        yield (self.metric > 0) & (self.metric < jnp.inf), "The metric must be positive and finite."

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if _is_square(self.metric) and shape[-2:] != self.metric.shape != (1, 1):
            raise ValueError(
                f"As a diagonal, a metric of shape {self.metric.shape} does not fit an array of "
                f"shape {shape}. To be a full matrix it must be symmetric and positive definite."
            )
        super().check_shape(shape)

    def _weights(self, x: Array) -> Array:
        if x.ndim < np.ndim(self.metric) and x.ndim:
            self.check_shape(x.shape)
        return against(self.metric, x)

    def term(self, x: Array) -> Array:
        return x * self.mirror(x) / 2

    def mirror(self, x: Array) -> Array:
        return self._weights(x) * x

    def inverse_mirror(self, theta: Array) -> Array:
        return theta / self._weights(theta)

    def own_extension(self, reach: Array) -> Separable:
        return self

    __init__ = Mahalanobis.__init__
    divergence = Mahalanobis.divergence
    sliced = Geometry.sliced


_Diagonal.__name__ = "Mahalanobis"  # the name that error messages quote
