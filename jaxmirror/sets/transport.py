"""Non-negative matrices with given row and column sums."""

import abc
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, as_number, like, times, widen
from jaxmirror._core.checks import Condition, namespace
from jaxmirror.geometry.base import Bounds, Geometry
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.numerics.multipliers import Solved
from jaxmirror.numerics.sinkhorn import scale_to_marginals
from jaxmirror.numerics.spectral import check_square
from jaxmirror.numerics.vectors import largest, or_one
from jaxmirror.sets.base import ConvexSet, DualSolver
from jaxmirror.sets.blocks import Block, Sums, form_of

_MASS_TOLERANCE = 1e-5  # masses that were normalised in float32 agree to this


class _Couplings(ConvexSet):
    @abc.abstractmethod
    def marginals(self, x: Array) -> tuple[Array, Array]:
        """The row sums and the column sums, with the same total, in the precision of `x`."""

    def own_bounds(self) -> Bounds:
        return 0.0, None

    def holds(self, x: Array, tol: float) -> Array:
        x = widen(x)
        rows, cols = self.marginals(x)
        errors = [largest(x.sum(1) - rows), largest(x.sum(0) - cols)]
        fits = (errors[0] <= tol * largest(rows)) & (errors[1] <= tol * largest(cols))
        return fits & jnp.all(x >= -tol * largest(x))

    def blocks(self, x: Array) -> list[Block]:
        rows, cols = self.marginals(x)
        return [Sums(rows[:, None], (1,), form_of(x)), Sums(cols, (0,), form_of(x))]

    def dual_solver(self, geometry: Geometry) -> DualSolver | None:
        if type(geometry) is not Entropy:
            return None
        return DualSolver(self._scale, lambda x: jnp.zeros(x.shape[1], x.dtype))

    def _scale(self, theta: Array, warm: PyTree) -> tuple[Solved, PyTree]:
        start = jnp.zeros_like(theta[0]) if warm is None else warm
        fixed, marginals, start = lax.stop_gradient((theta, self.marginals(theta), start))
        scaled = scale_to_marginals(fixed, *marginals, start)
        u, plan = jnp.where(scaled.found, scaled.potentials(), jnp.nan), scaled.plan().ravel()
        warm = jnp.where(scaled.found, u[len(theta) :], 0)
        return Solved(scaled.dual(fixed).ravel(), u, plan, u), warm

    def support(self, direction: Array, geometry: Geometry) -> Array:
        """A bound from feasible potentials: the best of each row, then of what columns leave."""
        rows, cols = self.marginals(direction)
        row_prices = jnp.max(direction, 1)
        col_prices = jnp.max(direction - row_prices[:, None], 0)
        return jnp.sum(times(rows, row_prices)) + jnp.sum(times(cols, col_prices))


class Transport(_Couplings):
    """X ≥ 0, with rows that add up to `rows` and columns to `cols`. Masses may be zero."""

    rows: Any = eqx.field(converter=as_number)
    cols: Any = eqx.field(converter=as_number)

    def conditions(self) -> Iterator[Condition]:
        if np.ndim(self.rows) != 1 or np.ndim(self.cols) != 1:
            raise ValueError("Transport needs two vectors of masses. For a batch, use jax.vmap.")
        for masses in (self.rows, self.cols):
            yield (masses >= 0) & (masses < np.inf), "Transport needs finite masses >= 0."
        supply, demand = self.rows.sum(), self.cols.sum()
        rounding = max(float(jnp.finfo(jnp.result_type(m, 1.0)).eps) for m in (supply, demand))
        yield (
            abs(supply - demand) <= max(_MASS_TOLERANCE, 2 * rounding) * supply,
            "Transport is empty: rows and cols have unequal masses. Divide each by its sum.",
        )

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != (len(self.rows), len(self.cols)):
            raise ValueError(
                f"Transport holds matrices of shape {len(self.rows), len(self.cols)}, but the "
                f"shape is {shape}. Pass one mass for each row, and one for each column."
            )

    def own_bounds(self) -> Bounds:
        # Pinning the entries of an empty row spares its multiplier the way to infinity.
        empty = (self.rows == 0)[:, None] | (self.cols == 0)[None]
        return 0.0, namespace(self).where(empty, 0.0, np.inf)

    def marginals(self, x: Array) -> tuple[Array, Array]:
        rows, cols = like(self.rows, x), like(self.cols, x)
        return rows, cols * (jnp.sum(rows) / or_one(jnp.sum(cols)))


class Birkhoff(_Couplings):
    """The doubly stochastic matrices: X ≥ 0, with every row and column adding up to 1."""

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_square("Birkhoff", shape)

    def marginals(self, x: Array) -> tuple[Array, Array]:
        ones = like(np.ones(len(x)), x)
        return ones, ones
