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
from jaxmirror.projection.region import Region
from jaxmirror.stages.maps import begin, inverse_mirror, mirror
from jaxmirror.stages.memory import geometries_of, recall
from jaxmirror.stages.places import Places, listening_for_starts
from jaxmirror.stages.project import project_in


def method(
    places: Places, *stages: optax.GradientTransformation, watched: bool = False
) -> optax.GradientTransformationExtraArgs:
    """The chain of `mirror`, `stages`, `inverse_mirror` and `project`.

    Unlike those of a bare `optax.chain`, these stages can read the remembered dual point, in
    `Step.memory`. Pass `watched` if one reads `Step.memory.edited`.
    """
    geometry = places.geometry
    rest = (*stages, inverse_mirror(geometry), project_in(places, watched=watched))
    init = optax.chain(mirror(geometry), *rest).init
    return optax.GradientTransformationExtraArgs(init, _Update(geometry, optax.chain(*rest)))


@dataclasses.dataclass(frozen=True, eq=False)
class _Update:
    geometry: PyTree
    rest: optax.GradientTransformationExtraArgs

    def __call__(self, updates: Any, state: Any, params: PyTree = None, **extra: Any) -> Any:
        step = begin(updates, params, self.geometry)
        step = step.replace(memory=self.recall(state, step.params))
        updates, rest = self.rest.update(step, state[1:], params, **extra)
        return updates, (state[0], *rest)

    def recall(self, state: Any, params: PyTree) -> Any:
        last = state[-1] if isinstance(state, tuple | list) else state
        return recall(last, geometries_of(self.geometry, params), params)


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
        """`x0`, with each leaf on the set that the optimizer, however wrapped, has for it."""
        leaves = [jnp.copy(x) for x in jax.tree.leaves(x0)]  # one array may stand for two leaves
        with listening_for_starts() as starts:
            self.init(with_leaves(x0, leaves))
        points = {id(x): x for x in leaves}
        for x, region in starts:
            if id(x) in points:
                plain = Region(region.geometry, region.constraint)
                points[id(x)] = _on_the_set(plain, points[id(x)])
        return with_leaves(x0, points.values())

    def enter(self, state: Any, params: PyTree) -> Any:
        """The state to carry through the loop."""
        return (*state[:-1], self._update.recall(state, params)) if self._ours else state

    def step(self, gradients: PyTree, carried: Any, params: PyTree, **extra: Any) -> Any:
        """The next parameters, and the next state to carry."""
        result, carried = self._update(gradients, carried, params, **extra)
        return result if self._ours else optax.apply_updates(params, result), carried

    def leave(self, carried: Any, params: PyTree) -> Any:
        """The optimizer's own state again."""
        if not self._ours:
            return carried
        geometries = geometries_of(self._update.geometry, params)
        return (*carried[:-1], carried[-1].stored(geometries, jax.tree.leaves(params)))
