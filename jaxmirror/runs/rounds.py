"""The loop over rounds that online, stochastic and bandit runs share."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree, as_arrays, is_number_list
from jaxmirror._jax.lanes import scan
from jaxmirror._jax.meshes import varying, varying_axes
from jaxmirror._jax.program import trace
from jaxmirror.optimizers.method import Driver


def as_rows(tree: PyTree, name: str) -> tuple[PyTree, int]:
    """`tree` as arrays that have the same number of rows, and that number."""
    tree = jax.tree.map(jnp.asarray, tree, is_leaf=is_number_list)
    shapes = [leaf.shape for leaf in jax.tree.leaves(tree)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise ValueError(
            f"Every array in {name} needs the same number of rows, but their shapes are {shapes}."
        )
    return tree, shapes[0][0]


def scalar(value: Array) -> Array:
    """`value`, checked to be a scalar loss."""
    if jnp.shape(value) != ():
        raise ValueError(
            f"The loss must return a scalar, but its shape is {jnp.shape(value)}. Sum it."
        )
    return value


def value_and_gradient(loss: Callable[..., Array], x: PyTree, data: PyTree) -> tuple[Array, PyTree]:
    """`loss(x, data)`, and the direction in which it rises fastest."""
    value, gradient = jax.value_and_grad(lambda x: scalar(loss(x, data)))(x)
    # A loss that compares its argument, as a hinge does, may be finite at NaN.
    for leaf in jax.tree.leaves(x):
        value = jnp.where(jnp.any(jnp.isnan(leaf)), jnp.nan, value)
    return value, jax.tree.map(jnp.conj, gradient)


def play(
    driver: Driver,
    one_round: Callable[[PyTree, Any, PyTree], tuple[PyTree, Any, PyTree]],
    x0: PyTree,
    state: Any,
    rounds: PyTree,
) -> tuple[PyTree, Any, PyTree]:
    """Repeat `x, state, record = one_round(x, state, row)`: the last x and state, all records."""
    x0, rounds = as_arrays(x0), as_rows(rounds, "rounds")[0]
    if state is None:
        x0 = driver.feasible(x0)
        state = driver.init(x0)
    carry = x0, driver.enter(state, x0)

    def body(carry: Any, row: PyTree) -> Any:
        x, state, record = one_round(carry[0], carry[1], row)
        return (x, state), record

    row = jax.tree.map(lambda leaf: jnp.zeros_like(leaf, shape=leaf.shape[1:]), rounds)
    while True:
        program, (after, _) = trace(body, carry, row)
        # Under `shard_map`, a carry must start out varying over the devices if it ends up so.
        before = jax.tree.leaves(carry)
        carry = jax.tree.map(lambda x, form: varying(x, varying_axes(form)), carry, after)
        if all(map(operator.is_, before, jax.tree.leaves(carry))):
            break
    (x, state), records = scan(program, carry, rounds)
    return x, driver.leave(state, x), records
