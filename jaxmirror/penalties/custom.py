"""A penalty from its value and its Euclidean prox."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import epsilon, like
from jaxmirror._jax.function import Function
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.vectors import largest, or_one, probe
from jaxmirror.penalties.base import Penalty
from jaxmirror.sets.base import ConvexSet


class Proximable(Penalty):
    """What `from_prox` returns."""

    value_fn: Function
    prox_fn: Function  # of the pair (y, step)

    def staged(self, x: Any) -> "Proximable":
        step = jax.ShapeDtypeStruct((), jnp.finfo(x.dtype).dtype)
        return Proximable(self.value_fn.staged(x), self.prox_fn.staged((x, step)))

    def value(self, x: Array, geometry: Geometry) -> Array:
        value = self.value_fn(x)
        if getattr(value, "shape", None) != ():
            raise ValueError("The value of a penalty must be one scalar. Sum it.")
        return like(jnp.real(value), x)

    def steepness(self, x: Array, geometry: Geometry) -> Array:
        # A prox moves by its step times a subgradient, which the function itself may not give.
        step = or_one(largest(x))
        return largest(x - self.prox(x, step)) / step

    def prox(self, w: Array, rate: Array) -> Array:
        # The usual formulas divide by a norm. So at zero they have no derivative, and with a
        # step of zero no value, though the prox itself has both.
        step, size = like(rate, w).reshape(()), lax.stop_gradient(largest(w))
        hair = jnp.where(size > 0, epsilon(w) * size, jnp.finfo(w.dtype).tiny ** (1 / 3))
        beside = w + jnp.where(w == 0, hair * probe(jnp.real(w)), 0).astype(w.dtype)
        fixed, value_at = lax.stop_gradient((self, (w, step)))
        x = jnp.where(step == 0, value_at[0], fixed._call(*value_at))
        return with_tangent(x, self._call(beside, step))

    def _call(self, w: Array, step: Array) -> Array:
        pair: Any = w, step
        x = self.prox_fn(pair)
        if getattr(x, "shape", None) != w.shape:
            raise ValueError(f"A prox must return one array of shape {w.shape}.")
        return x.astype(w.dtype)

    def prox_comes_first(self, geometry: Geometry, constraint: ConvexSet) -> bool:
        return type(geometry) is Euclidean and constraint.is_everything()


def from_prox(value: Callable[[Array], Array], prox: Callable[[Array, Array], Array]) -> Penalty:
    """The convex penalty with this value and Euclidean prox. It then works in every geometry.

    Values that the two functions close over can be traced and differentiated.

    Args:
        value: Maps an array to a finite scalar. For a constraint, use `from_projection`.
        prox: `prox(y, step)` is the x that minimises step·value(x) + ½‖x − y‖², for any scalar
            step ≥ 0. It is differentiable in forward mode.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> hinge = jm.from_prox(
        ...     lambda x: jnp.sum(jnp.maximum(x, 0)), lambda y, step: y - jnp.clip(y, 0, step)
        ... )
        >>> c = jnp.array([3.0, 0.5, -1.0])
        >>> print(jm.minimize(lambda x: jnp.sum((x - c) ** 2) / 2, c, penalty=hinge).params)
        [ 2.  0. -1.]
    """
    if not callable(value) or not callable(prox):
        raise ValueError(
            f"from_prox needs two functions, value(x) and prox(y, step), but got {value!r} and "
            f"{prox!r}."
        )
    return Proximable(Function.of(value), Function.of(lambda pair: prox(*pair)))
