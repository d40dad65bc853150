"""When the default method tries Newton's step, and how it sets one up.

On simplices and boxes the step keeps to the face, and is the usual one. Any other set is ignored
until the projection, so there the step is a rescue for a problem that is flat in some direction
and stiff in another, and works where the set does not bind.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import like
from jaxmirror.geometry.euclidean import Euclidean
from jaxmirror.geometry.spectral import Spectral
from jaxmirror.projection.region import Region
from jaxmirror.sets.box import WHOLE_DOMAIN
from jaxmirror.solve.loop import Trip
from jaxmirror.solve.methods.adaptive.face import Face
from jaxmirror.solve.methods.adaptive.newton import equilibrated, newton_step
from jaxmirror.solve.methods.adaptive.shape import Shape
from jaxmirror.solve.methods.turns import steep_geometry
from jaxmirror.solve.problem import Leaves, Problem

_SPECTRAL_TRIPS = 7
_CYCLE = 5  # after those, one trip in so many is spectral, which keeps the metric up to date
_RESCUE_EVERY = 32
# A problem that outlasts these, or idles for those, may have variables in unlike units.
_PLAIN_TRIPS, _IDLE_TRIPS = 32, 3
_FAINTEST = 1e-5  # entries of less weight have no say in Newton's step, nor it in theirs


class Setting(NamedTuple):
    """The objective's unit, the spectral rate and the ridge in it, and the metric's shape."""

    unit: Array
    rate: Array
    ridge: Array
    shape: Shape
    entropic: Array  # whether the step is taken in the dual space, and not straight


def is_due(trip: Trip, on_faces: bool, streak: Array) -> Array:
    """Whether this trip should try Newton's step."""
    if on_faces:
        return (trip.number >= _SPECTRAL_TRIPS) & (
            (trip.number + 1 - _SPECTRAL_TRIPS) % _CYCLE != 0
        )
    idling = (trip.idle >= 2 * _IDLE_TRIPS) & (trip.idle < 4 * _IDLE_TRIPS)
    # A run of good steps goes on, but leaves a spectral step now and then.
    streak &= (trip.idle <= _IDLE_TRIPS) & (trip.number % _RESCUE_EVERY != _RESCUE_EVERY // 2)
    return trip.started & (idling | streak | ((trip.number + 2) % _RESCUE_EVERY < 2))


def _second_order(problem: Problem, x: Leaves) -> tuple[Leaves, Callable[[Leaves], Leaves]] | None:
    """The gradient with penalties, and the Hessian's product, if JAX has a second derivative."""

    def gradient(x: Leaves) -> Leaves:
        slopes = zip(problem.evaluate(x).gradient, jax.grad(problem.penalty)(x), strict=True)
        return [a + b for a, b in slopes]

    try:
        # Reverse mode twice, since a `custom_vjp` in the objective has no forward mode.
        total, pull = jax.vjp(gradient, x)
        jax.eval_shape(pull, x)
    except (NotImplementedError, TypeError, ValueError):
        return None
    return total, lambda v: pull(v)[0]


def propose(
    problem: Problem,
    x: Leaves,
    reduced: Leaves,
    spectral: Leaves,
    setting: Setting,
    trip: Trip,
    wanted: Array,
) -> tuple[Leaves, Array, Array] | None:
    """The direction to step against, whether it is Newton's, and whether the model was convex."""
    found = _second_order(problem, x)
    if found is None:
        return None
    (total, product), (unit, rate, ridge, shape, entropic) = found, setting

    def symmetric(v: Leaves) -> Leaves:
        # Off the symmetric matrices, an objective for them need not be convex.
        spectral = (isinstance(steep_geometry(region), Spectral) for region in problem.regions)
        return [(a + a.mT) / 2 if flag else a for a, flag in zip(v, spectral, strict=True)]

    def hessian(v: Leaves) -> Leaves:
        return [like(unit, leaf) * leaf for leaf in symmetric(product(symmetric(v)))]

    own = list(map(Face.of, problem.regions, x))
    faces = [face or Face(Region(Euclidean(), WHOLE_DOMAIN)) for face in own]
    metrics = [face.metric(leaf, shape) for face, leaf in zip(faces, x, strict=True)]
    for k, region in enumerate(problem.regions):
        if region.penalty is not None:  # it may have a kink at zero
            metrics[k] = metrics[k]._replace(on_bound=x[k] == 0)
    gradient = [
        like(unit, a) * (a if f else b) for f, a, b in zip(own, reduced, total, strict=True)
    ]
    weights = [metric.geometry.weight() for metric in metrics]
    slow = (trip.number >= _PLAIN_TRIPS) | (trip.idle >= _IDLE_TRIPS) | (not all(own))
    diagonal = equilibrated(hessian, weights, rate, wanted & slow)
    diagonal, gradient = symmetric(diagonal), symmetric(gradient)
    step, convex = newton_step(
        hessian, faces, metrics, diagonal, gradient, ridge / rate, wanted, ~entropic
    )
    direction = []
    for metric, weight, p, plain in zip(metrics, weights, step, spectral, strict=True):
        dual = jnp.where((weight > _FAINTEST) & ~metric.on_bound, -p / weight, plain)
        direction.append(jnp.where(wanted & convex, jnp.where(entropic, dual, -p), plain))
    return direction, wanted & convex, convex
