"""Reading a jaxpr as `Code` and constants."""

import itertools
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxmirror._jax import code as ops
from jaxmirror._jax.code import Body, Code, Equation, Keyed, Operand, Operation
from jaxmirror._jax.keys import Private, every_equation, is_library_call, literal_key, params_key
from jaxmirror._jax.rules import Custom, Recursion, source_of_rules, trace_rules

# Rules may call functions with rules of their own, without end. Past this many, give up.
_MOST_NESTED_RULES = 32


class Number(NamedTuple):
    """A real scalar that the traced function had written into it."""

    value: Any
    dtype: np.dtype
    weak_type: bool


class Read(NamedTuple):
    """Code, and the arrays and `Number`s to run it with."""

    code: Code
    constants: list[Any]


def _outline(source: str, parts: list[Read]) -> Hashable:
    """What a function and its rules compute, but for the rules of the functions that they call."""
    return source, tuple((part.code, tuple(map(_identity, part.constants))) for part in parts)


def _identity(constant: Any) -> Any:
    if isinstance(constant, Number):
        return literal_key(constant.value), *constant[1:]
    return literal_key(constant) if isinstance(constant, np.ndarray) else id(constant)


class _Rules(NamedTuple):
    """Where reading stands among derivative rules.

    Attributes:
        enclosing: The outline of each function whose rule is being read.
        budget: Yields once for each rule that may still be traced.
        sizes: How many equations each of those functions has, by where it is written.
        shallow: Whether to leave out the rules of the functions that are met.
    """

    enclosing: tuple[Hashable, ...]
    budget: Iterator[int]
    sizes: dict[Hashable, int]
    shallow: bool = False


_SHALLOW = _Rules((), iter(()), {}, shallow=True)

# A function that the user has jitted is traced once, so it is read once.
_read_before: weakref.WeakKeyDictionary[Any, Read] = weakref.WeakKeyDictionary()


def read(jaxpr: Any, rules: _Rules | None = None) -> Read:
    """`jaxpr` as code, with every array and real number that it holds taken out."""
    if rules is not None:
        return _Reader(rules).read(jaxpr)
    if jaxpr not in _read_before:
        _read_before[jaxpr] = _Reader(None).read(jaxpr)
    return _read_before[jaxpr]


class _Reader:
    def __init__(self, rules: _Rules | None) -> None:
        self.rules, self.private = rules, False
        self.constants: list[Any] = []
        self._places: dict[int, int] = {}

    def read(self, jaxpr: Any) -> Read:
        constants = zip(jaxpr.constvars, getattr(jaxpr, "consts", ()), strict=True)
        known: dict[Any, Operand] = {var: ~self._place(value) for var, value in constants}
        places = itertools.count()
        known.update(zip(jaxpr.invars, places, strict=False))

        def operand(atom: Any, fixed: bool = False) -> Operand:
            return self._literal(atom, fixed) if isinstance(atom, core.Literal) else known[atom]

        equations = []
        for eqn in jaxpr.eqns:
            operands = tuple([operand(atom, _is_code(eqn, atom)) for atom in eqn.invars])
            source = Keyed(None, eqn.source_info)
            equations.append(Equation(self._operation(eqn), operands, eqn.ctx, source))
            known.update(zip(eqn.outvars, places, strict=False))
        inputs, outputs = [var.aval for var in jaxpr.invars], map(operand, jaxpr.outvars)
        code = Code(tuple(inputs), tuple(equations), tuple(outputs), self.private)
        return Read(code, self.constants)

    def _place(self, constant: Any) -> int:
        # Numbers are never merged, or the code would change when two happened to be equal.
        if isinstance(constant, Number) or id(constant) not in self._places:
            self._places[id(constant)] = len(self.constants)
            self.constants.append(constant)
        return self._places[id(constant)]

    def _literal(self, literal: Any, fixed: bool) -> Operand:
        kind = literal.aval
        if kind.shape:
            return ~self._place(literal.val)
        real = jax.dtypes.issubdtype(kind.dtype, np.floating)
        if fixed or not real or kind.dtype != jax.dtypes.canonicalize_dtype(kind.dtype):
            return Keyed((kind, literal_key(literal.val)), literal.val)
        return ~self._place(Number(float(literal.val), kind.dtype, kind.weak_type))

    def _body(self, part: Read) -> Body:
        self.private |= part.code.private
        return Body(part.code, tuple(map(self._place, part.constants)))

    def _operation(self, eqn: Any) -> Operation:
        try:
            return self._with_bodies(eqn) or ops.Primitive(
                eqn.primitive, Keyed(params_key(eqn), eqn.params)
            )
        except Private:
            self.private = True
            return ops.Primitive(eqn.primitive, Keyed(object(), eqn.params))

    def _with_bodies(self, eqn: Any) -> Operation | None:
        """The operation of a call, a branch or a loop, whose own constants are taken out too."""
        params = eqn.params

        def body(jaxpr: Any) -> Body:
            return self._body(read(jaxpr, self.rules))

        def options(*names: str) -> Keyed:
            return Keyed(params_key(eqn, names), {name: params[name] for name in names})

        match eqn.primitive.name:
            case "jit" if not is_library_call(eqn) and not _places_arrays(params):
                return ops.Call(body(params["jaxpr"]))
            case "remat2" if not params["differentiated"] and isinstance(
                params["prevent_cse"], bool
            ):
                return ops.Checkpoint(body(params["jaxpr"]), options("prevent_cse", "policy"))
            case "cond" if len(params) == 1:
                return ops.Switch(tuple(map(body, params["branches"])))
            case "while":
                counts = params["cond_nconsts"], params["body_nconsts"]
                return ops.While(body(params["cond_jaxpr"]), body(params["body_jaxpr"]), counts)
            case "scan":
                inner = params["jaxpr"]
                carried = _whole(eqn.outvars, inner.outvars)
                closed_over = _whole(eqn.invars, inner.invars) - carried
                settings = options("length", "reverse", "unroll")
                return ops.Scan(body(inner), closed_over, carried, settings)
            case "custom_jvp_call" | "custom_vjp_call":
                return self._custom(eqn)
        return None

    def _custom(self, eqn: Any) -> Operation:
        rules = self.rules or _Rules((), iter(range(_MOST_NESTED_RULES)), {})
        if rules.shallow:
            return ops.Call(self._body(read(eqn.params["call_jaxpr"], rules)))
        # A rule that is told which tangents are zero is a different function for each pattern.
        if eqn.params["symbolic_zeros"] or next(rules.budget, None) is None:
            raise Private
        # A rule may call a larger copy of its function, as odeint's does, and so on without end.
        function = eqn.params["call_jaxpr"]
        origin = source_of_rules(eqn), function.debug_info.func_src_info
        size = sum(1 for _ in every_equation(function))
        if size > rules.sizes.get(origin, size):
            raise Private
        try:
            jaxprs, closed_over = trace_rules(eqn)
        except Exception as error:  # It may never be needed. If it is, JAX raises this again.
            raise Private from error
        # A rule usually calls its own function. That shows as the same outline, one level down.
        outline = _outline(source_of_rules(eqn), [read(j, _SHALLOW) for j in jaxprs])
        if outline in rules.enclosing:
            return Recursion(rules.enclosing.index(outline))
        inside = rules._replace(
            enclosing=(*rules.enclosing, outline), sizes=rules.sizes | {origin: size}
        )
        parts, own = [read(jaxpr, inside) for jaxpr in jaxprs], _Reader(None)
        bodies = tuple(map(own._body, parts))
        if own.private:
            raise Private
        return Custom(bodies, tuple(map(self._place, own.constants)), closed_over)


def _is_code(eqn: Any, atom: Any) -> bool:
    """Whether `atom` is a literal that says what an operation is, and so stays in the code."""
    # JAX can neither batch nor differentiate the value that a reduction starts from.
    if eqn.primitive.name in ("reduce", "reduce_window"):
        return True
    # XLA turns x ** 2.0 into a product if it sees the exponent.
    exponent = eqn.primitive.name == "pow" and atom is eqn.invars[1]
    return exponent and isinstance(atom, core.Literal) and np.array_equal(atom.val, 2)


def _places_arrays(params: dict[str, Any]) -> bool:
    shardings = *params["in_shardings"], *params["out_shardings"]
    return any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)


def _whole(outer: Any, inner: Any) -> int:
    """How many of a scan's operands or results its body sees whole, and not a row at a time."""
    ranks = ([getattr(atom.aval, "ndim", 0) for atom in atoms] for atoms in (outer, inner))
    return sum(a == b for a, b in zip(*ranks, strict=True))
