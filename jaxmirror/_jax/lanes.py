"""A scan that `vmap` turns into one loop with the batch on the last axis.

`vmap` puts the batch first, so a sweep over small problems sums along short rows, which a vector
unit does badly. With the batch last, each problem has a lane of the vector to itself.

`vmap` with `in_axes=-1` does not do this, since JAX's batching rules move the batch back to the
front. So the body's jaxpr is interpreted here. That changes no result beyond rounding.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend import core

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax import kernels
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.program import Program

_FEWEST_LANES = 32
_GROUP = 64
_LARGEST_ARRAY = 256  # longer rows fill the vector unit anyway, and matrix products want them last
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_FOLDS = {"reduce_sum": kernels.total, "reduce_max": kernels.greatest, "reduce_min": kernels.least}


def _plain(body: Program, carry: PyTree, rows: PyTree) -> Any:
    return lax.scan(lambda carry, row: body(carry, row), carry, rows)


_batchable = custom_vmap(_plain)
_differentiable = eqx.filter_custom_jvp(lambda *args: _batchable(*args))


@_differentiable.def_jvp
def _differentiable_jvp(primals: Any, tangents: Any) -> Any:
    # `custom_vmap` has no reverse mode, so tangents take the plain loop. The values must not:
    # JAX assumes that a rule's values have the batch on the same axes as the function's.
    return _differentiable(*primals), eqx.filter_jvp(_plain, primals, tangents)[1]


@jit
def scan(body: Program, carry: PyTree, rows: PyTree) -> Any:
    """`lax.scan(body, carry, rows)`."""
    # A batching rule would lose an axis's name, and JAX would cache the code that it is given.
    plain = body.uses_named_axes() or body.is_private()
    return (_plain if plain else _differentiable)(body, carry, rows)


class _Value(NamedTuple):
    """An array, and whether it has a last axis of lanes."""

    array: Any
    lanes: bool


def _evaluate(jaxpr: Any, inputs: Sequence[_Value], apply: Callable[..., Any]) -> list[_Value]:
    """Run `jaxpr` on `inputs`, with `apply(equation, values)` for each step."""
    constants = [_Value(constant, False) for constant in jaxpr.consts]
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

    def read(atom: Any) -> _Value:
        return _Value(atom.val, False) if isinstance(atom, core.Literal) else known[atom]

    for eqn in jaxpr.eqns:
        values = list(map(read, eqn.invars))
        if eqn.primitive.name in _CALLS:
            results = _evaluate(eqn.params[_CALLS[eqn.primitive.name]], values, apply)
        else:
            lanes = any(value.lanes for value in values)
            results = [_Value(array, lanes) for array in apply(eqn, values)]
        known.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _spread(value: _Value, shape: tuple[int, ...], size: int) -> Array:
    array = value.array if value.lanes else jnp.expand_dims(value.array, -1)
    return jnp.broadcast_to(array, (*shape, size))


def _apply(size: int, eqn: Any, values: list[_Value]) -> list[Any]:
    def run(*arrays: Any) -> list[Any]:
        with eqn.ctx.manager:
            result = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(eqn.params))
        return result if eqn.primitive.multiple_results else [result]

    if not any(value.lanes for value in values):
        return run(*(value.array for value in values))
    if eqn.primitive.name in _ENTRYWISE:
        # Given equal shapes, these need no transposes, which JAX's own rule would add.
        shape = eqn.outvars[0].aval.shape
        return run(*(_spread(value, shape, size) for value in values))
    if eqn.primitive.name == "broadcast_in_dim":
        shape, axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
        return [lax.broadcast_in_dim(values[0].array, (*shape, size), (*axes, len(shape)))]
    if eqn.primitive.name == "reduce" and not any(v.lanes for v in values[len(values) // 2 :]):
        operands, starts = values[: len(values) // 2], values[len(values) // 2 :]
        shape = eqn.invars[0].aval.shape
        return run(*(_spread(v, shape, size) for v in operands), *(v.array for v in starts))
    if eqn.primitive.name in _FOLDS and values[0].array.dtype in (np.float32, np.float64):
        shape, axes = eqn.invars[0].aval.shape, eqn.params["axes"]
        if 0 < math.prod(shape[axis] for axis in axes) <= _LARGEST_ARRAY:
            return [_FOLDS[eqn.primitive.name](values[0].array, axes)]
    plain_exp = eqn.primitive.name == "exp" and eqn.params.get("accuracy") is None
    if plain_exp and values[0].array.dtype == np.float32:
        return [kernels.exp(values[0].array)]
    axes = tuple(-1 if value.lanes else None for value in values)
    return jax.vmap(run, axes, -1)(*(value.array for value in values))


_ENTRYWISE = frozenset(
    [
        "add",
        "add_any",
        "sub",
        "mul",
        "div",
        "max",
        "min",
        "pow",
        "rem",
        "and",
        "or",
        "xor",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "select_n",
        "nextafter",
        "shift_left",
    ]
)


@_batchable.def_vmap
def _batched(size: int, batched: Any, body: Program, carry: PyTree, rows: PyTree) -> Any:
    arguments, batched = (body, carry, rows), tuple(batched)
    sizes = jax.tree.map(lambda x, lanes: math.prod(x.shape[lanes:]), carry, batched[1])
    suits = size >= _FEWEST_LANES and max(jax.tree.leaves(sizes)) <= _LARGEST_ARRAY
    sharded = jax.sharding.get_abstract_mesh().explicit_axes
    if suits and jax.default_backend() == "cpu" and not sharded and not body.static.effects:
        result = _scan_in_groups(size, batched, arguments)
    else:
        axes = jax.tree.map(lambda lanes: 0 if lanes else None, batched)
        result = jax.vmap(_plain, axes)(*arguments)
    return result, jax.tree.map(lambda _: True, result)


def _scan_in_groups(size: int, batched: Any, arguments: Any) -> Any:
    """One group of lanes after another, so that each stays in the cache."""
    width = min(size, _GROUP)
    members = jnp.minimum(jnp.arange(-(-size // width) * width), size - 1).reshape(-1, width)

    def run(group: Array) -> Any:
        own = jax.tree.map(lambda x, lanes: x[group] if lanes else x, arguments, batched)
        return _scan_in_lanes(width, batched, own)

    return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[:size], lax.map(run, members))


def _scan_in_lanes(size: int, batched: Any, arguments: Any) -> Any:
    body = jax.tree.map(lambda x, lanes: x[0] if lanes else x, arguments[0], batched[0])
    constants, start, data = (
        [
            _Value(jnp.moveaxis(leaf, 0, -1) if lanes else leaf, lanes)
            for leaf, lanes in zip(*map(jax.tree.leaves, pair), strict=True)
        ]
        for pair in zip(arguments, batched, strict=True)
    )
    jaxpr, count = body.jaxpr(), len(start)

    # A carried array needs lanes if anything with lanes ever flows into it.
    flags, before = [value.lanes for value in start], None
    while flags != before:
        inputs = [*constants, *(_Value(None, lanes) for lanes in flags), *data]
        outputs = _evaluate(jaxpr, inputs, lambda eqn, _: eqn.outvars)
        before, flags = flags, [a or b.lanes for a, b in zip(flags, outputs, strict=False)]

    def carried(values: Sequence[_Value]) -> list[Array]:
        return [
            _spread(value, atom.aval.shape, size) if lanes else value.array
            for value, lanes, atom in zip(values, flags, jaxpr.outvars, strict=False)
        ]

    def step(arrays: list[Array], row: list[Array]) -> Any:
        given = zip((*arrays, *row), (*flags, *(value.lanes for value in data)), strict=True)
        inputs = [*constants, *map(_Value._make, given)]
        results = _evaluate(jaxpr, inputs, functools.partial(_apply, size))
        return carried(results), [value.array for value in results[count:]]

    last, records = lax.scan(step, carried(start), [value.array for value in data])
    flags += [value.lanes for value in outputs[count:]]
    result = [
        jnp.moveaxis(array, -1, 0) if lanes else lax.broadcast(array, (size,))
        for array, lanes in zip((*last, *records), flags, strict=True)
    ]
    return jax.tree.unflatten(body.static.outputs, result)
