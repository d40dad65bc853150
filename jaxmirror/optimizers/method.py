"""What the named methods are made of, and how a loop that owns its parameters drives them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree
from jaxmirror._core.trees import with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.projection.bregman import projection
from jaxmirror.projection.region import Region, regions_of
from jaxmirror.stages.maps import begin, inverse_mirror, mirror
from jaxmirror.stages.memory import recall
from jaxmirror.stages.project import project


def method(
    geometry: PyTree,
    constraint: PyTree,
    *stages: optax.GradientTransformation,
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """The chain of `mirror`, `stages`, `inverse_mirror` and `project`.

    Unlike those of a bare `optax.chain`, these stages can read the remembered dual point, in
    `Step.memory`.
    """
    rest = (*stages, inverse_mirror(geometry), project(geometry, constraint, penalty=penalty))
    init = optax.chain(mirror(geometry), *rest).init
    return optax.GradientTransformationExtraArgs(
        init, _Update(geometry, constraint, optax.chain(*rest))
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _Update:
    geometry: PyTree
    constraint: PyTree
    rest: optax.GradientTransformationExtraArgs

    def __call__(self, updates: Any, state: Any, params: PyTree = None, **extra: Any) -> Any:
        step = begin(updates, params, self.geometry)
        step = step.replace(memory=recall(state[-1], self.geometry, step.params))
        updates, rest = self.rest.update(step, state[1:], params, **extra)
        return updates, (state[0], *rest)


@jit
def _on_the_set(region: Region, x: Array) -> Array:
    return jnp.where(region.constraint.contains(x), x, projection(region, x))


class Driver:
    """Steps any optimizer, for a loop in which nothing else touches the parameters.

    Between `enter` and `leave`, a `method` skips the search for edits and the rounding of its
    result through an update.
    """

    def __init__(self, optimizer: optax.GradientTransformation) -> None:
        if not hasattr(optimizer, "update"):
            raise ValueError(
                f"Expected an optax optimizer, such as jm.hedge(), but got {optimizer!r}."
            )
        self.init = optimizer.init
        self._update = optax.with_extra_args_support(optimizer).update
        self._ours = isinstance(self._update, _Update)

    def feasible(self, x0: PyTree) -> PyTree:
        """`x0`, projected if it is off a `method`'s set, so that no round is played there."""
        if not self._ours:
            return x0
        regions = regions_of(self._update.geometry, self._update.constraint, x0)
        for region, leaf in zip(regions, jax.tree.leaves(x0), strict=True):
            region.check_point(leaf)
        return with_leaves(x0, map(_on_the_set, regions, jax.tree.leaves(x0)))

    def enter(self, state: Any, params: PyTree) -> Any:
        """The state to carry through the loop."""
        if not self._ours:
            return state
        return (*state[:-1], recall(state[-1], self._update.geometry, params))

    def step(self, gradients: PyTree, carried: Any, params: PyTree, **extra: Any) -> Any:
        """The next parameters, and the next state to carry."""
        result, carried = self._update(gradients, carried, params, **extra)
        return result if self._ours else optax.apply_updates(params, result), carried

    def leave(self, carried: Any, params: PyTree) -> Any:
        """The optimizer's own state again."""
        return (*carried[:-1], carried[-1].stored(params)) if self._ours else carried
