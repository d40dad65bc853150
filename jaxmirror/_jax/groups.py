"""A batch of problems as one JAX program, on one device or on a mesh."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxmirror._core.arrays import PyTree
from jaxmirror._core.checks import is_traced
from jaxmirror._core.trees import with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.meshes import on_one_device
from jaxmirror._jax.program import Program, trace, uses_named_axes
from jaxmirror._jax.schedule import plan


def one_group(program: Program, group: list[Array]) -> PyTree:
    """The results of problems that run in step. A lone one is spared `vmap`'s selects."""
    if len(group[0]) == 1:
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[None], program([leaf[0] for leaf in group])
        )
    return jax.vmap(lambda one: program(one))(group)


def _padded(leaves: list[Array], multiple: int) -> list[Array]:
    """`leaves`, filled up with copies of the last problem, which is as valid as any."""
    missing = -len(leaves[0]) % multiple
    return [
        jnp.concatenate([leaf, jnp.broadcast_to(leaf[-1], (missing, *leaf.shape[1:]))])
        if missing
        else leaf
        for leaf in leaves
    ]


@functools.partial(jit, static=("width",))
def in_groups(program: Program, leaves: list[Array], width: int) -> PyTree:
    """The results, from groups of at most `width` problems, one group after another."""
    size = len(leaves[0])
    if size <= width:
        return one_group(program, leaves)
    count = -(-size // width)
    groups = [leaf.reshape(count, -1, *leaf.shape[1:]) for leaf in _padded(leaves, count)]
    results = lax.map(lambda group: one_group(program, group), groups)
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], results)


def mesh_of(batched: PyTree) -> Any:
    """The mesh that the batch is spread over, if it is on several devices."""
    for leaf in jax.tree.leaves(batched):
        sharding = getattr(jax.typeof(leaf) if is_traced(leaf) else leaf, "sharding", None)
        if isinstance(sharding, NamedSharding):
            mesh = sharding.mesh
            if mesh.size > 1 and not mesh.manual_axes:
                return mesh
    return None


def as_one_device_of(mesh: Any) -> contextlib.AbstractContextManager[Any]:
    """The context in which to trace a program for `on_mesh`."""
    if mesh is None:
        return contextlib.nullcontext()
    manual = (jax.sharding.AxisType.Manual,) * len(mesh.axis_names)
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh.update(axis_types=manual))


@functools.partial(jit, static=("mesh", "width"))
def on_mesh(program: Program, leaves: list[Array], mesh: Any, width: int) -> PyTree:
    """The results, with each device running its own share of the batch, and talking to none."""
    size, split, whole = len(leaves[0]), PartitionSpec(mesh.axis_names), PartitionSpec()

    def placed(tree: PyTree, spec: PartitionSpec) -> PyTree:
        return jax.reshard(tree, NamedSharding(mesh, spec)) if mesh.explicit_axes else tree

    ragged = size % mesh.size
    if ragged:
        leaves = _padded(placed(leaves, whole), mesh.size)
    results = jax.shard_map(
        functools.partial(in_groups, width=width),
        mesh=mesh,
        in_specs=(whole, split),
        out_specs=split,
        check_vma=False,
    )(placed(program, whole), placed(leaves, split))
    if ragged:
        results = jax.tree.map(lambda leaf: leaf[:size], placed(results, whole))
    return results


def grouped(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`fn`, which a plain `vmap` then runs as a sweep would. It takes arrays, and no tangents.

    With several devices the lanes are left as they are, since regrouping could move data.
    """
    wrapped = jax.custom_batching.custom_vmap(fn)

    @wrapped.def_vmap
    def _(size: int, batched: Any, *args: PyTree) -> tuple[PyTree, PyTree]:
        moving, fixed = eqx.partition(list(args), list(batched))
        leaves = jax.tree.leaves(moving)

        def one(leaves: list[Array]) -> PyTree:
            return fn(*eqx.combine(with_leaves(moving, leaves), fixed))

        if on_one_device():
            program, _ = trace(one, list(map(one_problem, leaves)))
            results = in_groups(program, leaves, plan(program, None).width)
        else:
            results = jax.vmap(one)(leaves)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *args: (fn if uses_named_axes(args) else wrapped)(*args)


def one_problem(leaf: Any) -> jax.ShapeDtypeStruct:
    """The form of one row of `leaf`."""
    kind = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(kind.shape[1:], kind.dtype, weak_type=kind.weak_type)
