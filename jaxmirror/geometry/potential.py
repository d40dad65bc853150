"""A geometry from its potential alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import as_number, tree_like
from jaxmirror._core.checks import check_broadcast
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.function import Function
from jaxmirror.geometry.base import Bounds, Geometry, filled
from jaxmirror.numerics.newton import invert_gradient
from jaxmirror.numerics.spectral import diagonal_matrices
from jaxmirror.numerics.vectors import as_vector


class Potential(Geometry):
    """What `from_potential` returns."""

    fn: Any
    lower: Any
    upper: Any
    reach: Any = None

    def staged(self, x: Any) -> "Potential":
        return Potential(self.fn.staged(x), self.lower, self.upper, self.reach)

    def own_extension(self, reach: Array) -> Geometry:
        return Potential(self.fn, self.lower, self.upper, reach)

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_broadcast("from_potential's lower", self.lower, shape)
        check_broadcast("from_potential's upper", self.upper, shape)

    def bounds(self) -> Bounds:
        return self.lower, self.upper

    def potential(self, x: Array) -> Array:
        value = self.fn(x)
        if jnp.shape(value) != ():
            raise ValueError(f"A potential returns a scalar, not shape {value.shape}. Sum it.")
        if self.reach is not None:
            value += jnp.sum(jnp.maximum(jnp.abs(x) - self.reach, 0) ** 2) / 2
        return jnp.real(value).astype(jnp.real(x).dtype)

    def mirror(self, x: Array) -> Array:
        value, slope = jax.value_and_grad(self.potential)(x)
        # The formula for the gradient may reach past the domain, as that of -log x does.
        outside = jnp.isnan(value) & jnp.all(jnp.isfinite(slope))
        return jnp.where(outside, jnp.nan, jnp.conj(slope))

    def _admits(self, points: Array) -> Array:
        values, slopes = jax.vmap(jax.value_and_grad(self.potential))(points)
        return jnp.isfinite(values) & jnp.all(jnp.isfinite(slopes).reshape(len(points), -1), 1)

    def interior(self, x: Array) -> Array:
        """The first of a few likely points at which the potential and its gradient are finite."""
        ones = jnp.ones_like(x)
        likely = [super().interior(x), ones / 2, ones / (2 * x.size), -ones / 2, 2 * ones]
        if x.ndim >= 2 and x.shape[-2] == x.shape[-1]:
            likely.insert(1, diagonal_matrices(ones[..., 0] / 2))
        points = lax.stop_gradient(jnp.stack(likely))
        return points[jnp.argmax(lax.stop_gradient(self)._admits(points))]

    def _walls(self, inside: Array) -> list[Array]:
        """Bounds on the entries: those given, and 0 or 1 where the potential is seen to end."""
        if jnp.iscomplexobj(inside):
            return [
                jnp.full(2 * inside.size, end, inside.real.dtype) for end in filled((None,) * 2)
            ]
        lower, upper = tree_like(filled(self.bounds()), inside)
        ones, step = jnp.ones_like(inside), 2.0**-16
        near = jnp.stack([ones * at for at in (step, -step, 1 - step, 1 + step)])
        admits = lax.stop_gradient(self)._admits(near)
        lower = jnp.where(admits[0] & ~admits[1], jnp.maximum(lower, 0), lower)
        upper = jnp.where(admits[2] & ~admits[3], jnp.minimum(upper, 1), upper)
        return [(ones * bound).ravel() for bound in (lower, upper)]

    def inverse_mirror(self, theta: Array) -> Array:
        return self.staged(theta)._solve(theta)

    @jit  # so that an objective which calls it can share its compiled code
    def _solve(self, theta: Array) -> Array:
        inside, (target, restore) = self.interior(theta), as_vector(theta)
        start, walls = as_vector(inside)[0], self._walls(inside)
        geometry = tree_like(self, theta)
        return restore(
            invert_gradient(lambda h, v: h.potential(restore(v)), geometry, target, start, walls)
        )


def from_potential(fn: Callable[[Array], Array], lower: Any = None, upper: Any = None) -> Geometry:
    """The geometry of a strictly convex function: its gradient by autodiff, the inverse by a solve.

    Args:
        fn: Maps an array to a scalar. It is twice differentiable inside its domain, and NaN or
            infinite outside. Values that it closes over can be traced and differentiated.
        lower: A lower bound that the domain puts on each entry. A certificate needs it where the
            optimum is on the domain's edge, and the set does not say so itself.
        upper: The same, from above.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> h = jm.from_potential(lambda x: jnp.sum(jnp.cosh(x)))
        >>> print(h.inverse_mirror(jnp.sinh(jnp.array([1.0, -2.0]))).round(3))
        [ 1. -2.]
    """
    return Potential(Function.of(fn), as_number(lower), as_number(upper))
