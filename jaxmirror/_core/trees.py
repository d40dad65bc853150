"""Giving each leaf of a pytree its own setting."""

from collections.abc import Callable
from typing import Any

import jax

from jaxmirror._core.arrays import PyTree
from jaxmirror._core.checks import Checked


def _names(path: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


def per_leaf(
    prefix: PyTree, tree: PyTree, kind: type, default: Any = None, *, optional: bool = False
) -> list[Any]:
    """The entry of `prefix` above each leaf of `tree`, with `default` for an entry of `None`.

    Entries are matched by key, not by container type, so a plain dict serves a Flax state, an
    Equinox module or a tree that `optax.masked` has thinned.
    """
    if isinstance(prefix, kind):
        return [prefix] * len(jax.tree.leaves(tree))
    entries = {}
    for path, entry in jax.tree.leaves_with_path(
        prefix, is_leaf=lambda node: node is None or isinstance(node, Checked)
    ):
        entries[_names(path)] = default if entry is None else entry
        if not isinstance(entries[_names(path)], kind) and not (optional and entry is None):
            remedy = (
                f"Call the class: {entry.__name__}(...)."
                if isinstance(entry, type) and issubclass(entry, kind)
                else (
                    "The geometry, such as Entropy(), comes before the set, such as Simplex(). "
                    "Or pass them by name: geometry=, constraint= and penalty=, such as L1(0.1)."
                )
            )
            raise ValueError(f"Expected a {kind.__name__}, but got {entry!r}. {remedy}")

    def lookup(names: tuple[str, ...]) -> Any:
        for depth in range(len(names) + 1):
            if names[:depth] in entries:
                return entries[names[:depth]]
        raise ValueError(
            f"No {kind.__name__} is given for the parameter at '/{'/'.join(names)}', only for "
            f"{['/' + '/'.join(key) for key in entries]}. Pass one for all the parameters, or "
            "a pytree of them with the parameters' keys. For two sets at once, use Intersection."
        )

    return [lookup(_names(path)) for path, _ in jax.tree.leaves_with_path(tree)]


def with_leaves(tree: PyTree, leaves: Any) -> PyTree:
    """A pytree shaped as `tree` that holds `leaves`."""
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def map_leaves(fn: Callable[..., Any], tree: PyTree, *others: PyTree) -> PyTree:
    """As `jax.tree.map`, but `others` need only the same leaves, not the same containers.

    Flax's nnx passes an optimizer's `init` and `update` different containers.
    """
    rows = zip(*map(jax.tree.leaves, (tree, *others)), strict=True)
    return with_leaves(tree, [fn(*row) for row in rows])
