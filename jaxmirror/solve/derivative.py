"""Derivatives of a solution, from the condition that a projected gradient step leaves it alone.

The step is Euclidean, or diagonally scaled, whatever geometry found the solution: such a step
puts entries exactly on their bounds, and so tells which constraints are active.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxmirror._core.arrays import inner, like
from jaxmirror._jax.compilation import jit
from jaxmirror._jax.meshes import varying, varying_axes
from jaxmirror.numerics.linear import solve_dense, solve_iteratively, spoil
from jaxmirror.numerics.vectors import as_vector, finite_part, largest, or_one
from jaxmirror.solve.methods.adaptive.face import Face
from jaxmirror.solve.problem import Leaves, Problem, magnitude

_LARGEST_DENSE = 128
_LARGEST_DENSE_GAME = 2048
_CURVATURE_PROBES = 4


class _Inputs:
    """The leaves of a problem that carry tangents, apart from the rest."""

    def __init__(self, problem: Problem, tangents: Problem, usable: Array) -> None:
        self._leaves, self._structure = jax.tree.flatten(problem)
        given = jax.tree.leaves(tangents)
        self._moving = [k for k, t in enumerate(given) if not isinstance(t, SymbolicZero)]
        self._values = [self._leaves[k] for k in self._moving]
        # Masked on the way in, so that in reverse a failed lane adds nothing to a shared input.
        self._tangents = [jnp.where(usable, given[k], 0) for k in self._moving]
        self._usable = usable
        self._total = sum(jnp.sum(jnp.real(given[k])) for k in self._moving)

    def push(self, fn: Callable[[Problem], Any]) -> Any:
        """The tangent of `fn(problem)`."""

        def of_moving(values: list[Array]) -> Any:
            leaves = dict(enumerate(self._leaves)) | dict(zip(self._moving, values, strict=True))
            return fn(jax.tree.unflatten(self._structure, list(leaves.values())))

        return jax.jvp(of_moving, (self._values,), (self._tangents,))[1]

    def finish(self, tangent: Array) -> Array:
        """`tangent`, or NaN if the solution has no derivative."""
        total = jnp.broadcast_to(self._total, tangent.shape).astype(jnp.real(tangent).dtype)
        return jnp.where(self._usable, tangent, 0) + spoil(total, ~self._usable)


class _Frame(NamedTuple):
    """One leaf's step size, about the inverse curvature, and on a face its active bounds."""

    step: Array
    active: Array | None


@jit
def _frames(problem: Problem, x: Leaves) -> list[_Frame]:
    gradient, hessian = jax.linearize(lambda x: problem.evaluate(x).gradient, x)
    keys = jax.random.split(jax.random.key(0), len(x))
    probes = [
        jax.random.normal(key, (_CURVATURE_PROBES, *leaf.shape), leaf.dtype)
        for key, leaf in zip(keys, x, strict=True)
    ]
    frames = []
    responses = jax.vmap(hessian)(varying(probes, varying_axes(x)))
    for region, leaf, g, rows in zip(problem.regions, x, gradient, responses, strict=True):
        face, curvature = Face.of(region, leaf), jnp.mean(jnp.abs(rows), 0)
        curvature = curvature if face else jnp.mean(curvature)
        curvature += 1e-3 * largest(g) / like(magnitude([leaf]), curvature)
        step = 1 / or_one(curvature)
        frames.append(_Frame(step, face.active(leaf - step * g, step) if face else None))
    return frames


@jit
def _project(problem: Problem, y: Leaves, frames: list[_Frame]) -> Leaves:
    return [
        region.flat().project(leaf, None, step).x
        if active is None
        else Face(region).project_onto(active, leaf, step)
        for region, leaf, (step, active) in zip(problem.regions, y, frames, strict=True)
    ]


def _descend(problem: Problem, x: Leaves, frames: list[_Frame]) -> Leaves:
    gradient = problem.evaluate(x).gradient
    return [leaf - frame.step * g for leaf, frame, g in zip(x, frames, gradient, strict=True)]


def _solve(problem: Problem, x: Leaves, frames: list[_Frame], push: Leaves) -> Leaves:
    """Solve dx = P G dx + push, where G is the gradient step's Jacobian and P the projection's."""
    y, descent = jax.linearize(lambda x: _descend(problem, x, frames), x)
    _, projection = jax.linearize(lambda y: _project(problem, y, frames), y)
    # As real vectors scaled by the metric, in which P is symmetric, and so is G but for games.
    roots = [jnp.sqrt(frame.step) for frame in frames]

    def pack(leaves: Leaves) -> tuple[Array, Callable[[Array], Leaves]]:
        return as_vector([leaf / root for leaf, root in zip(leaves, roots, strict=True)])

    b, restore = pack(push)

    def unpack(vector: Array) -> Leaves:
        return [root * leaf for leaf, root in zip(restore(vector), roots, strict=True)]

    def on_vectors(fn: Callable[[Leaves], Leaves]) -> Callable[[Array], Array]:
        return lambda v: pack(fn(varying(unpack(v), varying_axes(x))))[0]

    P, G = on_vectors(projection), on_vectors(descent)
    if b.size <= (_LARGEST_DENSE_GAME if problem.maximised else _LARGEST_DENSE):
        return unpack(solve_dense(lambda v: v - P(G(v)), b))
    if problem.maximised:
        return unpack(solve_iteratively(lambda v: v - P(G(v)), b, definite=False))

    def symmetric(v: Array) -> Array:
        # With dx = b + P v. The last term is zero along a flat face, and elsewhere keeps rounding
        # in the null space of P from growing.
        along = P(v)
        return along - P(G(along)) + (1e3 * jnp.finfo(v.dtype).eps) ** 2 * (v - along)

    return unpack(b + P(solve_iteratively(symmetric, P(G(b)), definite=True)))


@jax.custom_jvp
def solution(problem: Problem, x: Leaves, usable: Array) -> Leaves:
    """`x`, with the derivatives of the problem's solution, or NaN for them if not `usable`."""
    return x


def _solution_jvp(primals: Any, tangents: Any) -> tuple[Leaves, Leaves]:
    problem, _, usable = primals
    x, inputs = solution(*primals), _Inputs(problem, tangents[0], usable)
    frames = _frames(*lax.stop_gradient((problem, x)))
    push = inputs.push(lambda problem: _project(problem, _descend(problem, x, frames), frames))
    return x, list(map(inputs.finish, _solve(problem, x, frames, push)))


solution.defjvp(_solution_jvp, symbolic_zeros=True)


@jax.custom_jvp
def optimal_value(problem: Problem, x: Leaves, value: Array, usable: Array) -> Array:
    """`value`, with the derivatives of the optimal value. The first needs no linear solve."""
    return value


def _optimal_value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    problem, found, _, usable = primals
    x, inputs = solution(problem, found, usable), _Inputs(problem, tangents[0], usable)
    tangent = inputs.push(lambda problem: problem.evaluate(x).value)
    if not all(isinstance(t, SymbolicZero) for t in jax.tree.leaves(tangents[0].regions)):
        # Where the set moves, it carries the solution along the constraints' normal.
        frames = _frames(*lax.stop_gradient((problem, x)))
        y = _descend(problem, x, frames)
        carried = inputs.push(lambda problem: _project(problem, y, frames))
        # A penalty's code may have a NaN slope at a kink, where the solution stays put.
        slopes = zip(
            jax.grad(lambda x: problem.objective(x)[0])(x),
            jax.grad(problem.penalty)(x),
            strict=True,
        )
        total = [own + finite_part(penalty) for own, penalty in slopes]
        tangent += sum(inner(jnp.conj(g), dx) for g, dx in zip(total, carried, strict=True))
    return optimal_value(*primals), inputs.finish(tangent)


optimal_value.defjvp(_optimal_value_jvp, symbolic_zeros=True)
