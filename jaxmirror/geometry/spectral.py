"""h(X) = base(eigenvalues of X)."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import epsilon, inner, tree_like, working_dtype
from jaxmirror._core.checks import Condition, namespace
from jaxmirror.geometry.base import Geometry, within
from jaxmirror.geometry.burg import Burg
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.spectral import check_square, map_spectrum
from jaxmirror.numerics.vectors import largest


def finite_mirror(base: Geometry, values: Array) -> Array:
    """The dual spectrum, a little inside the domain's edge: a matrix cannot hold an infinity."""
    eps, info = epsilon(values), jnp.finfo(values.dtype)
    inset = lax.stop_gradient(eps**2 * largest(values) + info.tiny)
    lower, upper = tree_like(base.bounds(), values)
    for bound, inward in ((lower, 1), (upper, -1)):
        if bound is not None:
            past = (inward * (values - bound) <= 0) & ~jnp.isfinite(base.mirror(values))
            values = jnp.where(past, bound + inward * (inset + eps * jnp.abs(bound)), values)
    return base.mirror(values)


def _in_domain(base: Geometry, values: Array) -> Array:
    """Eigenvalues, rid of the rounding that took them out of the domain."""
    return with_tangent(jnp.clip(values, *tree_like(base.bounds(), values)), values)


class Spectral(Geometry):
    """`base` on the eigenvalues of a symmetric or Hermitian matrix. It must treat them alike."""

    base: Geometry

    def conditions(self) -> Iterator[Condition]:
        yield from self.base.conditions()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_square(type(self).__name__, shape)
        numbers = jax.tree.leaves(self.base, is_leaf=callable)
        if isinstance(self.base, Spectral) or any(not callable(a) and jnp.ndim(a) for a in numbers):
            raise ValueError(
                "Spectral needs a geometry on vectors that treats all entries alike. Give it one "
                "whose numbers are scalars."
            )

    def staged(self, x: Any) -> "Spectral":
        spectrum = jax.ShapeDtypeStruct(x.shape[:1], jnp.finfo(x.dtype).dtype)
        return self.on(self.base.staged(spectrum))

    def on(self, base: Geometry) -> "Spectral":
        """This geometry with another `base`."""
        return self if base is self.base else Spectral(base)

    def potential(self, x: Array) -> Array:
        return _potential(tree_like(self, x), x)

    def mirror(self, x: Array) -> Array:
        return map_spectrum(lambda h, v: finite_mirror(h, v)[None], tree_like(self.base, x), x)[0]

    def inverse_mirror(self, theta: Array) -> Array:
        base = tree_like(self.base, theta)
        return map_spectrum(lambda h, v: h.inverse_mirror(v)[None], base, theta)[0]

    def conjugate(self, theta: Array) -> Array:
        x = self.inverse_mirror(theta)
        value = self.base.conjugate(jnp.linalg.eigvalsh(lax.stop_gradient(theta)))
        return with_tangent(lax.stop_gradient(value), inner(theta, x) - self.potential(x))

    def interior(self, x: Array) -> Array:
        return jnp.diag(self.base.interior(jnp.real(x[0]))).astype(x.dtype)

    def domain_conditions(self, x: Any) -> Iterator[Condition]:
        xp, name = namespace(x, self), type(self).__name__
        wide = x.astype(working_dtype(x.dtype))
        # Loose, since the input may have been rounded in a lower precision than it now has.
        slack = max(1e-5, 4 * epsilon(x)) * x.shape[0] ** 0.5 * xp.abs(wide).max()
        yield (
            ~(xp.abs(wide - wide.conj().T) > slack),
            f"{name} needs a symmetric or Hermitian matrix. Pass (X + X.conj().T) / 2.",
        )
        lower, upper = self.base.bounds()
        if lower is not None or upper is not None:
            values = xp.linalg.eigvalsh(xp.nan_to_num(wide))
            barrier = isinstance(self.base, Burg)
            lower = None if lower is None else lower - slack
            yield (
                within(values, (lower, None if upper is None else upper + slack))
                & (xp.all(values > 0) | (not barrier)),
                f"An eigenvalue is outside the domain of {name}. Start from a positive definite "
                "matrix within its bounds, such as a multiple of the identity.",
            )


def _on_eigenvalues(geometry: Spectral, x: Array) -> Array:
    return geometry.base.potential(_in_domain(geometry.base, jnp.linalg.eigvalsh(x)))


_potential = jax.custom_jvp(_on_eigenvalues)


@_potential.defjvp
def _potential_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Through the mirror map, whose own derivative is right at repeated eigenvalues.
    geometry, x = primals
    _, numbers = jax.jvp(lambda h: _on_eigenvalues(h, x), (geometry,), tangents[:1])
    return _potential(geometry, x), numbers + inner(geometry.mirror(x), tangents[1])
