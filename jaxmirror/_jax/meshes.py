"""Loops and branches that also work on a mesh.

There, an array's type names its mesh and the devices that it varies over, and JAX wants a loop's
carry to have its final type from the start. These give it to the constants that loops start with.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.sharding import NamedSharding

T = TypeVar("T")


def on_one_device() -> bool:
    """Whether no array can be sharded, so that laying a batch out anew moves no data."""
    return jax.device_count() == 1 and jax.sharding.get_abstract_mesh().empty


def varying_axes(*trees: Any) -> frozenset[Any]:
    """The `shard_map` axes that any array, type or shape in `trees` varies over."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    kinds = (jax.typeof(x) if isinstance(x, Array) else x for x in jax.tree.leaves(trees))
    manual = (getattr(kind, "manual_axis_type", None) for kind in kinds)
    return frozenset().union(*(kind.varying for kind in manual if kind))


def varying(tree: T, axes: frozenset[Any]) -> T:
    """`tree`, with every leaf marked as varying over `axes`."""

    def mark(x: Array) -> Array:
        missing = tuple(axes - varying_axes(x))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(mark, tree) if axes else tree


def _on_one_mesh(tree: T) -> T:
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree)]
    mesh: Any = next(
        (m for m in (*meshes, jax.sharding.get_abstract_mesh()) if m.explicit_axes), None
    )

    def place(leaf: Array) -> Array:
        bare = jax.typeof(leaf).sharding.mesh.empty
        return jax.reshard(leaf, NamedSharding(mesh, jax.P())) if bare else leaf

    return tree if mesh is None else jax.tree.map(place, tree)


def _results_vary(*calls: Callable[[], Any]) -> frozenset[Any]:
    inside = jax.sharding.get_abstract_mesh().manual_axes
    return varying_axes(list(map(jax.eval_shape, calls))) if inside else frozenset()


def while_loop(going: Callable[[T], Any], body: Callable[[T], T], start: T) -> T:
    """`lax.while_loop`."""
    axes = varying_axes(start) | _results_vary(lambda: body(start))
    return lax.while_loop(
        going, lambda c: varying(body(c), axes), varying(_on_one_mesh(start), axes)
    )


def cond(flag: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`lax.cond`."""
    axes = varying_axes(flag) | _results_vary(if_true, if_false)

    def typed(branch: Callable[[], T]) -> Callable[[], T]:
        return lambda: varying(_on_one_mesh(branch()), axes)

    return lax.cond(flag, typed(if_true), typed(if_false))
