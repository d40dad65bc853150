"""The default method for games: mirror prox with a line search, restarted from its average.

Restarts make the averages converge linearly on matrix games. Each one also rebalances the two
players' step sizes, by how far each has moved.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxmirror._core.arrays import PyTree, inner, like, real_dtype
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane, choose
from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.vectors import or_one
from jaxmirror.projection.certificate import certificate
from jaxmirror.solve.loop import Trip, Verdict
from jaxmirror.solve.methods.interior import either_step, start_or
from jaxmirror.solve.methods.turns import Turn, first_turn, in_geometry, is_given, review
from jaxmirror.solve.problem import Leaves, Point, Problem, coarsest_epsilon, magnitude

_LOOK, _LEAP, _AVERAGE = 0, 1, 2
_AVERAGE_EVERY = 6
_AIM, _LIMIT = 0.75, 0.97  # for the ratio of the correction to the first step
_RESTART_BELOW = 0.25
_LONGEST_EPOCH = 0.4  # as a share of all trips so far


class _Spot(NamedTuple):
    x: Leaves
    gradient: Leaves
    gap: Array


class _Epoch(NamedTuple):
    anchor: Leaves
    gap: Array  # at the anchor
    begun: Array
    mean: Leaves
    mass: Array
    leaps: Array


class _State(NamedTuple):
    base: _Spot
    look: _Spot
    look_dual: Leaves
    epoch: _Epoch
    phase: Array
    rate: Array
    balance: Array  # the maximiser's rate over the minimiser's, square-rooted
    turn: Turn
    steep: Array  # whether the objective has shown an infinite slope at the boundary
    warm: PyTree


class Extragradient(eqx.Module):
    """The default `Method` of `minimax`."""

    steep: list[Geometry | None]  # each leaf's `steep_geometry`
    patience = 2000
    averages_when_stuck = False

    def start(self, problem: Problem, x0: Leaves) -> _State:
        one, zero = jnp.ones((), real_dtype(x0)), jnp.int32(0)
        zeros = list(map(jnp.zeros_like, x0))
        spot, epoch = _Spot(x0, zeros, one), _Epoch(x0, one, zero, x0, 0 * one, zero)
        warm = [
            ((in_geometry(r, h) or r).cold(x), r.flat().cold(x))
            for r, h, x in zip(problem.regions, self.steep, x0, strict=True)
        ]
        turn = first_turn(_geometry_given(problem), one)
        return _State(spot, spot, zeros, epoch, zero, one, one, turn, jnp.asarray(False), warm)

    def propose(self, problem: Problem, state: _State, trip: Trip) -> tuple[Leaves, Any]:
        resting = ~trip.started | (state.phase == _AVERAGE)
        x = start_or(problem, choose(state.phase == _AVERAGE, state.epoch.mean, state.base.x), trip)
        gradient = choose(state.phase == _LEAP, state.look.gradient, state.base.gradient)
        rates = [jnp.where(resting, 0, state.rate * w) for w in _weights(problem, state.balance)]
        own_turn = state.turn.own | state.steep
        steps = [
            either_step(
                region, in_geometry(region, h), own_turn, leaf, like(rate, g) * g, rate, warm
            )
            for region, h, leaf, g, rate, warm in zip(
                problem.regions, self.steep, x, gradient, rates, state.warm, strict=True
            )
        ]
        moved, dual, warm = map(list, zip(*steps, strict=True))
        return moved, (dual, warm)

    def learn(
        self, problem: Problem, state: _State, notes: Any, point: Point, trip: Trip
    ) -> tuple[_State, Verdict]:
        dual, warm = notes
        here = _Spot(point.x, point.gradient, problem.gap(point.x, point.gradient))
        finite = jnp.isfinite(point.value) & jnp.isfinite(here.gap)
        first_rate, balance = meshes.cond(
            any_lane(~trip.started) | _geometry_given(problem),
            lambda: _first_steps(problem, point),
            lambda: (state.rate, state.balance),
        )

        looked = state._replace(look=here, look_dual=dual, phase=jnp.int32(_LEAP))
        new = choose(state.phase == _LOOK, looked, _after_leap(problem, state, here, dual))
        new = choose(state.phase == _AVERAGE, _after_average(problem, state, here, trip), new)
        new = choose(
            trip.started,
            new,
            _restarted(state._replace(rate=first_rate, balance=balance), here, trip),
        )
        failed = state._replace(
            phase=jnp.int32(_LOOK),
            rate=state.rate / 4,
            steep=state.steep | ~jnp.isinf(point.value),
        )
        new = choose(finite, new._replace(warm=warm), failed)
        if _geometry_given(problem):
            turn = review(state.turn, trip)
            changed = (turn.own != state.turn.own) & ~new.steep
            anew = _restarted(new._replace(rate=first_rate, balance=balance), new.base, trip)
            new = choose(changed & finite, anew, new)._replace(turn=turn)
        return choose(trip.live, new, state), Verdict(here.gap)


def _geometry_given(problem: Problem) -> bool:
    return any(map(is_given, problem.regions))


def _first_steps(problem: Problem, point: Point) -> tuple[Array, Array]:
    """A rate and a balance at which neither player moves further than its region is wide."""
    split, sizes, rates = len(point.x) - problem.maximised, [], []
    for part in (slice(split), slice(split, None)):
        x, gradient = point.x[part], point.gradient[part]
        gap = sum(map(certificate, problem.regions[part], x, gradient))
        pull = or_one(jnp.asarray(sum(jnp.sum(jnp.abs(g)) for g in gradient)))
        sizes.append(magnitude([*x, gap / pull]))
        rates.append(sizes[-1] / magnitude(gradient))
    balance = sizes[1] / sizes[0]
    rate = jnp.minimum(rates[0] * balance, rates[1] / balance)
    return like(rate, point.value), like(balance, point.value)


def _weights(problem: Problem, balance: Array) -> list[Array]:
    return [1 / balance] * (len(problem.regions) - problem.maximised) + [
        balance
    ] * problem.maximised


def _restarted(state: _State, at: _Spot, trip: Trip) -> _State:
    epoch = _Epoch(at.x, at.gap, trip.number, at.x, 0 * state.rate, jnp.int32(0))
    return state._replace(base=at, epoch=epoch, phase=jnp.int32(_LOOK))


def _after_leap(problem: Problem, state: _State, here: _Spot, dual: Leaves) -> _State:
    """Accept the iteration if the leap landed near the look, and aim the rate at that."""
    weights, epoch = _weights(problem, state.balance), state.epoch
    parts = list(
        zip(weights, state.base.x, state.look.x, here.x, state.look_dual, dual, strict=True)
    )
    first = sum(inner(d0, look - base) / w for w, base, look, _, d0, _ in parts)
    correction = sum(inner(d1 - d0, leap - look) / w for w, _, look, leap, d0, d1 in parts)
    # A correction within rounding says nothing about the rate.
    noise = sum(inner(jnp.abs(d1 - d0), jnp.abs(leap)) / w for w, _, _, leap, d0, d1 in parts)
    clear = correction > 2 * coarsest_epsilon(here.x) * noise
    ratio = jnp.where(clear, jnp.sqrt(correction / jnp.abs(first)), 0).astype(state.rate.dtype)
    growth = jnp.where(clear, 1 + 4 / (epoch.leaps + 4).astype(ratio.dtype), 1.2)
    rate = jnp.minimum(
        state.rate * jnp.clip(_AIM / ratio, 0.1, growth), jnp.finfo(ratio.dtype).max ** 0.75
    )
    mass = epoch.mass + state.rate
    mean = [
        old + like(state.rate / mass, old) * (new - old)
        for old, new in zip(epoch.mean, state.look.x, strict=True)
    ]
    epoch = epoch._replace(mean=mean, mass=mass, leaps=epoch.leaps + 1)
    phase = jnp.where(epoch.leaps % _AVERAGE_EVERY == 0, _AVERAGE, _LOOK).astype(jnp.int32)
    accepted = state._replace(base=here, epoch=epoch, phase=phase)
    return choose(ratio <= _LIMIT, accepted, state._replace(phase=jnp.int32(_LOOK)))._replace(
        rate=rate
    )


def _after_average(problem: Problem, state: _State, here: _Spot, trip: Trip) -> _State:
    """Restart from the better of the average and the iterate, if either is much better."""
    best, epoch = choose(here.gap < state.base.gap, here, state.base), state.epoch
    due = best.gap <= _RESTART_BELOW * epoch.gap
    due |= like(trip.number - epoch.begun, best.gap) >= _LONGEST_EPOCH * like(trip.number, best.gap)
    travel = [inner(new - old, new - old) for new, old in zip(best.x, epoch.anchor, strict=True)]
    split = len(travel) - problem.maximised
    wanted = jnp.sqrt(sum(travel[split:]) / sum(travel[:split])).astype(state.balance.dtype)
    change = jnp.where(
        (wanted > 0) & (wanted < jnp.inf), jnp.clip(wanted / state.balance, 0.1, 10), 1
    )
    restarted = _restarted(state._replace(balance=state.balance * jnp.sqrt(change)), best, trip)
    return choose(due, restarted, state._replace(phase=jnp.int32(_LOOK)))
