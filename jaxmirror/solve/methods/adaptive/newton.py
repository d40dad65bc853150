"""Newton's step on the face that the iterate lies in, from Hessian-vector products alone.

Conjugate gradients minimise the quadratic model on the face. Entries that they push past a bound
are fixed there, and the rest start again, so one step can drop many entries and stay near the
model's minimum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import like, real_dtype
from jaxmirror._jax import meshes
from jaxmirror._jax.lockstep import any_lane, choose
from jaxmirror.numerics.reductions import sums
from jaxmirror.numerics.vectors import probe
from jaxmirror.solve.methods.adaptive.face import Face, Metric
from jaxmirror.solve.problem import Leaves, coarsest_epsilon

_MOST_PRODUCTS = 200
_PROBES, _EQUILIBRATIONS = 4, 7
_LOOSEST = 0.1  # the share of the residual that may be left
_OVERSHOOT = 0.1  # past the bounds, as a share of the reach, at which entries are fixed early


class _Search(NamedTuple):
    step: Leaves
    residual: Leaves
    direction: Leaves
    weight: Leaves  # the metric on the free entries, and zero on the rest
    norm: Array
    goal: Array
    fixing: Array  # whether `direction` is a move to the bounds, to be taken whole
    going: Array
    convex: Array


def equilibrated(
    hessian: Callable[[Leaves], Leaves], weights: Leaves, rate: Array, wanted: Array
) -> Leaves:
    """`weights`, rescaled until each row of the Hessian has a norm of about 1 / `rate` in them.

    This is Ruiz's method, with random probes for the norms. It finds variables in unlike units.
    """

    def rescale(carry: tuple[Array, Leaves]) -> tuple[Array, Leaves]:
        done, weights = carry
        roots = [jnp.sqrt(w) for w in weights]
        probes = [root[None] * probe(lax.broadcast(root, (_PROBES,))) for root in roots]
        rows = zip(roots, jax.vmap(hessian)(probes), strict=True)
        norms = [like(rate, root) * root * jnp.mean(jnp.abs(image), 0) for root, image in rows]
        pairs = zip(weights, norms, strict=True)
        return done + 1, [jnp.where(wanted & (n > 0) & (n < jnp.inf), w / n, w) for w, n in pairs]

    rounds = jnp.where(any_lane(wanted), _EQUILIBRATIONS, 0)
    return meshes.while_loop(lambda carry: carry[0] < rounds, rescale, (jnp.int32(0), weights))[1]


def _totals(terms: list[list[Array]], dtype: Any) -> list[Array]:
    per_leaf = [[t.reshape(()).astype(dtype) for t in sums(leaf, rough=True)] for leaf in terms]
    return [sum(parts[1:], parts[0]) for parts in zip(*per_leaf, strict=True)]


def newton_step(
    hessian: Callable[[Leaves], Leaves],
    faces: list[Face],
    metrics: list[Metric],
    full: Leaves,
    gradient: Leaves,
    ridge: Array,
    wanted: Array,
    bounded: Array,
) -> tuple[Leaves, Array]:
    """The step, and whether the model was convex along it.

    Args:
        hessian: The product with the Hessian.
        faces: Each leaf's region.
        metrics: Each leaf's metric.
        full: The preconditioner: about the inverse of the Hessian's diagonal, up to a factor.
        gradient: The reduced gradient, of size one at the start of the solve.
        ridge: How much of its inverse to add to the Hessian.
        wanted: Whether this lane needs the step.
        bounded: Whether to stop entries at their bounds.
    """
    dtype, eps = real_dtype(gradient), coarsest_epsilon(gradient)

    def advance(carry: tuple[Array, _Search]) -> tuple[Array, _Search]:
        products, s = carry
        bent = [
            hv + like(ridge, v) * v / w
            for hv, v, w in zip(hessian(s.direction), s.direction, full, strict=True)
        ]
        (curvature,) = _totals([[v * b] for v, b in zip(s.direction, bent, strict=True)], dtype)
        convex = s.fixing | (curvature > 0)
        length = jnp.where(s.fixing, 1, s.norm / curvature)
        step = [p + like(length, p) * v for p, v in zip(s.step, s.direction, strict=True)]
        step = choose(s.going & convex, step, s.step)

        residual, fixes, narrowed, terms = [], [], [], []
        for face, metric, p, r, b, w in zip(
            faces, metrics, step, s.residual, bent, s.weight, strict=True
        ):
            back = jnp.where(bounded & (w > 0), face.overshoot(metric, p), 0)
            narrowed.append(jnp.where(back == 0, w, 0))
            r, fix = face.balance(r - like(length, r) * b, w, back, narrowed[-1])
            residual.append(r)
            fixes.append(fix)
            terms.append([w * r * r, jnp.abs(back) / metric.reach])
        norm, overshoot = _totals(terms, dtype)

        goal = jnp.where(products == 0, norm * jnp.clip(jnp.sqrt(norm), eps, _LOOSEST**2), s.goal)
        fixing = overshoot > jnp.where(norm <= goal, 0, _OVERSHOOT)
        memory = jnp.where(s.fixing, 0, norm / s.norm)
        onward = [
            w * r + like(memory, v) * v
            for w, r, v in zip(s.weight, residual, s.direction, strict=True)
        ]
        return products + 1, _Search(
            step=step,
            residual=residual,
            direction=choose(fixing, fixes, onward),
            weight=choose(fixing, narrowed, s.weight),
            norm=norm,
            goal=goal,
            fixing=fixing,
            going=s.going & convex & (fixing | (norm > goal)),
            convex=s.convex & (convex | ~s.going),
        )

    weight = [
        jnp.where(m.on_bound & (m.geometry.side * g >= 0), 0, w)
        for m, g, w in zip(metrics, gradient, full, strict=True)
    ]
    zeros, one, yes = list(map(jnp.zeros_like, gradient)), jnp.ones((), dtype), jnp.asarray(True)
    first = _Search(zeros, [-g for g in gradient], zeros, weight, one, one, yes, wanted, yes)
    _, last = meshes.while_loop(
        lambda carry: any_lane(carry[1].going) & (carry[0] < _MOST_PRODUCTS),
        advance,
        (jnp.int32(0), first),
    )
    # Fixed entries are aimed past their bounds, so that the projection puts them exactly there.
    return [
        jnp.where(w > 0, p, p - face.room(metric.geometry.origin + p)[1] * metric.reach)
        for face, metric, p, w in zip(faces, metrics, last.step, last.weight, strict=True)
    ], last.convex
