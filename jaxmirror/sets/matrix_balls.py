"""Balls about the origin in the nuclear and the spectral norm, for each matrix of a stack."""

import abc
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror.geometry._part import OnMatrices
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.numerics.singular import check_matrix, map_singular_values, singular_values
from jaxmirror.numerics.threshold import positive_parts
from jaxmirror.sets.balls import Ball, L1Ball
from jaxmirror.sets.base import Algorithm, ConvexSet, Projected, Route
from jaxmirror.sets.box import Box


def _nuclear_norms(x: Array) -> Array:
    return jnp.sum(singular_values(x), -1)[..., None, None]


def _spectral_norms(x: Array) -> Array:
    return singular_values(x)[..., :1, None]


class _MatrixBall(OnMatrices, Ball):
    algorithm: ClassVar[Algorithm]

    @staticmethod
    @abc.abstractmethod
    def cap(radius: Array, values: Array) -> Array:
        """The Euclidean projection of the singular values."""

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_matrix(type(self).__name__, shape, "L1Ball or L2Ball")
        self.check_slices(shape)

    def is_unitarily_invariant(self) -> bool:
        return True

    def route(self, geometry: Geometry) -> Route | None:
        return Route(self.algorithm, self._project) if type(geometry) is Euclidean else None

    def _project(self, geometry: Geometry, theta: Array, warm: PyTree) -> Projected:
        x = map_singular_values(self.cap, self.radii(theta)[..., 0], theta)
        return Projected(x, x)


class NuclearBall(_MatrixBall):
    """The singular values of each matrix add up to at most `radius`, which may be one for each."""

    algorithm: ClassVar[Algorithm] = Algorithm.SCALAR_ROOT

    def norms(self, x: Array) -> Array:
        return _nuclear_norms(x)

    def dual_norms(self, x: Array) -> Array:
        return _spectral_norms(x)

    def spectrum(self) -> ConvexSet:
        return L1Ball(self.radius, axis=-1)

    @staticmethod
    def cap(radius: Array, values: Array) -> Array:
        inside = (jnp.sum(values, -1, keepdims=True) <= radius) & (radius > 0)
        return jnp.where(inside, values, positive_parts(values, radius, (values.ndim - 1,)))


class SpectralBall(_MatrixBall):
    """No singular value of a matrix is above `radius`, which may be one for each matrix."""

    algorithm: ClassVar[Algorithm] = Algorithm.CLOSED_FORM

    def norms(self, x: Array) -> Array:
        return _spectral_norms(x)

    def dual_norms(self, x: Array) -> Array:
        return _nuclear_norms(x)

    def spectrum(self) -> ConvexSet:
        radius = self.radius[..., None] if np.ndim(self.radius) else self.radius
        return Box(-radius, radius)

    @staticmethod
    def cap(radius: Array, values: Array) -> Array:
        return jnp.where((values > radius) | (radius == 0), radius, values)
