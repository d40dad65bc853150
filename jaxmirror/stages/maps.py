"""The stages that enter and leave the dual space."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxmirror._core.arrays import PyTree, as_inexact
from jaxmirror.stages.step import ORDER, Step, expect_step


def stateless(change: Callable[[Any, PyTree], Step]) -> optax.GradientTransformationExtraArgs:
    """The stage that returns `change(updates, params)`, and has no state."""

    def update(updates: Any, state: Any, params: PyTree = None, **extra: Any) -> tuple[Step, Any]:
        return change(updates, params), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)


def begin(gradients: PyTree, params: PyTree, geometry: PyTree) -> Step:
    """A step from `params` that has made no move yet."""
    if isinstance(gradients, Step):
        raise ValueError(f"mirror stands twice in the chain, with no project between. {ORDER}")
    if params is None:
        raise ValueError(
            "Mirror descent needs the current parameters: call update(grads, state, params)."
        )
    shapes = [[jnp.shape(leaf) for leaf in jax.tree.leaves(tree)] for tree in (gradients, params)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The gradients have shapes {shapes[0]}, but the parameters {shapes[1]}. Pass one "
            "array of gradients for each array of parameters."
        )
    return Step(gradients, jax.tree.map(as_inexact, params), geometry)


class MirrorState(NamedTuple):
    """Nothing but a name, which Flax quotes as it refuses the first part of an older checkpoint."""

    format_2_see_upgrade_state: None = None


def mirror(geometry: PyTree) -> optax.GradientTransformationExtraArgs:
    """The first stage: θ = ∇h(x). It turns the gradients into a `Step`.

    Args:
        geometry: A geometry, or a pytree prefix of them.
    """
    stage = stateless(lambda gradients, params: begin(gradients, params, geometry))
    return stage._replace(init=lambda params: MirrorState())


def inverse_mirror(geometry: PyTree) -> optax.GradientTransformationExtraArgs:
    """The third stage: x' = (∇h)⁻¹(θ').

    x' is computed only if a later stage reads it: `project` works from θ', since x' may
    overflow, or not exist, when the projection does.

    Args:
        geometry: The geometry that `mirror` was given.
    """

    def leave_dual(updates: Any, params: PyTree) -> Step:
        step = expect_step(updates, "inverse_mirror", primal=False)
        if not step.moves:
            raise ValueError(f"No dual_step stands between mirror and inverse_mirror. {ORDER}")
        return step.in_geometry(geometry).replace(primal=True)

    return stateless(leave_dual)
