"""Turning input into arrays, and choosing the precision to work in."""

import contextlib
from collections.abc import Iterator
from numbers import Number
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

PyTree = Any
Axis = int | tuple[int, ...] | None
T = TypeVar("T")


def is_number_list(node: Any) -> bool:
    """Whether `node` is a list or tuple of Python numbers, nested or not, that fills an array."""
    return (
        type(node) in (list, tuple)
        and len(node) > 0
        and all(isinstance(item, Number) or is_number_list(item) for item in node)
        and len({() if isinstance(item, Number) else np.shape(item) for item in node}) == 1
    )


def as_inexact(value: Any) -> Array:
    """`value` as a floating or complex array, with no weak type to change dtype in a loop."""
    if isinstance(value, Array) and not value.weak_type and value.dtype.kind in "fc":
        return value
    array = jnp.asarray(value)
    return array.astype(array.dtype if jnp.issubdtype(array.dtype, jnp.inexact) else float)


def as_arrays(tree: PyTree) -> PyTree:
    """`tree` with floating arrays for leaves; a list of numbers is one array."""
    return jax.tree.map(as_inexact, tree, is_leaf=is_number_list)


def as_number(value: Any) -> Any:
    """A constructor's argument as a leaf. Host data stays there, at full precision."""
    if value is None or isinstance(value, Array):
        return value
    if callable(value):
        raise ValueError(
            f"Expected a number, but got the function {value!r}. To put a number of a geometry, "
            "a set or a penalty on a schedule, build the optimizer in optax.inject_hyperparams."
        )
    if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    array = np.array(value, complex if np.iscomplexobj(value) else float)
    return array if array.ndim else array.item()


def working_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that dual points are held in: float32 at least."""
    return np.dtype(dtype) if jnp.finfo(dtype).bits >= 32 else np.dtype(np.float32)


def widen(x: Array) -> Array:
    """`x` in its working dtype."""
    return x.astype(working_dtype(x.dtype))


def wide_copy(tree: PyTree) -> PyTree:
    """A copy of `tree` in its working dtypes. It can be donated together with the original."""
    return jax.tree.map(lambda x: jnp.copy(widen(as_inexact(x))), tree)


def wide_zeros(tree: PyTree) -> PyTree:
    """Zeros shaped as `tree`, in its working dtypes."""
    return jax.tree.map(lambda x: jnp.zeros_like(widen(as_inexact(x))), tree)


def real_dtype(tree: PyTree) -> np.dtype:
    """The dtype of a real number that goes with every leaf of `tree`: float32 at least."""
    dtypes = {jnp.finfo(as_inexact(x).dtype).dtype for x in jax.tree.leaves(tree)}
    return np.result_type(np.float32, *map(working_dtype, dtypes))


def epsilon(x: Any) -> float:
    """The relative rounding step of `x`'s dtype."""
    return float(jnp.finfo(x.dtype).eps)


def like(number: ArrayLike, x: Array) -> Array:
    """`number` in the precision of `x`. A real number stays real beside a complex `x`."""
    real = jnp.finfo(x.dtype).dtype
    return jnp.asarray(number, np.result_type(real, 1j) if jnp.iscomplexobj(number) else real)


def tree_like(tree: T, x: Array) -> T:
    """`tree` with every number in the precision of `x`. A function keeps its own constants."""
    return jax.tree.map(lambda a: a if callable(a) else like(a, x), tree, is_leaf=callable)


def against(number: ArrayLike, x: Array) -> Array:
    """`like(number, x)` with as many axes as `x`, to broadcast under strict rank promotion."""
    number = like(number, x)
    return number if x.ndim < 2 else lax.broadcast_to_rank(number, max(x.ndim, number.ndim))


def tree_against(numbers: T, x: Array) -> T:
    """`against` for each of `numbers`, such as a pair of bounds."""
    return jax.tree.map(lambda number: against(number, x), numbers)


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """A context for mixing a user's numbers, which may have any rank and precision."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def inner(a: Array, b: Array) -> Array:
    """The real inner product. A reduction, since `vdot` refuses sharded axes."""
    return jnp.sum(jnp.real(jnp.conj(a) * b))


def times(weight: ArrayLike, value: Array) -> Array:
    """`weight * value`, where a zero weight silences an infinite value."""
    return jnp.where(jnp.equal(weight, 0) & jnp.isinf(value), 0, value) * weight
