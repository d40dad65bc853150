"""A user's function, traced into a pytree: its closed-over arrays are leaves, its code static.

Caching compiled code by the function's identity would recompile for each new lambda, and would
go stale when a global that it reads changes. Caching by what the function computes does neither.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend import core

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax.meshes import varying, varying_axes


def _describe(value: Any) -> Hashable:
    """A key that is equal for two parts of jaxprs only if they compute the same."""
    if isinstance(value, core.ClosedJaxpr) and value.consts:
        return value
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return _code_of(getattr(value, "jaxpr", value))
    if isinstance(value, tuple | list):
        return tuple(map(_describe, value))
    return value if isinstance(value, Hashable) else object()


def _describe_jaxpr(jaxpr: Any) -> Hashable:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def equation(eqn: Any) -> Hashable:
        params = dict(eqn.params)
        if "jvp_jaxpr_fun" in params:  # made anew by every trace; its source names the rule
            params["jvp_jaxpr_fun"] = params["jvp_jaxpr_fun"].debug_info.func_src_info
        atoms = tuple(map(name, (*eqn.invars, *eqn.outvars)))
        return eqn.primitive, atoms, _describe(sorted(params.items()))

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))


class _Code:
    """A jaxpr that compares by content."""

    def __init__(self, jaxpr: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = jaxpr, outputs
        self._key = _describe_jaxpr(jaxpr), outputs
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self._key == other._key


@functools.lru_cache(maxsize=512)
def _code_of(jaxpr: Any) -> _Code:
    # Inner jaxprs come from JAX's caches, so a large one is described and compared only once.
    return _Code(jaxpr, None)


class Program(eqx.Module):
    """A traced function. Pass it through `jit` and derivative rules like any other pytree."""

    constants: list[Any]
    code: _Code = eqx.field(static=True)

    def __call__(self, *args: PyTree) -> PyTree:
        jaxpr = self.code.jaxpr
        inputs = zip(jax.tree.leaves(args), jaxpr.invars, strict=True)
        values = [varying(value, varying_axes(var.aval)) for value, var in inputs]
        results = jax.core.eval_jaxpr(jaxpr, self.constants, *values)
        return jax.tree.unflatten(self.code.outputs, results)


def trace(fn: Callable[..., PyTree], *examples: PyTree) -> tuple[Program, PyTree]:
    """`fn` as a `Program` for arguments shaped as `examples`, and the shapes of its result."""
    # The lambda is new each time, so JAX's own cache cannot answer with a stale trace.
    closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*examples)
    return Program(list(closed.consts), _Code(closed.jaxpr, jax.tree.structure(shapes))), shapes
