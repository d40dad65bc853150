"""What flows between the stages.

Members of a chain share no state, and only `project` knows the last projected dual point. So
the stages before it record their moves, and `project` replays them from its memory.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxmirror._core.arrays import PyTree, widen
from jaxmirror._core.checks import enforce, namespace, on_host
from jaxmirror._core.trees import per_leaf, with_leaves
from jaxmirror.geometry.base import Geometry
from jaxmirror.sets.base import Projected

ORDER = (
    "The order that works is optax.chain(mirror(h), dual_step(rate), inverse_mirror(h), "
    "project(h, K)). Other optax transformations go before mirror, or inside dual_step."
)

_SEAL = np.int8(3)  # an optax transformation that maps over a Step spoils this leaf


class Space(NamedTuple):
    """What a move may know of its leaf.

    Attributes:
        project: The projection from a dual point. Given `rate=`, it applies the penalty too.
        rate: What the step weights the penalty by, or `None` if there is no penalty.
    """

    geometry: Geometry
    project: Callable[..., Projected]
    rate: Any = None


class _Unfinished(type):
    def __repr__(cls) -> str:
        # JAX quotes a step or its class when `apply_updates` maps it beside a pytree.
        return f"<Step: the chain has not reached project. {ORDER}>"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step(metaclass=_Unfinished):
    """A mirror step under way: what `mirror`, `dual_step` and `inverse_mirror` return.

    Attributes:
        gradients: What `mirror` was given.
        params: The point that the step starts from.
        geometry: The chain's geometry.
        rate: The step size that a penalty is weighted by, or `None` if there is none.
        count: The number of earlier steps, if the rate is a number or a schedule.
        memory: The remembered dual point, in a named method; `None` in a bare chain.
        normals: The state of the normal map, if an optimizer has taken the dual step.
        primal: Whether `inverse_mirror` has run.
        penalty_paid: Whether a move applies the penalty, so that `project` must not.
    """

    gradients: PyTree
    params: PyTree
    geometry: PyTree
    rate: Any = None
    count: Any = None
    moves: tuple[list[Partial], ...] = ()
    primal_moves: tuple[list[Partial], ...] = ()
    memory: Any = None
    normals: Any = None
    seal: Any = _SEAL
    primal: bool = dataclasses.field(default=False, metadata={"static": True})
    penalty_paid: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def theta(self) -> PyTree:
        """The textbook dual point so far: ∇h(params) after `mirror`, θ' after `dual_step`."""
        return with_leaves(self.params, [point.dual for point in self._textbook()])

    @property
    def x(self) -> PyTree:
        """The textbook primal point so far, (∇h)⁻¹(θ'). It may overflow, or not exist."""
        return with_leaves(self.params, [point.x for point in self._textbook()])

    def then(self, move: Callable[..., Array], *trees: PyTree, **shared: Any) -> "Step":
        """This step, followed by `theta = move(theta, space, *leaves, **shared)` on each leaf.

        `trees` are shaped as the parameters, and `shared` arrays go to every leaf.
        """
        leaves = zip(jax.tree.leaves(self.params), *map(jax.tree.leaves, trees), strict=True)
        moves = [Partial(_call, Partial(move), own, shared) for _, *own in leaves]
        if self.primal:
            return self.replace(primal_moves=(*self.primal_moves, moves))
        return self.replace(moves=(*self.moves, moves))

    def replace(self, **changes: Any) -> "Step":
        """A copy with some attributes changed."""
        return dataclasses.replace(self, **changes)

    def replay(self, index: int, theta: Array, space: Space, *, primal: bool) -> Array:
        """Make on one leaf's dual point the moves from before `inverse_mirror`, or from after."""
        for moves in self.primal_moves if primal else self.moves:
            theta = moves[index](theta, space).astype(theta.dtype)
        return theta

    def _textbook(self) -> list[Projected]:
        def follow(index: int, h: Geometry, x: Array) -> Projected:
            space = Space(h, lambda theta, rate=None: Projected(h.inverse_mirror(theta), theta))
            theta = self.replay(index, h.mirror(widen(x)), space, primal=False)
            return space.project(self.replay(index, theta, space, primal=True))

        pairs = zip(self.geometries(), jax.tree.leaves(self.params), strict=True)
        return [follow(index, *pair) for index, pair in enumerate(pairs)]

    def geometries(self) -> list[Geometry]:
        """The geometry of each leaf."""
        return per_leaf(self.geometry, self.params, Geometry)

    def in_geometry(self, geometry: PyTree) -> "Step":
        """This step, checked to be in `geometry`. Traced numbers that differ spoil the seal."""
        if geometry is self.geometry:
            return self
        message = "The stages of one chain were given different geometries. Pass all the same."
        own, given = self.geometries(), per_leaf(geometry, self.params, Geometry)
        enforce([(len({jax.tree.structure(own), jax.tree.structure(given)}) == 1, message)])
        seal = self.seal
        for a, b in zip(*map(jax.tree.leaves, on_host((own, given))), strict=True):
            # Crossing a jit boundary may have rounded one of the two to float32.
            same = np.shape(a) == np.shape(b) and namespace(a, b).allclose(a, b, 2e-7, 0)
            enforce([(same, message)])
            seal = seal * same
        return self.replace(seal=seal)

    def is_intact(self) -> Any:
        """Whether nothing but stages has touched the step."""
        return self.seal == _SEAL

    def __radd__(self, other: Any) -> NoReturn:
        raise ValueError(f"The chain does not end in project. {ORDER}")

    def __repr__(self) -> str:
        return repr(type(self))


def _call(move: Partial, own: list[Array], shared: Any, theta: Array, space: Space) -> Array:
    return move(theta, space, *own, **shared)


def expect_step(updates: Any, stage: str, *, primal: bool) -> Step:
    """`updates`, if it is a step that `stage` can take; otherwise a `ValueError`."""
    if not isinstance(updates, Step) or updates.primal != primal:
        place = "inverse_mirror" if primal else "mirror and before inverse_mirror"
        raise ValueError(f"{stage} must come after {place}. {ORDER}")
    untouched = getattr(updates.seal, "dtype", None) == _SEAL.dtype and updates.is_intact()
    enforce([(untouched, f"An ordinary optax transformation stands before {stage}. {ORDER}")])
    return updates
