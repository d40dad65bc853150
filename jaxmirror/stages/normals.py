"""The part of the normal map that `project` carries out, since only it knows the set."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._jax.compilation import jit
from jaxmirror._jax.mixing import Mixing
from jaxmirror.projection.region import Region
from jaxmirror.stages import normal_map
from jaxmirror.stages.normal_map import Normal
from jaxmirror.stages.slots import Absent, with_slots


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Reply:
    """How `project` settles the state that the dual step has just made.

    Members of a chain share no state, and only `project` learns ν⁺ exactly. So while a chain is
    traced, it puts ν⁺ in that new state. A reply is empty once it has crossed a transformation,
    as when each stage has its own `jit`, and the next dual step then reads θ⁺ off the parameters.
    """

    normals: dict[str, Any] | None = None
    mixing: Callable[[], Mixing] = lambda: Mixing.PRODUCT

    def tree_flatten(self) -> tuple[tuple[()], None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, static: None, leaves: tuple[()]) -> "Reply":
        return cls()


class Normals(NamedTuple):
    """What an optimizer's dual step leaves for `project`: a `Normal` or `None` for each leaf."""

    leaves: list[Normal | None]
    reply: Reply

    def aim(self, index: int, region: Region, x: Array, theta: Array) -> tuple[Array, Any]:
        """The point z to project, and the leaf's scales, or `None` if it needs no ν."""
        normal = self.leaves[index]
        if normal is None:
            return theta, None
        if self.reply.normals is None:  # the dual step has already stored its own z
            return normal_map.aim(theta, normal, 0.0)
        if not normal_map.needs_normal(region, self.reply.mixing):
            return theta, None
        return normal_map.aim(theta, normal, _steepness(region, x.astype(theta.dtype)))

    def settle(self, aims: list[tuple[Array, Any]], duals: list[Array]) -> None:
        """Give the dual step ν⁺, from what `aim` returned and the projections' dual points."""
        normals = self.reply.normals
        if normals is None or not any(self.leaves):
            return
        vectors: list[Any] = []
        every = []
        for normal, (z, scales), theta in zip(self.leaves, aims, duals, strict=True):
            if normal is None:
                vectors.append(Absent())
            elif scales is None:
                vectors.append(jnp.zeros_like(normal.vector))
                every.append(jax.tree.map(jnp.zeros_like, normal.scales))
            else:
                vectors.append(normal_map.next_normal(z, theta, scales))
                every.append(scales)
        vector = with_slots(normals["vector"], vectors)
        normals.update(vector=vector, scales=every, settled=jnp.asarray(True))


@jit
def _steepness(region: Region, x: Array) -> Any:
    return 0.0 if region.penalty is None else region.penalty.steepness(x, region.geometry)
