"""Whether a function treats the entries of its argument each alone."""

from collections.abc import Callable
from typing import Any

import jax

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax.keys import inner_jaxprs

_MIXING = frozenset(["dot_general", "reduce_sum", "reduce_max", "reduce_min", "reduce", "sort"])


def mixes_entries(fn: Callable[[PyTree], Any], example: PyTree) -> bool:
    """Whether `fn` takes a sum, an extreme or a matrix product of what depends on its argument."""
    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(fn)(example)
    return _mixes(jaxpr, [True] * len(jaxpr.invars))


def _mixes(jaxpr: Any, dependent_inputs: list[bool]) -> bool:
    dependent = {id(var) for var, flag in zip(jaxpr.invars, dependent_inputs, strict=True) if flag}
    for eqn in jaxpr.eqns:
        flags = [id(atom) in dependent for atom in eqn.invars]
        if not any(flags):
            continue
        if eqn.primitive.name in _MIXING:
            return True
        for inner in inner_jaxprs(eqn):
            if _mixes(inner, flags if eqn.primitive.name == "jit" else [True] * len(inner.invars)):
                return True
        dependent.update(map(id, eqn.outvars))
    return False
