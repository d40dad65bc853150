"""h(x) = ½ xᵀMx."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmirror._core.arrays import against, as_number, inner, like
from jaxmirror._core.checks import Condition, namespace
from jaxmirror._jax.products import matmul
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.spectral import check_square, hermitian


class Mahalanobis(Geometry):
    """h(x) = ½ xᵀMx, in which mirror descent is preconditioned gradient descent.

    A scalar or a vector is the diagonal of M. A matrix is M itself, symmetric and positive
    definite. Either acts along the last axis of x.
    """

    metric: Any = eqx.field(converter=as_number)

    def __new__(cls, metric: Any) -> "Mahalanobis":
        # A diagonal is separable, which gives it the faster projections.
        return super().__new__(cls if np.ndim(as_number(metric)) == 2 else _Diagonal)

    def __getnewargs__(self) -> tuple[Any]:
        return (self.metric,)

    def conditions(self) -> Iterator[Condition]:
        check_square("Mahalanobis.metric", self.metric.shape)
        xp, m = namespace(self), self.metric
        symmetric = abs(m - m.conj().T) <= 1e-4 * abs(m).max()
        yield symmetric, "The metric is not symmetric and finite. Pass (M + M.T) / 2."
        pivots = np.linalg.eigvalsh(m) if xp is np else jnp.diagonal(self._factor(m)).real
        yield pivots > 0, "The metric is not positive definite. Add a multiple of the identity."

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape[-1:] != self.metric.shape[-1:]:
            raise ValueError(
                f"The metric has shape {self.metric.shape}, which does not fit the last axis of "
                f"an array of shape {shape}."
            )

    def _factor(self, x: Array) -> Array:
        return lax.linalg.cholesky(jnp.asarray(self.metric, jnp.result_type(x, 1.0)))

    def potential(self, x: Array) -> Array:
        return inner(x, self.mirror(x)) / 2

    def mirror(self, x: Array) -> Array:
        return matmul(x, hermitian(like(self.metric, x)).T.astype(x.dtype))

    def inverse_mirror(self, theta: Array) -> Array:
        columns = theta.reshape(-1, theta.shape[-1]).T
        return cho_solve((self._factor(theta), True), columns).T.reshape(theta.shape)

    def divergence(self, x: Array, y: Array) -> Array:
        return self.potential(x - y)


class _Diagonal(Separable, Mahalanobis):
    def conditions(self) -> Iterator[Condition]:
        yield (self.metric > 0) & (self.metric < jnp.inf), "The metric must be positive and finite."

    def term(self, x: Array) -> Array:
        return x * self.mirror(x) / 2

    def mirror(self, x: Array) -> Array:
        return against(self.metric, x) * x

    def inverse_mirror(self, theta: Array) -> Array:
        return theta / against(self.metric, theta)

    def own_extension(self, reach: Array) -> Separable:
        return self

    divergence = Mahalanobis.divergence


_Diagonal.__name__ = "Mahalanobis"  # the name that error messages quote
