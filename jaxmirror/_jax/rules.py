"""`jax.custom_jvp` and `jax.custom_vjp` as `Code`: tracing their rules, and running them again."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.interpreters import ad
from jax.tree_util import Partial

from jaxmirror._jax.code import Body, Enclosing, Operation, Values, bind


def _inexact(values: Values, start: int = 0) -> list[int]:
    """The places, from `start` on, of the values or types that can have a derivative."""
    dtypes = [getattr(value, "dtype", None) or jax.typeof(value).dtype for value in values]
    return [
        k for k, dtype in enumerate(dtypes) if k >= start and jnp.issubdtype(dtype, jnp.inexact)
    ]


def _of_some(fn: Callable[..., Values], inputs: Values, places: list[int]) -> Callable[..., Any]:
    """`fn` as a function of the inputs at `places`: its inexact results, and all its results."""

    def partly(*moving: Any) -> tuple[Values, Values]:
        results = fn(*(dict(enumerate(inputs)) | dict(zip(places, moving, strict=True))).values())
        return [results[k] for k in _inexact(results)], results

    return partly


def _push(fn: Callable[..., Values], inputs: Values, tangents: dict[int, Any]) -> Any:
    """The results of `fn`, and the tangents of the inexact ones."""
    moving = [inputs[k] for k in tangents]
    _, pushed, results = jax.jvp(
        _of_some(fn, inputs, list(tangents)), moving, list(tangents.values()), has_aux=True
    )
    return results, pushed


def trace_rules(eqn: Any) -> tuple[list[Any], int]:
    """The jaxprs of an equation's function, and of its JVP or its forward and backward passes.

    Also how many of its inputs, at the front, the function closes over.
    """
    # Once JAX has transformed a call, that number shows only in its refusal to differentiate.
    for closed_over in range(eqn.params["num_consts"], len(eqn.invars)):
        try:
            return _trace_rules(eqn, closed_over), closed_over
        except Exception as error:
            if type(error).__name__ != "CustomVJPException":
                raise
    return _trace_rules(eqn, len(eqn.invars)), len(eqn.invars)


def source_of_rules(eqn: Any) -> str:
    """Where an equation's first rule is written."""
    rule = eqn.params.get("jvp_jaxpr_fun") or eqn.params["fwd_jaxpr_thunk"]
    return rule.debug_info.func_src_info


def _trace_rules(eqn: Any, closed_over: int) -> list[Any]:
    types = [atom.aval for atom in eqn.invars]
    places, pullbacks = _inexact(types, closed_over), []

    def fn(*inputs: Any) -> Values:
        return bind(eqn.primitive, eqn.params, inputs)

    def jvp(inputs: Values, tangents: Values) -> Any:
        return _push(fn, inputs, dict(zip(places, tangents, strict=True)))

    def forward(*inputs: Any) -> Any:
        moving = [inputs[k] for k in places]
        _, pullback, results = jax.vjp(_of_some(fn, inputs, places), *moving, has_aux=True)
        pullbacks.append(jax.tree.structure(pullback))
        return results, jax.tree.leaves(pullback)

    def backward(residuals: Values, cotangents: Values) -> Any:
        return jax.tree.unflatten(pullbacks[0], residuals)(cotangents)

    with eqn.ctx.manager:
        if eqn.primitive.name == "custom_jvp_call":
            return [
                eqn.params["call_jaxpr"],
                jax.make_jaxpr(jvp)(types, [types[k] for k in places]),
            ]
        there = jax.make_jaxpr(forward)(*types)
        results, residuals = (
            there.out_avals[: len(eqn.outvars)],
            there.out_avals[len(eqn.outvars) :],
        )
        back = jax.make_jaxpr(backward)(residuals, [results[k] for k in _inexact(results)])
    return [eqn.params["call_jaxpr"], there, back]


@dataclasses.dataclass(frozen=True)
class Recursion(Operation):
    """A rule's call of the function that it belongs to, or of one further out."""

    depth: int

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return enclosing[self.depth](inputs, enclosing[: self.depth])


@dataclasses.dataclass(frozen=True)
class Custom(Operation):
    """A function with a derivative rule of its own.

    Attributes:
        bodies: What `trace_rules` gives.
        constants: The places of the constants that the bodies share.
        closed_over: How many of the inputs, at the front, the function closed over.
    """

    bodies: tuple[Body, ...]
    constants: tuple[int, ...]
    closed_over: int

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return self._call([constants[k] for k in self.constants], inputs, enclosing)

    def _call(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        arguments = constants, list(inputs), enclosing
        if len(self.bodies) == 2:
            with_jvp = jax.custom_jvp(self._primal)
            with_jvp.defjvp(self._jvp, symbolic_zeros=True)
            return with_jvp(*arguments)
        with_vjp, places = jax.custom_vjp(self._primal), _inexact(inputs, self.closed_over)
        count = len(inputs)

        def backward(saved: Any, cotangents: Values) -> Any:
            pulled = dict(zip(places, self._backward(saved, cotangents), strict=True))
            return None, [pulled.get(k) for k in range(count)], None

        with_vjp.defvjp(self._forward, backward, symbolic_zeros=True)
        return with_vjp(*arguments)

    def _rule(self, index: int, constants: Values, enclosing: Enclosing) -> Callable[..., Values]:
        return self.bodies[index].given(constants, (*enclosing, Partial(self._call, constants)))

    def _primal(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return self._rule(0, constants, enclosing)(*inputs)

    def _closure(self, constants: Values, inputs: Values) -> list[Any]:
        return [*(constants[k] for k in self.bodies[0].constants), *inputs[: self.closed_over]]

    def _jvp(self, primals: Any, tangents: Any) -> tuple[Values, Values]:
        constants, inputs, enclosing = primals
        given = [_dense(tangents[1][k]) for k in _inexact(inputs, self.closed_over)]
        flat = self._rule(1, constants, enclosing)(*inputs, *given)
        count = self.bodies[0].code.count
        results, pushed = list(flat[:count]), flat[count:]

        # The rule is for the arguments. In what the function closes over, autodiff serves.
        moving = dict(enumerate([*tangents[0], *tangents[1][: self.closed_over]]))
        moving = {k: t for k, t in moving.items() if not isinstance(t, SymbolicZero)}
        if not all(isinstance(t, SymbolicZero) for t in self._closure(*tangents[:2])):
            split = len(constants)
            _, more = _push(
                lambda *both: self._primal(both[:split], both[split:], enclosing),
                [*constants, *inputs],
                moving,
            )
            pushed = list(map(jnp.add, pushed, more))
        found = dict(zip(_inexact(results), pushed, strict=True))
        return results, [
            found[k] if k in found else zero_from_primal(result, symbolic_zeros=True)
            for k, result in enumerate(results)
        ]

    def _forward(self, *arguments: Any) -> tuple[Values, Any]:
        if any(value.perturbed for value in self._closure(*arguments[:2])):
            raise ValueError(
                "A jax.custom_vjp function closes over a value that is being differentiated. "
                "Pass that value to it as an argument."
            )
        constants, inputs, enclosing = jax.tree.map(lambda given: given.value, arguments)
        flat = self._rule(1, constants, enclosing)(*inputs)
        count = self.bodies[0].code.count
        return list(flat[:count]), (constants, flat[count:], enclosing)

    def _backward(self, saved: tuple[Values, Values, Enclosing], cotangents: Values) -> Values:
        constants, residuals, enclosing = saved
        given = [_dense(cotangents[k]) for k in _inexact(cotangents)]
        return self._rule(2, constants, enclosing)(*residuals, *given)


def _dense(tangent: Any) -> Any:
    return ad.zeros_like_aval(tangent.aval) if isinstance(tangent, SymbolicZero) else tangent
