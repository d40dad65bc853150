"""Mirror descent that sets its own rate from the gradients, as AdaGrad does."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, inner, like, real_dtype, tree_like, wide_copy, widen
from jaxmirror._core.checks import required
from jaxmirror._jax.compilation import jit
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.numerics.implicit import with_tangent
from jaxmirror.numerics.vectors import finite_part
from jaxmirror.optimizers.method import method
from jaxmirror.projection.region import Region, regions_of
from jaxmirror.sets.base import ConvexSet
from jaxmirror.sets.simplex import Simplex
from jaxmirror.stages.dual_step import take_step
from jaxmirror.stages.offsets import above_least
from jaxmirror.stages.places import Places
from jaxmirror.stages.pull import pull, share_of_fall
from jaxmirror.stages.step import Step

_PUSHES = (1e1, 1e3, 1e6, 1e12)  # several, since an iterative projection may fail on a hard one


class AdaptiveState(NamedTuple):
    """√Σ‖g‖², the radius that was measured at the start, and the first parameters."""

    length: Array
    reach: Array
    anchor: PyTree


def adaptive_mirror_descent(
    geometry: PyTree, constraint: PyTree = None, *, radius: Any = None, penalty: PyTree = None
) -> optax.GradientTransformationExtraArgs:
    """Stabilised mirror descent at the rate η = radius / √Σ‖g‖², which needs no tuning.

    Scaling the losses changes nothing, and the regret is of the order of √Σ‖g‖². The norm is
    Euclidean, but on a simplex or a spectraplex it ignores a constant, and in geometries other
    than `Euclidean` it is then half the range of the gradient's entries or eigenvalues.

    Args:
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        radius: About √D(x*, x₁), the distance to go. `None` measures it from the start to far
            points of the set, and counts 1 for an array whose region is unbounded.
        penalty: A penalty, or a pytree prefix of them.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.adaptive_mirror_descent(jm.Euclidean(), jm.Box(-100, 100))
        >>> run = jm.run_online(opt, jnp.dot, [0], [[1e-9], [1e-9]])
        >>> print(jnp.array_str(run.params, precision=3))
        [-100.]
    """
    if radius is not None:
        radius = required(radius, lambda r: (r > 0) & (r < jnp.inf), "Pass a finite radius > 0.")

    def init(params: PyTree) -> AdaptiveState:
        anchor, length = wide_copy(params), jnp.zeros((), real_dtype(params))
        regions, squares = regions_of(geometry, constraint, params), jnp.zeros_like(length)
        for region, x in zip(regions, jax.tree.leaves(anchor), strict=True):
            region.check_point(x)
            squares += _farthest(region, x) if radius is None else 0
        return AdaptiveState(length, jnp.sqrt(squares), anchor)

    def update(
        step: Step, state: AdaptiveState, params: PyTree = None, **extra: Any
    ) -> tuple[Step, AdaptiveState]:
        regions = regions_of(geometry, constraint, step.params)
        norms = map(_norm, regions, jax.tree.leaves(step.gradients))
        length = like(functools.reduce(jnp.hypot, norms, state.length), state.length)
        reach = state.reach if radius is None else like(radius, length)
        rate = jnp.where(length == 0, 0, reach / jnp.where(length == 0, 1, length))
        share = jnp.where(state.length == 0, 0, share_of_fall(length, state.length))
        return take_step(pull(step, state.anchor, share), rate), state._replace(length=length)

    step = optax.GradientTransformationExtraArgs(init, update)
    return method(Places(geometry, constraint, penalty), step)


@jit
def _norm(region: Region, gradient: Array) -> Array:
    gradient, within = widen(gradient), region.constraint
    spectrum = within.spectrum()
    if isinstance(spectrum, Simplex):
        gradient, within = jnp.linalg.eigvalsh(gradient), spectrum
    if isinstance(within, Simplex):
        gradient = above_least(gradient, within.axis)
    gradient = jnp.where(jnp.isinf(gradient), 0, gradient)
    if isinstance(within, Simplex) and isinstance(region.geometry, Euclidean):
        gradient -= jnp.mean(gradient, within.axis, keepdims=True)
    elif isinstance(within, Simplex):
        total = like(within.totals(gradient.shape), gradient)
        gradient = jnp.max(gradient, within.axis, keepdims=True) * jnp.sqrt(total) / 2
    # In units of the largest entry, the squares neither overflow nor vanish.
    unit = lax.stop_gradient(jnp.max(jnp.abs(gradient), initial=0))
    scaled = gradient / jnp.where(unit == 0, 1, unit)
    return unit * jnp.sqrt(jnp.where(unit == 0, 1, inner(scaled, scaled)))


@jit
def _farthest(region: Region, x: Array) -> Array:
    """The largest divergence from `x` that hard pushes along one arbitrary line reach."""
    region, line = tree_like(region, x), jax.random.normal(jax.random.key(0), x.shape, x.dtype)
    fixed, start = lax.stop_gradient((region, x))
    h, theta = fixed.geometry, fixed.geometry.mirror(start)
    unit = 1 + jnp.max(jnp.where(jnp.isinf(theta), 0, jnp.abs(theta)), initial=0)
    pushes = unit * like(np.outer([1, -1], _PUSHES).ravel(), x)

    def pushed(constraint: ConvexSet, push: Array) -> Array:
        return Region(h, constraint).project(theta + push.astype(x.dtype) * line).x

    reached = lax.map(lambda push: h.divergence(pushed(fixed.constraint, push), start), pushes)
    reached = jnp.where(jnp.isfinite(reached), reached, 0)
    # The far point moves only with the set. Where it is on the domain's edge, it stays there.
    far = pushed(region.constraint, pushes[jnp.argmax(reached)])
    slope = finite_part(h.mirror(lax.stop_gradient(far)) - theta)
    moving = region.geometry.divergence(lax.stop_gradient(far), x) + inner(slope, far)
    farthest = with_tangent(jnp.max(reached), moving)
    width = fixed.constraint.support(line, h) + fixed.constraint.support(-line, h)
    return jnp.where(jnp.isfinite(width) & (farthest > 0), farthest, 1)
