"""The dual step that an optax optimizer takes. normal_map.py has the mathematics."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import PyTree, as_inexact, real_dtype, wide_zeros
from jaxmirror._core.trees import with_leaves
from jaxmirror._jax import meshes
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.mixing import Mixing, mixing_of
from jaxmirror.geometry.base import Geometry
from jaxmirror.stages import normal_map
from jaxmirror.stages.dual_points import dual_of, nearest_dual
from jaxmirror.stages.memory import geometries_of
from jaxmirror.stages.moves import descend
from jaxmirror.stages.normal_map import Normal, Scales
from jaxmirror.stages.normals import Normals, Reply
from jaxmirror.stages.places import Places
from jaxmirror.stages.slots import Absent, slots_of, stand_in
from jaxmirror.stages.step import Space, Step, expect_step

_LINE_SEARCHES = (optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState)


class OptimizerStepState(NamedTuple):
    """The optimizer's own state, and that of the normal map.

    Attributes:
        normals: `"vector"` has ν for the leaves that need it, and `"scales"` a list of their
            scales. Until `"settled"`, `"vector"` holds z, and ν is to be read off the parameters.
    """

    optimizer: optax.OptState
    normals: dict[str, Any]


@jit
def _unmasked(gradient: Array) -> Array:
    return jnp.where(jnp.isinf(gradient), 0, gradient)


@jit
def _add(theta: Array, update: Array, gradient: Array) -> Array:
    gradient, update = gradient.astype(theta.dtype), update.astype(theta.dtype)
    return descend(theta, jnp.where(jnp.isinf(gradient), gradient, -update), 1.0)


def _move(theta: Array, space: Space, update: Array, gradient: Array) -> Array:
    return _add(theta, update, gradient)


def optimizer_step(
    optimizer: optax.GradientTransformation, places: Places | None = None
) -> optax.GradientTransformationExtraArgs:
    """θ' = θ + the optimizer's update. Told the `places`, it holds ν only where that is needed."""
    optimizer = optax.with_extra_args_support(optimizer)
    known: dict[Hashable, Mixing] = {}

    def mixing(params: PyTree, state: optax.OptState) -> Mixing:
        """How an entry's update depends on other entries' gradients, as LAMB's and Muon's do."""
        layout = tuple(map(jnp.shape, jax.tree.leaves(params)))
        if layout not in known:
            x = jax.tree.map(as_inexact, params)
            try:
                known[layout] = mixing_of(lambda g: optimizer.update(g, state, x, value=0.0), x)
            except Exception:  # It needs more arguments, or a named axis. To hold ν is always safe.
                known[layout] = Mixing.REDUCTION
        return known[layout]

    def init(params: PyTree) -> OptimizerStepState:
        state, leaves = optimizer.init(params), jax.tree.leaves(params)
        if _holds(state, _LINE_SEARCHES):
            raise ValueError(
                "A line search cannot take the dual step: it would try points in the primal "
                "space. Use an optimizer without one, or jaxmirror.minimize."
            )
        needs = functools.partial(
            normal_map.needs_normal, mixing=lambda: mixing(params, state) if leaves else Mixing.NONE
        )
        if not leaves:
            always = places is None or places.always(needs)
            normals = {"vector": params if always else stand_in(), "scales": stand_in()}
            return OptimizerStepState(state, {**normals, "settled": jnp.asarray(True)})
        regions = places and places.regions(jax.tree.map(as_inexact, params))
        wanted = map(needs, regions) if regions else [True] * len(leaves)
        vectors = [wide_zeros(x) if w else Absent() for x, w in zip(leaves, wanted, strict=True)]
        scales = [
            Scales(*(jnp.zeros((), real_dtype(vector)) for _ in Scales._fields))
            for vector in jax.tree.leaves(vectors)
        ]
        normals = {"vector": with_leaves(params, vectors), "scales": scales}
        return OptimizerStepState(state, {**normals, "settled": jnp.asarray(True)})

    def update(
        updates: Any, state: OptimizerStepState, params: PyTree = None, **extra: Any
    ) -> tuple[Step, OptimizerStepState]:
        step = expect_step(updates, "dual_step", primal=False)
        if step.normals is not None:
            raise ValueError("Two dual steps have an optimizer. Give one of them an optax.chain.")
        points = jax.tree.leaves(step.params)
        if not points:
            return step.then(_move), state
        geometries = geometries_of(step.geometry, step.params)
        its_mixing = functools.partial(mixing, step.params, state.optimizer)
        vectors = slots_of(state.normals["vector"])
        if places is None:
            vectors, duals = _read_off(state.normals, geometries, points)

        def split(gradients: PyTree) -> tuple[PyTree, list[Array | None]]:
            """What the optimizer is given, and each leaf's part for a plain step."""
            rows = zip(geometries, points, jax.tree.leaves(gradients), vectors, strict=True)
            parts = [
                (gradient, None)
                if isinstance(vector, Absent)
                else normal_map.split_residual(
                    h, x, gradient, vector, normal_map.is_damped(h, its_mixing)
                )
                for h, x, gradient, vector in rows
            ]
            return with_leaves(gradients, [p[0] for p in parts]), [p[1] for p in parts]

        gradients = jax.tree.map(as_inexact, step.gradients)
        given, plains = split(gradients)
        if grad_fn := extra.get("grad_fn"):  # by which an optimizer such as SAM takes gradients
            extra["grad_fn"] = lambda *args, **named: split(grad_fn(*args, **named))[0]
        if _holds(state.optimizer, optax.ApplyIfFiniteState):  # which takes inf for an overflow
            masks = jax.tree.map(jnp.zeros_like, gradients)
        else:
            masks, given = gradients, jax.tree.map(_unmasked, given)
        shifts, inner = optimizer.update(given, state.optimizer, step.params, **extra)
        step = step.then(_move, shifts, masks)

        scales = iter(state.normals["scales"])
        leaves = [
            None
            if isinstance(vector, Absent)
            else Normal(vector, plain, normal_map.observe(next(scales), shift, fed))
            for vector, plain, shift, fed in zip(
                vectors, plains, *map(jax.tree.leaves, (shifts, given)), strict=True
            )
        ]
        normals = dict(state.normals)
        if places is None:
            moved = map(_add, duals, *map(jax.tree.leaves, (shifts, masks)))
            normals = _unsettled(normals, list(moved), leaves)
        step = step.replace(normals=Normals(leaves, Reply(normals, its_mixing)))
        return step, OptimizerStepState(inner, normals)

    return optax.GradientTransformationExtraArgs(init, update)


def _holds(state: optax.OptState, kinds: Any) -> bool:
    nodes = jax.tree.leaves(state, lambda node: isinstance(node, kinds))
    return any(isinstance(node, kinds) for node in nodes)


def _read_off(
    normals: dict[str, Any], geometries: list[Geometry], points: list[Array]
) -> tuple[list[Array], list[Array]]:
    """ν and θ for each leaf in a bare chain, where θ shows only through the parameters."""
    stored = jax.tree.leaves(normals["vector"])

    def from_z() -> tuple[list[Array], list[Array]]:
        duals = list(map(nearest_dual, geometries, points, stored))
        return list(map(normal_map.next_normal, stored, duals, normals["scales"])), duals

    return meshes.cond(
        normals["settled"], lambda: (stored, list(map(dual_of, geometries, points))), from_z
    )


def _unsettled(normals: dict[str, Any], duals: list[Array], leaves: list[Any]) -> dict[str, Any]:
    """What a bare chain stores in case no reply comes. `duals` have the update added."""
    aims = [normal_map.aim(theta, leaf, 0.0) for theta, leaf in zip(duals, leaves, strict=True)]
    zs, scales = zip(*aims, strict=True)
    vector = with_leaves(normals["vector"], zs)
    return {"vector": vector, "scales": list(scales), "settled": jnp.asarray(False)}
