"""Joining like leaves into one array, so that a large pytree compiles as fast as a small one."""

import itertools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror.geometry.separable import Separable
from jaxmirror.projection.region import Region
from jaxmirror.sets.box import Box
from jaxmirror.sets.simplex import Simplex

_FEWEST_JOINED = 4  # fewer are left apart, where each has a scale and a sharding of its own


def _row(region: Region, leaf: Array) -> tuple[int, ...] | None:
    """The shape of the parts of `leaf` that the region treats apart and alike, if it has such."""
    K = region.constraint
    if not isinstance(region.geometry, Separable) or any(map(jnp.ndim, jax.tree.leaves(region))):
        return None
    if region.penalty is not None and region.penalty.coupled_axes() != ():
        return None
    if isinstance(K, Simplex) and K.axis == -1:
        return leaf.shape[-1:]
    return () if isinstance(K, Box) else None


def _kind(region: Region, leaf: Array, player: bool) -> Hashable:
    numbers, structure = jax.tree.flatten(region)
    row = _row(region, leaf)
    if row is None or any(jax.typeof(leaf).sharding.spec):
        return object()
    same = tuple(number if isinstance(number, float) else id(number) for number in numbers)
    return player, row, leaf.dtype, structure, same


class Packing:
    """The map between a user's pytree and the list of arrays that a solver works on.

    Attributes:
        regions: The region of each array.
        maximised: How many of the arrays, at the end, belong to the maximiser.
    """

    def __init__(self, tree: PyTree, regions: list[Region], maximised: int) -> None:
        leaves, self._structure = jax.tree.flatten(tree)
        self._shapes = [leaf.shape for leaf in leaves]
        split, alike = len(leaves) - maximised, dict[Any, list[int]]()
        for k, (region, leaf) in enumerate(zip(regions, leaves, strict=True)):
            alike.setdefault(_kind(region, leaf, k >= split), []).append(k)
        self._groups = sorted(
            group
            for ks in alike.values()
            for group in ([ks] if len(ks) >= _FEWEST_JOINED else [[k] for k in ks])
        )
        self._rows = [_row(regions[ks[0]], leaves[ks[0]]) or () for ks in self._groups]
        self.regions = [regions[ks[0]] for ks in self._groups]
        self.maximised = sum(ks[0] >= split for ks in self._groups)

    def pack(self, tree: PyTree) -> list[Array]:
        """The solver's arrays, from a pytree shaped as the parameters."""
        leaves = jax.tree.leaves(tree)
        return [
            jnp.concatenate([leaves[k].reshape(-1, *row) for k in ks]) if ks[1:] else leaves[ks[0]]
            for ks, row in zip(self._groups, self._rows, strict=True)
        ]

    def unpack(self, arrays: list[Array]) -> PyTree:
        """The inverse of `pack`."""
        leaves: dict[int, Array] = {}
        for ks, array in zip(self._groups, arrays, strict=True):
            ends = list(itertools.accumulate(math.prod(self._shapes[k]) for k in ks))
            parts = jnp.split(array.ravel(), ends[:-1]) if ks[1:] else [array]
            leaves |= {k: part.reshape(self._shapes[k]) for k, part in zip(ks, parts, strict=True)}
        return jax.tree.unflatten(self._structure, [leaves[k] for k in sorted(leaves)])
