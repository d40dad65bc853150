"""The default method: mirror steps that choose their own length and, if need be, geometry.

It starts with spectral steps, and mixes in Newton's if the problem outlasts those. A geometry in
which the gap falls slowly takes turns with the Euclidean one. A problem that stalls has kinks, and
gets short steps and averaged models.
"""

from itertools import zip_longest
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree, like, real_dtype
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane, choose
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.numerics.reductions import sums
from jaxmirror.projection.region import Region
from jaxmirror.solve.loop import Trip, Verdict
from jaxmirror.solve.methods.adaptive import shape, step_size
from jaxmirror.solve.methods.adaptive.face import Face
from jaxmirror.solve.methods.adaptive.second_order import Setting, is_due, propose
from jaxmirror.solve.methods.adaptive.shape import Shape
from jaxmirror.solve.methods.adaptive.step_size import Secant, StepSize
from jaxmirror.solve.methods.averaging import Model, include, no_model
from jaxmirror.solve.methods.interior import either_step, start_or
from jaxmirror.solve.methods.turns import (
    Turn,
    first_turn,
    in_geometry,
    is_given,
    review,
    steep_geometry,
)
from jaxmirror.solve.problem import Leaves, Point, Problem, coarsest_epsilon, magnitude

_FIRST_RIDGE = 1e-2
_ENTROPIC_PAD = 1e-6
_RENEWAL = 1e-10


class _Tuning(NamedTuple):
    rule: StepSize
    unit: Array  # scales the objective, so that its first gradient is of size one
    settled: Array  # a gap so far below the first that the unit must be renewed
    shape: Shape
    ridge: Array  # added to the Hessian, as a share of the inverse step size
    escapes: Array  # from the objective's domain; after two, the bounds are kept clear of
    turn: Turn
    averaging: Array
    streak: Array  # whether the last step was Newton's, and was accepted


class _Iterate(NamedTuple):
    x: Leaves
    value: Array
    gradient: Leaves  # reduced on faces
    warm: PyTree
    model: Model


class _State(NamedTuple):
    at: _Iterate
    tuning: _Tuning


class _Notes(NamedTuple):
    dual_steps: Leaves
    warm: PyTree
    metrics: list[Any]
    newton: Array  # whether the step is Newton's
    convex: Array  # whether Newton's model, if one was tried, was convex


class Adaptive(eqx.Module):
    """The default `Method` of `minimize`."""

    steep: list[Geometry | None]  # that each leaf takes turns in
    patience = 80
    averages_when_stuck = True

    @staticmethod
    def of(problem: Problem, x0: Leaves) -> "Adaptive":
        """The method for `problem`. On a face, the learned metric already ranges to entropy."""
        steep = list(map(steep_geometry, problem.regions))
        covered = (
            f and type(h) is Entropy for f, h in zip(_faces(problem, x0), steep, strict=True)
        )
        return Adaptive([None if done else h for done, h in zip(covered, steep, strict=True)])

    def start(self, problem: Problem, x0: Leaves) -> _State:
        one = jnp.ones((), real_dtype(x0))
        leaves = list(zip(problem.regions, self.steep, x0, strict=True))
        entropic = any(type(region.geometry) is Entropy for region in problem.regions)
        tuning = _Tuning(
            rule=step_size.restart(one),
            unit=one,
            shape=shape.first_shape(one, entropic),
            ridge=one * _FIRST_RIDGE,
            escapes=jnp.int32(0),
            turn=first_turn(any(h and is_given(r) for r, h, _ in leaves), one),
            settled=0 * one,
            averaging=jnp.asarray(False),
            streak=jnp.asarray(False),
        )
        warm = [((in_geometry(r, h) or r).cold(x), r.flat().cold(x)) for r, h, x in leaves]
        at = _Iterate(x0, one, list(map(jnp.zeros_like, x0)), warm, no_model(x0))
        return _State(at, tuning)

    def propose(self, problem: Problem, state: _State, trip: Trip) -> tuple[Leaves, _Notes]:
        at, tuning = state
        x, faces = start_or(problem, at.x, trip), _faces(problem, at.x)
        metrics = [f and f.metric(leaf, tuning.shape) for f, leaf in zip(faces, x, strict=True)]
        rate = jnp.where(trip.started, tuning.rule.rate * tuning.unit, 0)
        direction = [like(rate, g) * g for g in at.gradient]
        newton, convex, stepping = jnp.asarray(False), jnp.asarray(True), metrics
        if not any(map(jnp.iscomplexobj, x)):
            wanted = (
                is_due(trip, all(faces), tuning.streak) & trip.live & ~tuning.turn.own & ~trip.stuck
            )
            entropic = (tuning.escapes > 1) & (tuning.shape.pad < _ENTROPIC_PAD) & all(faces)
            spectral = direction, newton, convex
            setting = Setting(tuning.unit, tuning.rule.rate, tuning.ridge, tuning.shape, entropic)
            direction, newton, convex = meshes.cond(
                any_lane(wanted),
                lambda: (
                    propose(problem, x, at.gradient, spectral[0], setting, trip, wanted) or spectral
                ),
                lambda: spectral,
            )
            stepping = [metric and metric.straightened(newton & ~entropic) for metric in metrics]
            rate = jnp.where(newton, 0, rate)  # Newton's step has taken in the penalty
        steps = [
            _step(region, steep, leaf, d, rate, metric, tuning, warm)
            for region, steep, leaf, d, metric, warm in zip(
                problem.regions, self.steep, x, direction, stepping, at.warm, strict=True
            )
        ]
        moved, dual_steps, warm = map(list, zip(*steps, strict=True))
        return moved, _Notes(dual_steps, warm, metrics, newton, convex)

    def learn(
        self, problem: Problem, state: _State, notes: _Notes, point: Point, trip: Trip
    ) -> tuple[_State, Verdict]:
        at, tuning = state.at, state.tuning
        gradient = [
            Face(region).reduced(x, g, metric) if metric else g
            for region, x, g, metric in zip(
                problem.regions, point.x, point.gradient, notes.metrics, strict=True
            )
        ]
        changes = [
            like(tuning.unit, new) * (new - old)
            for new, old in zip(gradient, at.gradient, strict=True)
        ]
        model = meshes.cond(
            any_lane(trip.stuck),
            lambda: include(problem, at.model, at.x, point, fresh=~(trip.stuck & trip.live)),
            lambda: no_model(point.x)._replace(slope=point.gradient),
        )
        linear_gap = problem.gap(point.x, model.slope)
        gap, averaged = linear_gap + model.error, model.size > 1

        secant, evidence = _measure(state, notes, point, changes)
        finite = jnp.isfinite(point.value) & jnp.isfinite(gap) & jnp.isfinite(secant.bend)
        change = step_size.trusted_change(tuning.unit * (point.value - at.value), secant)
        untested = ~trip.started | trip.stuck
        accepted = finite & (untested | step_size.acceptable(tuning.rule, change, secant))
        new = _retuned(tuning, notes, secant, evidence, change, accepted, coarsest_epsilon(at.x))
        escaped, escapes = meshes.cond(
            any_lane(trip.live & ~finite),
            lambda: _escaped(problem, tuning, point),
            lambda: (tuning.shape, tuning.escapes),
        )
        new = choose(finite, new, new._replace(shape=escaped, escapes=escapes))

        restart = ~trip.started | (trip.stuck & ~tuning.averaging)
        restart |= accepted & ~trip.stuck & (gap < tuning.settled)
        if any(self.steep):
            cliff = ~finite & ~jnp.isinf(point.value) & (new.escapes > 1)
            new = new._replace(
                turn=choose(trip.stuck, tuning.turn, review(tuning.turn, trip, cliff))
            )
            restart |= new.turn.own != tuning.turn.own
        # Averaging halves its step, and starts afresh, once the step's length is what limits it.
        halve = ~finite | (linear_gap <= model.error)
        steady = tuning.rule._replace(rate=tuning.rule.rate * jnp.where(halve, 0.5, 1))
        model = model._replace(size=jnp.where(trip.stuck & ~halve, model.size, 0))
        rate, unit = meshes.cond(
            any_lane(restart),
            lambda: (magnitude(point.x), 1 / magnitude(gradient)),
            lambda: (tuning.unit, tuning.unit),
        )
        new = new._replace(
            rule=choose(restart, step_size.restart(rate), choose(trip.stuck, steady, new.rule)),
            unit=jnp.where(restart & finite, unit, tuning.unit),
            shape=choose(untested & finite, tuning.shape, new.shape),
            turn=new.turn._replace(gap=jnp.where(trip.started, new.turn.gap, gap)),
            settled=jnp.where(restart & finite, gap * _RENEWAL, tuning.settled),
            averaging=trip.stuck,
            streak=notes.newton & accepted,
        )

        accepted &= trip.live
        at = choose(accepted, _Iterate(point.x, point.value, gradient, notes.warm, model), at)
        return _State(at, choose(trip.live, new, tuning)), Verdict(gap, accepted, averaged)


def _retuned(
    tuning: _Tuning,
    notes: _Notes,
    secant: Secant,
    evidence: list[Array],
    change: Array,
    accepted: Array,
    eps: float,
) -> _Tuning:
    """What a step teaches: a spectral one, its length and metric; Newton's, its ridge."""
    rule = tuning.rule
    spectral = choose(
        accepted,
        step_size.after_acceptance(rule, change, secant),
        step_size.after_rejection(rule, change, secant),
    )
    newton = choose(accepted, step_size.after_any_step(rule, change), rule)
    refitted = shape.refit(tuning.shape, evidence, eps) if evidence else tuning.shape
    trust = jnp.where(notes.convex, jnp.where(notes.newton, jnp.where(accepted, 0.1, 30), 1), 30)
    return tuning._replace(
        rule=choose(notes.newton, newton, spectral),
        shape=choose(accepted & ~notes.newton, refitted, tuning.shape),
        ridge=jnp.clip(tuning.ridge * trust, eps, 1 / _FIRST_RIDGE),
    )


def _escaped(problem: Problem, tuning: _Tuning, point: Point) -> tuple[Shape, Array]:
    """The shape and the count of escapes, after one. An entropy's counts twice."""
    on, off = jnp.asarray(False), jnp.asarray(False)
    for face, x, g in zip(_faces(problem, point.x), point.x, point.gradient, strict=True):
        if face:
            here = face.steep_at_bounds(x, g)
            on, off = on | here[0], off | here[1]
    entropy = on & ~off & ~jnp.isinf(point.value)
    escaped = shape.after_escape(tuning.shape, point.value, entropy, coarsest_epsilon(point.x))
    return escaped, tuning.escapes + jnp.where(entropy | jnp.isfinite(point.value), 2, 1)


def _faces(problem: Problem, x: Leaves) -> list[Any]:
    return list(map(Face.of, problem.regions, x))


def _step(
    region: Region,
    steep: Geometry | None,
    x: Array,
    direction: Array,
    rate: Array,
    metric: Any,
    tuning: _Tuning,
    warm: Any,
) -> tuple[Array, Array, Any]:
    own = in_geometry(region, steep)
    on_face = metric and (lambda: Face(region).step(metric, direction, tuning.escapes > 1))
    return either_step(region, own, tuning.turn.own, x, direction, rate, warm, on_face)


def _measure(
    state: _State, notes: _Notes, point: Point, changes: Leaves
) -> tuple[Secant, list[Array]]:
    """The step's inner products, and the evidence on the metric's shape, in one pass a leaf."""
    at, tuning = state.at, state.tuning
    rate = tuning.rule.rate
    totals = []
    for old, new, g, dual, y, metric in zip(
        at.x, point.x, at.gradient, notes.dual_steps, changes, notes.metrics, strict=True
    ):
        s = new - old
        length, bend = jnp.real(jnp.conj(s) * dual), jnp.real(jnp.conj(s) * y)
        # Off faces, the gradient's part normal to the set would drown ⟨gradient, s⟩ in rounding.
        linear = tuning.unit * g * s if metric else jnp.where(notes.newton, 0, -length / rate)
        terms = [linear, bend, length, jnp.abs(s) ** 2, jnp.abs(old) ** 2]
        terms += shape.evidence(metric.geometry, length, s, y) if metric else []
        totals.append([like(total.reshape(()), rate) for total in sums(terms, rough=True)])
    linear, bend, length, moved, size, *evidence = (
        sum(parts[1:], parts[0]) for parts in zip_longest(*totals, fillvalue=jnp.zeros_like(rate))
    )
    eps = coarsest_epsilon(point.x)
    change = jnp.abs(point.value - at.value)
    faint = change <= 256 * eps * jnp.abs(point.value)
    # A short step into a barrier changes the value by far more than rounding could.
    slight = change <= eps**0.5 * jnp.maximum(jnp.abs(at.value), jnp.sqrt(size) / tuning.unit)
    short = faint | (moved <= jnp.where(slight, eps**0.5, eps) * size)
    short &= all(notes.metrics) | ~notes.newton
    return Secant(linear, bend, length, short), evidence
