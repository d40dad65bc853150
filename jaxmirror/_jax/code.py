"""Traced code with no data in it, which compares by what it computes.

A jaxpr cannot be a cache key. It holds constants, and its derivative rules are Python closures
that are traced only when first needed. `Code` is a jaxpr with those taken out: the constants are
passed in at each run, and the rules are `Code` themselves.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import source_info_util

Values = Sequence[Any]
Enclosing = tuple[jax.tree_util.Partial, ...]
"""The functions whose derivative rules are running, outermost first. A rule may call them."""


@dataclasses.dataclass(frozen=True)
class Keyed:
    """A value that compares by a key alone."""

    key: Hashable
    value: Any = dataclasses.field(compare=False)


class Body(NamedTuple):
    """Code inside other code, and the places of its constants among the outer ones."""

    code: "Code"
    constants: tuple[int, ...]

    def given(self, constants: Values, enclosing: Enclosing) -> Callable[..., list[Any]]:
        """The body as a function of its inputs."""
        own = [constants[k] for k in self.constants]
        return lambda *inputs: self.code.run(own, inputs, enclosing)


class Operation:
    """What one equation does. Subclasses are frozen dataclasses."""

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        raise NotImplementedError


Operand = int | Keyed
"""The k-th value computed, the constant ~k if k is negative, or a literal."""


class Equation(NamedTuple):
    """An operation, its operands, the JAX settings it was traced in, and its source line."""

    operation: Operation
    operands: tuple[Operand, ...]
    settings: Any
    source: Keyed


class Code:
    """A list of equations.

    Attributes:
        inputs: The types of the inputs.
        count: The number of outputs.
        private: Whether it holds Python objects that may hold data, and so must not be cached.
    """

    def __init__(
        self,
        inputs: tuple[Any, ...],
        equations: tuple[Equation, ...],
        outputs: tuple[Operand, ...],
        private: bool,
    ) -> None:
        self.inputs, self.count, self.private = inputs, len(outputs), private
        self._key = inputs, equations, outputs
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Code) and self._key == other._key)

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing = ()) -> list[Any]:
        """The outputs."""
        values, (_, equations, outputs) = list(inputs), self._key

        def read(operand: Operand) -> Any:
            if isinstance(operand, Keyed):
                return operand.value
            return constants[~operand] if operand < 0 else values[operand]

        for operation, operands, settings, source in equations:
            names = source_info_util.current_name_stack() + source.value.name_stack
            with (
                source_info_util.user_context(source.value.traceback, name_stack=names),
                settings.manager,
            ):
                values += operation.run(constants, list(map(read, operands)), enclosing)
        return list(map(read, outputs))


def bind(primitive: Any, params: dict[str, Any], inputs: Values) -> list[Any]:
    """The results of an equation of a jaxpr."""
    result = primitive.bind(*inputs, **primitive.get_bind_params(params))
    return result if primitive.multiple_results else [result]


@dataclasses.dataclass(frozen=True)
class Primitive(Operation):
    """A JAX primitive with its parameters as they were traced."""

    primitive: Any
    params: Keyed

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return bind(self.primitive, self.params.value, inputs)


@dataclasses.dataclass(frozen=True)
class Call(Operation):
    """`jax.jit`, inlined."""

    body: Body

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return self.body.given(constants, enclosing)(*inputs)


@dataclasses.dataclass(frozen=True)
class Checkpoint(Operation):
    """`jax.checkpoint`."""

    body: Body
    options: Keyed

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        return jax.checkpoint(self.body.given(constants, enclosing), **self.options.value)(*inputs)


@dataclasses.dataclass(frozen=True)
class Switch(Operation):
    """`lax.switch`, and so `lax.cond`."""

    branches: tuple[Body, ...]

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        branches = [branch.given(constants, enclosing) for branch in self.branches]
        return lax.switch(inputs[0], branches, *inputs[1:])


@dataclasses.dataclass(frozen=True)
class While(Operation):
    """`lax.while_loop`. Its inputs are what the test closes over, the body's, and the carry."""

    test: Body
    body: Body
    closed_over: tuple[int, int]

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        test, body = (part.given(constants, enclosing) for part in (self.test, self.body))
        first, second = self.closed_over[0], sum(self.closed_over)
        return lax.while_loop(
            lambda carry: test(*inputs[:first], *carry)[0],
            lambda carry: body(*inputs[first:second], *carry),
            list(inputs[second:]),
        )


@dataclasses.dataclass(frozen=True)
class Scan(Operation):
    """`lax.scan`. Its inputs are what the body closes over, the carry, and the rows."""

    body: Body
    closed_over: int
    carried: int
    options: Keyed

    def run(self, constants: Values, inputs: Values, enclosing: Enclosing) -> Values:
        body = self.body.given(constants, enclosing)
        first, second = self.closed_over, self.closed_over + self.carried

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = body(*inputs[:first], *carry, *row)
            return results[: self.carried], results[self.carried :]

        last, records = lax.scan(
            step, list(inputs[first:second]), list(inputs[second:]), **self.options.value
        )
        return [*last, *records]
