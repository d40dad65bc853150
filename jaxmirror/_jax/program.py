"""A user's function, traced into a pytree: the values that it holds are leaves, its code static.

Caching compiled code by the function's identity would recompile for each new lambda, and would
go stale when a global that it reads changes. Caching by what the function computes does neither.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax.code import Code
from jaxmirror._jax.compilation import UserCode, private_code, user_code
from jaxmirror._jax.meshes import varying, varying_axes
from jaxmirror._jax.reading import Number, read

T = TypeVar("T")


class Static(NamedTuple):
    """What two calls must have in common to share compiled code.

    Attributes:
        kinds: For each constant, the dtype and weakness of a number, or `None` for an array.
        outputs: The structure of the result.
        effects: The names of the kinds of JAX effect that the code has.
    """

    code: Code
    kinds: tuple[tuple[np.dtype, bool] | None, ...]
    outputs: Any
    effects: frozenset[str]


class Program(UserCode):
    """A traced function. Pass it through `jit` and derivative rules like any other pytree.

    Attributes:
        arrays: The arrays that it closes over.
        numbers: Its real scalars, in one vector for each dtype.
    """

    arrays: list[Any]
    numbers: dict[str, Any]
    static: Static = eqx.field(static=True)

    def is_private(self) -> bool:
        return self.static.code.private

    def uses_named_axes(self) -> bool:
        return "NamedAxisEffect" in self.static.effects

    def __call__(self, *args: PyTree) -> PyTree:
        code, arrays = self.static.code, iter(self.arrays)
        numbers = {name: iter(lax.stop_gradient(row)) for name, row in self.numbers.items()}

        def number(dtype: np.dtype, weak: bool) -> Any:
            value = next(numbers[dtype.name])
            return lax.convert_element_type_p.bind(
                value, new_dtype=dtype, weak_type=weak, sharding=None
            )

        constants = [next(arrays) if kind is None else number(*kind) for kind in self.static.kinds]
        inputs = zip(jax.tree.leaves(args), code.inputs, strict=True)
        results = code.run(constants, [varying(x, varying_axes(kind)) for x, kind in inputs])
        # A constant result may be a Python number.
        results = [x if hasattr(x, "ndim") else jnp.asarray(x) for x in results]
        return jax.tree.unflatten(self.static.outputs, results)

    def jaxpr(self) -> Any:
        """The jaxpr of a call, whose inputs are the program's own leaves and then the call's."""
        leaves, structure = jax.tree.flatten(self)  # JAX keeps the structure of any argument
        call = jax.make_jaxpr(lambda leaves, args: jax.tree.unflatten(structure, leaves)(args))
        return call(leaves, self.static.code.inputs)


def trace(fn: Callable[..., PyTree], *examples: PyTree) -> tuple[Program, PyTree]:
    """`fn` as a `Program` for arguments shaped as `examples`, and the shapes of its result."""
    with jax.disable_jit(False):
        # The lambda is new each time, so JAX's own cache cannot answer with a stale trace.
        jaxpr, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*examples)
        code, constants = read(jaxpr)
    rows, arrays = collections.defaultdict(list), []
    for constant in constants:
        if isinstance(constant, Number):
            rows[constant.dtype].append(constant.value)
        else:
            arrays.append(snapshot(constant))
    if code.private:
        private_code.add(code)
    static = Static(
        code if code.private else _first_equal(code),
        tuple(c[1:] if isinstance(c, Number) else None for c in constants),
        jax.tree.structure(shapes),
        frozenset(type(effect).__name__ for effect in jaxpr.effects),
    )
    numbers = {dtype.name: np.array(row, dtype) for dtype, row in rows.items()}
    return Program(arrays, numbers, static), shapes


@functools.lru_cache(maxsize=512)
def _first_equal(code: Code) -> Code:
    # Each of JAX's caches then finds the code by identity.
    return code


def snapshot(tree: T) -> T:
    """`tree` with copies of its NumPy arrays.

    JAX may read an array's memory after a call has returned. And for as long as its float32
    conversion of a float64 array lives, it answers with that, whatever the array now holds.
    """
    return jax.tree.map(lambda x: x.copy("K") if isinstance(x, np.ndarray) else x, tree)


def uses_named_axes(tree: PyTree) -> bool:
    """Whether a program in `tree` uses a named axis, which a custom batching rule would lose."""
    return any(code.uses_named_axes() for code in user_code(tree))
