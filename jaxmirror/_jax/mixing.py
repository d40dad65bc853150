"""How a function ties the entries of its argument together."""

import enum
from collections.abc import Callable
from typing import Any

import jax

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax.keys import inner_jaxprs

_REDUCTIONS = frozenset(["dot_general", "reduce_sum", "reduce_max", "reduce_min", "reduce", "sort"])


class Mixing(enum.IntEnum):
    """The strongest tie: none, a sum or an extreme as in a norm, or a matrix product."""

    NONE = 0
    REDUCTION = 1
    PRODUCT = 2


def mixing_of(fn: Callable[[PyTree], Any], example: PyTree) -> Mixing:
    """What `fn` does to the values that depend on its argument."""
    with jax.disable_jit(False):
        jaxpr = jax.make_jaxpr(fn)(example)
    return _mixing(jaxpr, [True] * len(jaxpr.invars))


def _mixing(jaxpr: Any, dependent_inputs: list[bool]) -> Mixing:
    dependent = {id(var) for var, flag in zip(jaxpr.invars, dependent_inputs, strict=True) if flag}
    found = Mixing.NONE
    for eqn in jaxpr.eqns:
        flags, name = [id(atom) in dependent for atom in eqn.invars], eqn.primitive.name
        if not any(flags):
            continue
        if name == "dot_general" and eqn.outvars[0].aval.shape:
            return Mixing.PRODUCT
        if name in _REDUCTIONS:
            found = max(found, Mixing.REDUCTION)
        for inner in inner_jaxprs(eqn):
            found = max(
                found, _mixing(inner, flags if name == "jit" else [True] * len(inner.invars))
            )
        dependent.update(map(id, eqn.outvars))
    return found
