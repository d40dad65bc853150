"""h(X) = base(eigenvalues of X)."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import Axis, epsilon, inner, tree_like, working_dtype
from jaxmirror._core.checks import Condition, namespace
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry.base import Bounds, Geometry, filled
from jaxmirror.geometry.burg import Burg
from jaxmirror.geometry.separable import Separable
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.slices import MATRIX, Cut
from jaxmirror.numerics.spectral import check_square, diagonal_matrices, map_spectrum
from jaxmirror.numerics.vectors import largest


def finite_mirror(base: Geometry, values: Array) -> Array:
    """The dual spectrum, a little inside the domain's edge: a matrix cannot hold an infinity."""
    eps, info = epsilon(values), jnp.finfo(values.dtype)
    inset = lax.stop_gradient(eps**2 * largest(values, -1, keepdims=True) + info.tiny)
    lower, upper = tree_like(base.bounds(), values)
    for bound, inward in ((lower, 1), (upper, -1)):
        if bound is not None:
            past = (inward * (values - bound) <= 0) & ~jnp.isfinite(base.mirror(values))
            values = jnp.where(past, bound + inward * (inset + eps * jnp.abs(bound)), values)
    return base.mirror(values)


def _in_domain(base: Geometry, values: Array) -> Array:
    """Eigenvalues, rid of the rounding that took them out of the domain."""
    return with_tangent(jnp.clip(values, *tree_like(base.bounds(), values)), values)


class _EachRow(Geometry):
    """The sum of `base` over the vectors along the last axis."""

    base: Geometry

    def _each(self, fn: Callable[[Array], Array], x: Array) -> Array:
        results = jax.vmap(fn)(x.reshape(-1, x.shape[-1]))
        return results.reshape(x.shape[:-1] + results.shape[1:])

    def potential(self, x: Array) -> Array:
        return jnp.sum(self._each(self.base.potential, x))

    def mirror(self, x: Array) -> Array:
        return self._each(self.base.mirror, x)

    def inverse_mirror(self, theta: Array) -> Array:
        return self._each(self.base.inverse_mirror, theta)

    def interior(self, x: Array) -> Array:
        return self._each(self.base.interior, x)

    def bounds(self) -> Bounds:
        return self.base.bounds()


class Spectral(Geometry):
    """`base` on the eigenvalues of a symmetric or Hermitian matrix. It must treat them alike.

    The last two axes are the matrix. For a stack of matrices, h is the sum over them.
    """

    base: Geometry

    def on_spectra(self) -> Geometry:
        """`base`, for the stack of the matrices' spectra."""
        return self.base if isinstance(self.base, Separable) else _EachRow(self.base)

    def coupled_axes(self) -> Axis:
        return MATRIX

    def sliced(self, cut: Cut) -> Self:
        return self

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
        spectrum = jax.ShapeDtypeStruct(x.shape[-1:], jnp.finfo(x.dtype).dtype)
        return self.on(self.base.staged(spectrum))

    def on(self, base: Geometry) -> "Spectral":
        """This geometry with another `base`."""
        return self if base is self.base else Spectral(base)

    def potential(self, x: Array) -> Array:
        return _potential(self.staged(x), x)

    def mirror(self, x: Array) -> Array:
        return _mirror(self.staged(x), x)

    def inverse_mirror(self, theta: Array) -> Array:
        return _inverse_mirror(self.staged(theta), theta)

    def conjugate(self, theta: Array) -> Array:
        x = self.inverse_mirror(theta)
        value = self.on_spectra().conjugate(jnp.linalg.eigvalsh(lax.stop_gradient(theta)))
        return with_tangent(lax.stop_gradient(value), inner(theta, x) - self.potential(x))

    def interior(self, x: Array) -> Array:
        return diagonal_matrices(self.on_spectra().interior(jnp.real(x[..., 0]))).astype(x.dtype)

    def domain_conditions(self, x: Any) -> Iterator[Condition]:
        xp, name = namespace(x, self), type(self).__name__
        wide = x.astype(working_dtype(x.dtype))
        # Loose, since the input may have been rounded in a lower precision than it now has.
        size = xp.abs(wide).max(MATRIX, keepdims=True)
        slack = max(1e-5, 4 * epsilon(x)) * x.shape[-1] ** 0.5 * size
        yield (
            ~(xp.abs(wide - wide.conj().mT) > slack),
            f"{name} needs a symmetric or Hermitian matrix. Pass (X + X.conj().T) / 2.",
        )
        if jax.tree.leaves(self.base.bounds()):
            lower, upper = (xp.asarray(end, size.dtype) for end in filled(self.base.bounds()))
            values = xp.linalg.eigvalsh(xp.where(xp.isfinite(size), wide, 0))[..., None]
            outside = (values < lower - slack) | (values > upper + slack)
            yield (
                ~(outside | ((values <= 0) & xp.isfinite(size) & isinstance(self.base, Burg))),
                f"An eigenvalue is outside the domain of {name}. Start from a positive definite "
                "matrix within its bounds, such as a multiple of the identity.",
            )


# The three maps are jitted, so that an objective which calls one can share its compiled code.
# Their derivative rules nest too deeply to be compared.


@jit
def _potential(geometry: Spectral, x: Array) -> Array:
    return _smooth_potential(tree_like(geometry, x), x)


@jit
def _mirror(geometry: Spectral, x: Array) -> Array:
    base = tree_like(geometry.on_spectra(), x)
    return map_spectrum(lambda h, v: finite_mirror(h, v)[None], base, x)[0]


@jit
def _inverse_mirror(geometry: Spectral, theta: Array) -> Array:
    base = tree_like(geometry.on_spectra(), theta)
    return map_spectrum(lambda h, v: h.inverse_mirror(v)[None], base, theta)[0]


def _on_eigenvalues(geometry: Spectral, x: Array) -> Array:
    return geometry.on_spectra().potential(_in_domain(geometry.base, jnp.linalg.eigvalsh(x)))


_smooth_potential = jax.custom_jvp(_on_eigenvalues)


@_smooth_potential.defjvp
def _smooth_potential_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Through the mirror map, whose own derivative is right at repeated eigenvalues.
    geometry, x = primals
    _, numbers = jax.jvp(lambda h: _on_eigenvalues(h, x), (geometry,), tangents[:1])
    return _smooth_potential(geometry, x), numbers + inner(geometry.mirror(x), tangents[1])
