"""The last stage: it projects, and remembers the dual point."""

import functools
import itertools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jaxmirror._core.arrays import PyTree, as_inexact, widen
from jaxmirror._core.checks import Checked, enforce, on_host
from jaxmirror._core.trees import map_leaves, with_leaves
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.projection.region import Region, regions_of
from jaxmirror.sets.base import Algorithm
from jaxmirror.stages.dual_step import shift
from jaxmirror.stages.landing import land, rounded, update_dtype
from jaxmirror.stages.maps import begin
from jaxmirror.stages.memory import Memory, ProjectState, fingerprint, recall
from jaxmirror.stages.step import Space, Step, expect_step


def project(
    geometry: PyTree, constraint: PyTree = None, *, penalty: PyTree = None
) -> optax.GradientTransformationExtraArgs:
    """The fourth stage: x⁺ = argmin over z in the set of D(z, x'). It returns x⁺ − x.

    The state remembers the dual point, so a weight that underflows can still come back. Where
    the parameters or the geometry have changed since the last update, the step starts from the
    parameters. With `Euclidean()`, this stage also works after any ordinary optimizer.

    Args:
        geometry: The geometry that `mirror` was given.
        constraint: A set, or a pytree prefix of them. `None` is the geometry's whole domain.
        penalty: A penalty, or a pytree prefix of them. Its prox is weighted by the step's rate.
    """

    checked: set[Hashable] = set()

    def regions_for(params: PyTree) -> list[Region]:
        """The regions, checked against each layout of parameters once: checks are slow."""
        regions = regions_of(geometry, constraint, params, penalty)
        leaves, structure = jax.tree.flatten(params)
        layout = structure, tuple((x.shape, x.dtype) for x in leaves)
        if layout not in checked:
            for region, x in {id(r): (r, x) for r, x in zip(regions, leaves, strict=True)}.values():
                region.check(x)
            checked.add(layout)
        return regions

    def init(params: PyTree) -> ProjectState:
        leaves = _floating_leaves(params)
        regions = regions_for(with_leaves(params, leaves))
        pairs = list(zip(regions, leaves, strict=True))
        for region, leaf in pairs:
            enforce(on_host(region.geometry).domain_conditions(on_host(leaf)))
        colds = [region.cold(leaf) for region, leaf in pairs]
        return ProjectState(
            # Copies, since a state that aliased the parameters could not be donated with them.
            dual=with_leaves(params, [jnp.copy(_mirror(r.geometry, leaf)) for r, leaf in pairs]),
            expected=with_leaves(params, map(jnp.copy, leaves)),
            warm=_present(colds) if leaves else _stand_in(geometry, constraint),
            fingerprint=fingerprint([region.geometry for region in regions]),
        )

    def update(
        updates: Any, state: ProjectState | Memory, params: PyTree = None, **extra: Any
    ) -> tuple[PyTree, ProjectState | Memory]:
        step = _finished_step(updates, params, geometry)
        regions = regions_for(step.params)
        if step.rate is None and any(region.penalty is not None for region in regions):
            raise ValueError(
                "A penalty is weighted by the learning rate, which an optax optimizer does not "
                "tell. Pass a number or a schedule as the rate, or add the penalty to the loss."
            )
        rate = None if penalty is None else step.rate
        memory = step.memory or recall(state, geometry, step.params)
        rows = zip(
            regions, *map(jax.tree.leaves, (step.params, step.gradients, memory.dual)), strict=True
        )
        owned, intact, replay = isinstance(state, Memory), step.is_intact(), step.replay
        warms, results = iter(state.warm if isinstance(state.warm, list) else ()), []
        for index, (region, x, gradient, theta) in enumerate(rows):
            theta = replay(index, theta, Space(region.geometry, Partial(_project, region)))
            warm = None if state.warm is None or region.cold(x) is None else next(warms)
            dtype = None if owned else update_dtype(gradient, x)
            results.append(_finish(region, theta, warm, rate, x, intact, dtype))
        # Flax's nnx passes init and update different trees, so each result takes its own shape.
        changes, duals, points, warm = ([result[i] for result in results] for i in range(4))
        dual = with_leaves(state.dual, duals)
        warm = _present(warm) if regions else state.warm
        if isinstance(state, Memory):
            edits = [jnp.zeros_like(edit) for edit in state.edits]
            return with_leaves(step.params, points), Memory(dual, edits, warm, state.fingerprint)
        expected = map_leaves(lambda old, new: new.astype(old.dtype), state.expected, points)
        state = ProjectState(dual, expected, warm, memory.fingerprint)
        return with_leaves(step.gradients, changes), state

    return optax.GradientTransformationExtraArgs(init, update)


def _present(warms: list[PyTree]) -> list[PyTree] | None:
    return [warm for warm in warms if warm is not None] or None


def _stand_in(geometry: PyTree, constraint: PyTree) -> Array | None:
    """The `warm` of no parameters. `optax.tree.map_params` needs a prefix of any real one."""
    parts = (
        jax.tree.leaves(tree, lambda node: isinstance(node, Checked))
        for tree in (geometry, constraint)
    )
    algorithms = {Region(*pair).route().algorithm for pair in itertools.product(*parts)}
    return jnp.zeros((), bool) if Algorithm.ITERATIVE in algorithms else None


def _floating_leaves(params: PyTree) -> list[Array]:
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(params)]
    if not all(jnp.issubdtype(leaf.dtype, jnp.inexact) for leaf in leaves):
        raise ValueError(
            "The parameters hold integers, and optax.apply_updates would round every step away. "
            "Convert them: params.astype(float)."
        )
    return [as_inexact(leaf) for leaf in leaves]


def _finished_step(updates: Any, params: PyTree, geometry: PyTree) -> Step:
    if not isinstance(updates, Step):
        step = begin(updates, params, geometry)
        if all(type(h) is Euclidean for h in step.geometries()):
            return step.then(shift, updates)
    return expect_step(updates, "project", primal=True).in_geometry(geometry)


@jit
def _mirror(geometry: Geometry, x: Array) -> Array:
    return geometry.mirror(widen(x))


_project = jit(Region.project)


@functools.partial(jit, static=("dtype",))
def _finish(
    region: Region, theta: Array, warm: PyTree, rate: Any, x: Array, intact: Array, dtype: Any
) -> tuple[Array | None, Array, Array, PyTree]:
    """The update of `dtype` if one is wanted, the dual point, the next parameters, `warm`."""
    point = region.project(theta, warm, rate)
    new = jnp.where(intact, point.x, jnp.nan)
    update, new = (None, rounded(new, x.dtype)) if dtype is None else land(region, new, x, dtype)
    return update, point.dual, new, point.warm
