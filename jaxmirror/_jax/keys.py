"""Keys for the parameters of JAX's primitives: equal only if the parameters compute the same."""

import dataclasses
import enum
import sys
import weakref
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxmirror._jax.compilation import is_shared, is_unshared

_PLAIN = frozenset([int, bool, str, bytes, type(None)])
_TRUSTED_PACKAGES = frozenset(["builtins", "numpy", "ml_dtypes", "jax", "jaxlib"])
_JAX_FOLDER = str(Path(jax.__file__).parent / "_src")


class Private(Exception):
    """The value may hold a user's data, or code that is not traced yet."""


class _Hashed:
    """A large key that is hashed once."""

    def __init__(self, key: Hashable) -> None:
        self._key, self._hash = key, hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Hashed) and self._key == other._key)


def is_jaxpr(value: Any) -> bool:
    """Whether `value` is a jaxpr, with constants or without."""
    return hasattr(value, "eqns")


def inner_jaxprs(eqn: Any) -> list[Any]:
    """The jaxprs among the parameters of `eqn`."""
    return list(filter(is_jaxpr, jax.tree.leaves(eqn.params)))


def every_equation(jaxpr: Any) -> Iterator[Any]:
    """The equations of `jaxpr`, at any depth."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in inner_jaxprs(eqn):
            yield from every_equation(inner)


def literal_key(value: Any) -> Hashable:
    """The key of a number or an array on the host."""
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def is_library_call(eqn: Any) -> bool:
    """Whether `eqn` calls a function that JAX or this library compiles, and so caches anyway.

    Raises `Private` for a call that was compiled for private code.
    """
    if eqn.primitive.name != "jit":
        return False
    jaxpr = eqn.params["jaxpr"]
    source = jaxpr.debug_info
    if is_unshared(source):
        raise Private
    in_jax = (source.func_filename or "").startswith(_JAX_FOLDER)
    return is_shared(source) or (in_jax and not jaxpr.consts)


def params_key(eqn: Any, names: Iterable[str] | None = None) -> Hashable:
    """The key of the parameters of `eqn`. Raises `Private` if they must not be cached."""
    params = eqn.params if names is None else {name: eqn.params[name] for name in names}
    return _key(params, is_library_call(eqn))


def _key(value: Any, trusted: bool) -> Any:
    """`trusted` code holds no user's data. Its Python functions are compared by identity."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is dict:
        return tuple((name, _key(item, trusted)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return kind, tuple([_key(item, trusted) for item in value])
    if isinstance(value, np.dtype | enum.Enum | type):
        return kind, value
    if isinstance(value, float | complex | np.generic | np.ndarray):
        return kind, literal_key(value)
    if is_jaxpr(value):
        return _jaxpr_key(value, trusted)
    if not trusted:
        if callable(value) and dataclasses.is_dataclass(value):  # how JAX wraps a callback
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return kind, _key(fields, trusted)
        if not _is_inert(value):
            raise Private
    try:
        hash(value)
    except TypeError:
        if not trusted:
            raise Private from None
        return id(value)  # the `Code` that this key is part of keeps the value alive
    return kind, value


def _is_inert(value: Any) -> bool:
    """Whether holding `value` keeps nothing alive that would otherwise be freed."""
    if callable(value):
        module = sys.modules.get(getattr(value, "__module__", None) or "")
        return getattr(module, getattr(value, "__name__", ""), None) is value
    lazy = hasattr(value, "call_wrapped") or isinstance(value, jax.Array)
    return not lazy and type(value).__module__.partition(".")[0] in _TRUSTED_PACKAGES


# Library jaxprs come from JAX's caches, so a large one is described once.
_described: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


def _jaxpr_key(jaxpr: Any, trusted: bool) -> Hashable:
    if trusted and jaxpr in _described:
        return _described[jaxpr]
    constants = getattr(jaxpr, "consts", ())
    if constants and not trusted:
        raise Private
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return atom.aval, literal_key(atom.val)
        return atom.aval, numbers.setdefault(atom, len(numbers))

    def equation(eqn: Any) -> Hashable:
        params = _key(eqn.params, trusted or is_library_call(eqn))
        return eqn.primitive, eqn.ctx, params, tuple(map(name, (*eqn.invars, *eqn.outvars)))

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    equations, outputs = tuple(map(equation, jaxpr.eqns)), tuple(map(name, jaxpr.outvars))
    key = _Hashed((_key(constants, trusted), inputs, equations, outputs))
    if trusted:
        _described[jaxpr] = key
    return key
