"""Functions that lay out a batch themselves, whatever `vmap`s the batch comes from."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane

_CPU_WIDTH = 16


def in_lanes(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A function of one problem, from `fn`, whose arrays have a last axis with a lane for each.

    Under `vmap`, `fn` is given the whole batch. It takes no tangents. With several devices it is
    given one lane at a time, since merging axes could move data.
    """
    wrapped = jax.custom_batching.custom_vmap(fn)

    @wrapped.def_vmap
    def _(size: int, batched: list[bool], *args: Array) -> tuple[PyTree, PyTree]:
        if meshes.on_one_device() and size:
            pairs = zip(args, batched, strict=True)
            whole = (x if moving else lax.broadcast(x, (size,)) for x, moving in pairs)
            merged = wrapped(*(lax.collapse(jnp.moveaxis(x, 0, -2), -2) for x in whole))
            results = jax.tree.map(
                lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size, -1), -2, 0), merged
            )
        else:
            results = jax.vmap(fn, [0 if moving else None for moving in batched])(*args)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *args: jax.tree.map(lambda x: x[..., 0], wrapped(*(x[..., None] for x in args)))


def for_pending(fn: Callable[..., PyTree], pending: Array, results: PyTree, *args: Array) -> PyTree:
    """`results`, with those of `fn(pending, *args)` in the `pending` lanes.

    On a CPU it gathers those lanes into narrow groups, so that the others cost nothing.
    """
    size = len(pending)
    width = min(size, _CPU_WIDTH) if jax.default_backend() == "cpu" else size

    def merged(new: Array, old: Array) -> Array:
        return jnp.where(lax.broadcast_to_rank(pending, new.ndim), new, old)

    def at_once() -> PyTree:
        return jax.tree.map(merged, fn(pending, *args), results)

    def in_groups() -> PyTree:
        queue = jnp.nonzero(pending, size=size + width, fill_value=size)[0]

        def one_group(count: Array, results: PyTree) -> PyTree:
            lanes = lax.dynamic_slice_in_dim(queue, count * width, width)
            found = fn(lanes < size, *(jnp.take(x, lanes, -1, mode="clip") for x in args))
            return jax.tree.map(
                lambda x, new: x.at[..., lanes].set(new, mode="drop"), results, found
            )

        return lax.fori_loop(0, -(-jnp.sum(pending) // width), one_group, results)

    return meshes.cond(any_lane(pending), at_once if size == width else in_groups, lambda: results)
