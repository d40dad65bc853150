"""Parts of a state that hold an array for only some leaves of the parameters.

The other leaves hold an empty node. `None` would not do, since parameters may have their own.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree


class Absent(NamedTuple):
    """No array is needed for this leaf."""


class Watched(NamedTuple):
    """No dual point is needed for this leaf, but the method must know when it is edited."""


class Present(NamedTuple):
    """In a layout, the place of an array."""


def is_slot(node: Any) -> bool:
    """Whether `node` stands for one leaf of the parameters."""
    return isinstance(node, Absent | Watched | Present) or jax.tree_util.all_leaves([node])


def slots_of(tree: PyTree) -> list[Any]:
    """The array or the empty node for each leaf of the parameters."""
    return jax.tree.leaves(tree, is_slot)


def with_slots(tree: PyTree, slots: Iterable[Any]) -> PyTree:
    """A pytree shaped as `tree` that holds `slots`."""
    return jax.tree.unflatten(jax.tree.structure(tree, is_slot), slots)


def layout_of(tree: PyTree) -> PyTree:
    """`tree`, with `Present()` in place of each array."""
    return jax.tree.map(lambda _: Present(), tree)


def filled(layout: PyTree, arrays: Iterable[Any]) -> PyTree:
    """`layout`, with the leaf's entry of `arrays` in place of each `Present()`."""
    pairs = zip(slots_of(layout), arrays, strict=True)
    return with_slots(layout, [a if isinstance(slot, Present) else slot for slot, a in pairs])


def stand_in() -> Array:
    """What `init` gives, for no parameters, in place of a part whose shape depends on them.

    `optax.tree.map_params` calls `init` so, and needs a prefix of every real state.
    """
    return jnp.zeros((), bool)
