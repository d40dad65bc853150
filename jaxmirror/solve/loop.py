"""The loop that every solver shares: it keeps the best point, and decides when to stop.

Each trip evaluates the objective once, at one place in the program, which keeps compilation
short. A rejected step is just a trip, and so is a probe of the gap's rounding level.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, real_dtype
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane, choose, counted_loop, worst_lane
from jaxmirror._jax.progress import report
from jaxmirror.solve import rounding
from jaxmirror.solve.problem import Leaves, Point, Problem, all_finite, coarsest_epsilon
from jaxmirror.solve.solution import History, Status

_RUNNING = -1
START_TRIES = 4
_PATIENCE_AT_ROUNDING = 12
_CREEP = 1e-2


class Trip(NamedTuple):
    """What the loop tells a method.

    Attributes:
        number: The trips so far. It is the same in every lane of a batch.
        live: Whether the point evaluated is the method's. If not, its state must not move on.
        started: Whether a finite point has been found.
        stuck: Whether the loop has run out of patience once, with the gap far above rounding.
        gap: The best gap so far.
        idle: The trips since there was progress.
    """

    number: Array
    live: Array
    started: Array
    stuck: Array
    gap: Array
    idle: Array


class Verdict(NamedTuple):
    """A point's gap, whether the point may be the answer, and whether the gap is an average's."""

    gap: Array
    eligible: Any = True
    averaged: Any = False


class Method(Protocol):
    """A way to choose points."""

    @property
    def patience(self) -> int:
        """The trips without progress that are always allowed."""

    @property
    def averages_when_stuck(self) -> bool:
        """Whether the method has something else to try when it runs out of patience."""

    def start(self, problem: Problem, x0: Leaves) -> PyTree:
        """The first state."""

    def propose(self, problem: Problem, state: Any, trip: Trip) -> tuple[Leaves, PyTree]:
        """The next point, and notes for `learn`. Until `started`, it is a projected start."""

    def learn(
        self, problem: Problem, state: Any, notes: Any, point: Point, trip: Trip
    ) -> tuple[PyTree, Verdict]:
        """The next state, and what to make of `point`."""


class Outcome(NamedTuple):
    """What the loop found. `smooth` is false if the certificate may rest on averaging."""

    x: Leaves
    value: Array
    gap: Array
    steps: Array
    status: Array
    smooth: Array
    history: History | None


class _Watch(NamedTuple):
    value: Array  # of the best point
    gap: Array
    first_gap: Array
    lowest: Array  # value of any point
    level: Array  # of rounding in the gap, as last measured
    steps: Array  # trips, less the start and the probes
    progressed: Array  # the trip at which the gap or the value last fell
    probing: Array
    stuck: Array
    averaged: Array  # whether the best gap rests on averaged models
    status: Array


def run(
    problem: Problem,
    method: Method,
    x0: Leaves,
    tol: Array | None,
    max_steps: Any,
    length: int | None,
    progress: bool,
) -> Outcome:
    """Run `method` until the gap is within `tol`, or within its own rounding for `None`."""
    eps, dtype = coarsest_epsilon(x0), real_dtype(x0)

    def advance(count: Array, carry: Any) -> Any:
        watch, best, state, record = carry
        running, started = watch.status == _RUNNING, watch.gap < jnp.inf
        trip = Trip(
            count,
            running & ~watch.probing,
            started,
            watch.stuck,
            watch.gap,
            count - watch.progressed,
        )
        weary = _out_of_patience(watch, method, count)
        x, notes = method.propose(problem, state, trip)
        x = meshes.cond(
            any_lane(running & watch.probing),
            lambda: choose(watch.probing, rounding.probe(problem, best, weary), x),
            lambda: x,
        )
        point = problem.evaluate(x)
        state, (gap, eligible, averaged) = method.learn(problem, state, notes, point, trip)

        finite = jnp.isfinite(point.value) & jnp.isfinite(gap)
        eligible = trip.live & finite & eligible
        # A gap may be small in a flat valley, far above a point whose gap is only rounding.
        deeper = watch.value - point.value > 1e-3 * watch.gap + 1e3 * eps * abs(point.value)
        deeper &= ~_kinked(watch) & (not problem.maximised)
        better = (eligible & ((gap < watch.gap) | deeper)) | (running & (count == 0))
        floor = rounding.floor(point, eps)
        lower = eligible & (point.value < watch.lowest - _real_fall(watch, method, eps))
        # Near rounding, small gains in the gap are luck.
        gain = lower | (gap < jnp.where(_near_rounding(watch), 0.7, 0.98) * watch.gap)
        measured = floor + rounding.measured(gap, watch.gap)
        new = watch._replace(
            value=jnp.where(better, point.value, watch.value),
            gap=jnp.where(better & eligible, jnp.maximum(gap, 0), watch.gap),
            first_gap=jnp.where(started, watch.first_gap, gap),
            lowest=jnp.where(lower, point.value, watch.lowest),
            level=jnp.where(watch.probing & finite & ~_kinked(watch), measured, watch.level),
            averaged=jnp.where(better, averaged, watch.averaged),
            steps=jnp.where(trip.live & (count > 0), watch.steps + 1, watch.steps),
            progressed=jnp.where(eligible & gain, count, watch.progressed),
        )
        new = _judge(
            new, method, tol, max_steps, count, floor=jnp.where(better, floor, 0), weary=weary
        )
        new = new._replace(probing=_wants_probe(new, method, tol, count))
        new = new._replace(status=_failure(new, finite, trip))
        watch = choose(running, new, watch)
        if length is not None:
            entry = jnp.stack([watch.value, watch.gap])
            record = lax.dynamic_update_index_in_dim(record, entry, watch.steps, 0)
        if progress:
            last = ~any_lane(watch.status == _RUNNING)
            report("gap", worst_lane(watch.steps), max_steps, last, watch.gap)
        return watch, choose(better, point.x, best), state, record

    infinite, zero, no = jnp.asarray(jnp.inf, dtype), jnp.int32(0), jnp.asarray(False)
    status = jnp.where(problem.admits(x0), _RUNNING, Status.INFEASIBLE).astype(jnp.int32)
    first = _Watch(infinite, infinite, infinite, infinite, infinite, zero, zero, no, no, no, status)
    record = None if length is None else jnp.full((length + 1, 2), jnp.nan, dtype)
    last, best, _, record = counted_loop(
        lambda carry: carry[0].status == _RUNNING,
        advance,
        (first, x0, method.start(problem, x0), record),
    )
    empty = (last.status == Status.INFEASIBLE) | (~all_finite(best) & all_finite(x0))
    return Outcome(
        x=[jnp.where(empty, jnp.nan, leaf) for leaf in best],
        value=jnp.where(empty, jnp.nan, last.value),
        gap=jnp.where(last.gap < jnp.inf, last.gap, jnp.nan),
        steps=last.steps,
        status=jnp.where(empty, Status.INFEASIBLE, last.status).astype(jnp.int32),
        smooth=~last.averaged & (~last.stuck | (last.status == Status.CONVERGED)),
        history=None if record is None else History(*record.T),
    )


def _real_fall(watch: _Watch, method: Method, eps: float) -> Array:
    """The least fall in value that counts as progress.

    Along a kink, tiny steps creep downhill for ever. A smooth objective gives about
    gap² / first_gap in one step, so much less than that in many steps is no progress.
    """
    creep = _CREEP * watch.gap * (watch.gap / watch.first_gap) if method.averages_when_stuck else 0
    return jnp.where(watch.lowest < jnp.inf, 4 * eps * jnp.abs(watch.lowest) + creep, 0)


def _kinked(watch: _Watch) -> Array:
    """Whether the gap may differ from that of the gradient, which is what a probe moves."""
    return watch.stuck | watch.averaged


def _near_rounding(watch: _Watch) -> Array:
    near = watch.gap <= rounding.leniency(watch.gap, watch.value) * watch.level
    return near & (watch.level < jnp.inf) & ~_kinked(watch)


def _out_of_patience(watch: _Watch, method: Method, count: Array) -> Array:
    usual = method.patience + watch.progressed * jnp.where(watch.stuck, 3, 1) // 2
    short = _PATIENCE_AT_ROUNDING + watch.progressed // 4
    return count - watch.progressed > jnp.where(_near_rounding(watch), short, usual)


def _wants_probe(watch: _Watch, method: Method, tol: Array | None, count: Array) -> Array:
    wanted = _out_of_patience(watch, method, count + 1)
    if tol is None:
        # The level changes with the point, so an old one only says when to measure again.
        idle = count - watch.progressed
        wanted |= ~_kinked(watch) & ((watch.gap <= watch.level) | (idle == _PATIENCE_AT_ROUNDING))
    return wanted & (watch.gap < jnp.inf) & ~watch.probing


def _judge(
    watch: _Watch,
    method: Method,
    tol: Array | None,
    max_steps: Any,
    count: Array,
    floor: Array,
    weary: Array,
) -> _Watch:
    """Decide whether to stop, or to tell the method that it is stuck."""
    # Patience depends on the level, which the probe has just renewed.
    given_up = watch.probing & weary & _out_of_patience(watch, method, count)
    if tol is None:
        at_level = watch.probing & (watch.gap <= watch.level) & _near_rounding(watch)
        converged = (watch.gap <= floor) | at_level | (given_up & _near_rounding(watch))
    else:
        converged = watch.gap <= tol
    stalled = given_up & (watch.stuck | _near_rounding(watch) | (not method.averages_when_stuck))
    status = jnp.where(watch.steps >= max_steps, Status.MAX_STEPS, _RUNNING)
    status = jnp.where(stalled, Status.STALLED, status)
    status = jnp.where(converged & (watch.gap < jnp.inf), Status.CONVERGED, status)
    again = given_up & (status == _RUNNING)
    return watch._replace(
        status=status.astype(jnp.int32),
        stuck=watch.stuck | again,
        progressed=jnp.where(again, count, watch.progressed),
    )


def _failure(watch: _Watch, finite: Array, trip: Trip) -> Array:
    """The status, given whether the last evaluation was finite."""
    no_start = (watch.gap == jnp.inf) & ((trip.number >= START_TRIES) | (watch.status != _RUNNING))
    lost = (watch.status == Status.STALLED) & ~finite
    return jnp.where(no_start | lost, Status.NON_FINITE, watch.status).astype(jnp.int32)
