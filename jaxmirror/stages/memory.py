"""The remembered dual point, and whether it still belongs to the parameters."""

import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree
from jaxmirror._core.trees import with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry.base import Geometry
from jaxmirror.projection.region import regions_of


class ProjectState(NamedTuple):
    """What `project` remembers.

    Attributes:
        dual: ∇h of the iterate, in float32 at least. It holds what rounded parameters lose.
        expected: The parameters that `optax.apply_updates` should have made of the last update.
        warm: Where an iterative projection starts next; `None` for the others.
        fingerprint: A checksum of the geometry that `dual` belongs to.
    """

    dual: PyTree
    expected: PyTree
    warm: PyTree
    fingerprint: Array


class Memory(NamedTuple):
    """A `ProjectState` that has been checked against the parameters, so `dual` is theirs.

    A loop that owns its parameters carries this in place of the state, and checks only once.
    `project` then returns the next parameters themselves, not an update.
    """

    dual: PyTree
    edits: list[Array]
    warm: PyTree
    fingerprint: Array

    def edited(self) -> Array:
        """Whether the parameters or the geometry have changed since the last update."""
        return jnp.any(jnp.array(self.edits, bool))

    def stored(self, params: PyTree) -> ProjectState:
        """The state that goes with `params`."""
        expected = with_leaves(self.dual, map(jnp.copy, jax.tree.leaves(params)))
        return ProjectState(self.dual, expected, self.warm, self.fingerprint)


def recall(state: ProjectState | Memory, geometry: PyTree, params: PyTree) -> Memory:
    """The dual point of `params`: the remembered one, except where they have been changed."""
    if isinstance(state, Memory):
        return state
    geometries = [region.geometry for region in regions_of(geometry, None, params)]
    now = fingerprint(geometries)
    trusted = now == state.fingerprint
    rows = zip(geometries, *map(jax.tree.leaves, (params, state.expected, state.dual)), strict=True)
    pairs = [_recall(*row, trusted) for row in rows]
    dual = with_leaves(state.dual, [pair[0] for pair in pairs])
    return Memory(dual, [pair[1] for pair in pairs], state.warm, now)


@jit
def _recall(
    geometry: Geometry, x: Array, expected: Array, dual: Array, trusted: Array
) -> tuple[Array, Array]:
    x, expected = x.astype(dual.dtype), expected.astype(dual.dtype)
    return geometry.recall(x, expected, dual, trusted), ~trusted | jnp.any(x != expected)


def fingerprint(geometries: list[Geometry]) -> Array:
    """A checksum of the kinds of the geometries, and of their numbers."""
    return _checksum(list({id(geometry): geometry for geometry in geometries}.values()))


@jit
def _checksum(geometries: list[Geometry]) -> Array:
    names = " ".join(type(geometry).__name__ for geometry in geometries)
    checksum = jnp.uint32(zlib.crc32(names.encode()))
    for number in jax.tree.leaves(lax.stop_gradient(geometries)):
        parts = jnp.stack([jnp.real(number), jnp.imag(number)]).astype(jnp.float32)
        bits = lax.bitcast_convert_type(parts, jnp.uint32).ravel()
        mixed = (bits ^ (bits >> 15)) * (2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1)
        checksum = 31 * checksum + jnp.sum(mixed, dtype=jnp.uint32)
    return checksum
