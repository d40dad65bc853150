"""An objective and its regions, in the form that the solvers work on: lists of arrays."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import (
    PyTree,
    as_inexact,
    is_number_list,
    real_dtype,
    tree_against,
    widen,
    working_dtype,
)
from jaxmirror._core.checks import all_hold, enforce, namespace, on_host
from jaxmirror._jax.meshes import varying, varying_axes
from jaxmirror._jax.program import Program, snapshot, trace
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.numerics.vectors import largest, or_one
from jaxmirror.projection.certificate import certificate
from jaxmirror.projection.region import Region
from jaxmirror.solve.packing import Packing

Leaves = list[Array]


class Point(NamedTuple):
    """A point, with the objective and the direction of steepest ascent there."""

    x: Leaves
    value: Array
    gradient: Leaves


class Problem(eqx.Module):
    """Minimise over the leaves, except that the last `maximised` of them maximise."""

    program: Program
    data: list[Any]
    regions: list[Region]
    maximised: int = eqx.field(static=True, default=0)

    def objective(self, x: Leaves) -> tuple[Array, PyTree]:
        """The user's function, without penalties, and its second result."""
        return self.program(x, self.data)

    def evaluate(self, x: Leaves) -> Point:
        """The value with penalties, and the gradient without, negated for a maximiser."""
        (value, _), gradient = jax.value_and_grad(self.objective, has_aux=True)(x)
        gradient = self.signed(list(map(_usable, self.regions, gradient)))
        return Point(x, (value + self.penalty(x)).astype(real_dtype(x)), gradient)

    def penalty(self, x: Leaves) -> Array:
        """What the penalties add to the value."""
        values = self.signed(list(map(Region.penalty_value, self.regions, x)))
        return jnp.asarray(sum(values), real_dtype(x))

    def signed(self, leaves: Leaves) -> Leaves:
        """`leaves`, with the maximiser's negated."""
        split = len(leaves) - self.maximised
        return leaves[:split] + [-leaf for leaf in leaves[split:]]

    def gap(self, x: Leaves, gradient: Leaves) -> Array:
        """The certificate, summed over the leaves."""
        gaps = map(certificate, self.regions, x, gradient)
        return jnp.asarray(sum(gaps), real_dtype(x))

    def admits(self, x: Leaves) -> Array:
        """Whether every region is valid, and has its leaf of `x` in its geometry's domain."""
        return all_hold(
            condition
            for region, leaf in zip(self.regions, x, strict=True)
            for condition in (*region.conditions(leaf), *region.geometry.domain_conditions(leaf))
        )


def _usable(region: Region, gradient: Array) -> Array:
    """The direction of ascent. An entry that the bounds fix may have any slope, even NaN."""
    lower, upper = tree_against(region.bounds(), gradient)
    if lower is None or upper is None:
        return jnp.conj(gradient)
    return jnp.where((lower == upper) & ~jnp.isfinite(gradient), 0, gradient)


def coarsest_epsilon(x: Leaves) -> float:
    """The rounding step of the least precise leaf."""
    return max(float(jnp.finfo(leaf.dtype).eps) for leaf in x)


def magnitude(x: Leaves) -> Array:
    """The largest absolute value in any leaf, or one if that is zero."""
    return or_one(functools.reduce(jnp.maximum, map(largest, x))).astype(real_dtype(x))


def all_finite(x: Leaves) -> Array:
    """Whether every entry of every leaf is finite."""
    return functools.reduce(jnp.logical_and, (jnp.all(jnp.isfinite(leaf)) for leaf in x))


def check_callable(fun: Any) -> None:
    """Raise unless `fun` is a function."""
    if not callable(fun):
        raise ValueError(
            f"The objective comes first, then the start, but got {type(fun).__name__}."
        )


def or_euclidean(geometry: PyTree) -> PyTree:
    """`geometry`, with `Euclidean()` for each `None`: the solvers go on from there."""
    return jax.tree.map(
        lambda h: Euclidean() if h is None else h,
        geometry,
        is_leaf=lambda node: node is None or isinstance(node, Geometry),
    )


def pose(
    fun: Callable[..., Any],
    x0: PyTree,
    regions: list[Region],
    args: Any,
    has_aux: bool,
    maximised: int = 0,
) -> tuple[Problem, Packing]:
    """Check the input and trace `fun(x0, *args)`: the problem, and how its arrays are laid out."""
    if type(args) not in (tuple, list):
        raise ValueError("args is a tuple of the objective's other arguments: write args=(data,).")
    leaves = jax.tree.leaves(x0)
    if not leaves:
        raise ValueError("The start holds no arrays. Pass an array, or a pytree of them.")
    for region, leaf in zip(regions, leaves, strict=True):
        region.check_point(leaf)
        host = on_host(leaf)
        enforce(
            [(namespace(host).isfinite(host), "The start holds NaN or inf. Pass a finite one.")]
        )
    packing = Packing(x0, regions, maximised)
    start = list(map(widen, packing.pack(x0)))
    widened = any(working_dtype(leaf.dtype) != leaf.dtype for leaf in leaves)
    # Arrays and floats are data, so new values do not recompile. The rest, such as sizes, is code.
    args = [as_inexact(arg) if type(arg) is list and is_number_list(arg) else arg for arg in args]
    data, static = eqx.partition(args, lambda leaf: eqx.is_array(leaf) or isinstance(leaf, float))

    def objective(x: Leaves, data: Any) -> tuple[Array, PyTree]:
        # The objective was written for the start's own precision, so it may mix the two.
        with jax.numpy_dtype_promotion("standard") if widened else contextlib.nullcontext():
            result = fun(packing.unpack(x), *eqx.combine(data, static))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError("With has_aux=True, the objective must return a pair (value, aux).")
        value, aux = result if has_aux else (result, None)
        return _scalar(value), aux

    program, _ = trace(objective, start, data)
    if axes := varying_axes(program, data, regions, start):
        # Under `shard_map`, the iterates vary over the devices if anything in the problem does.
        start = varying(start, axes)
        program, _ = trace(objective, start, data)
    leaves = snapshot(jax.tree.leaves(data))
    return Problem(program, leaves, packing.regions, packing.maximised), packing


def _scalar(value: Any) -> Array:
    if isinstance(value, tuple):
        raise ValueError("The objective returned a tuple. For (value, aux), pass has_aux=True.")
    if value is None or jnp.shape(value) != () or jnp.iscomplexobj(value):
        found = None if value is None else jax.typeof(value).str_short()
        raise ValueError(
            f"The objective must return a real scalar, but returned {found}. Sum it, take its "
            "real part, or use jax.vmap to solve a batch of problems."
        )
    return as_inexact(value)
