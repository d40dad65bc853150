"""Penalties on groups and on singular values, a user's own, and sums."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm
from jaxmirror.projection.region import regions_of
from tests.catalogue import SETS, SQUARE
from tests.optimizer_catalogue import trajectory
from tests.projection.test_projection_contract import (
    assert_certifies,
    assert_optimal,
    feasible,
    minimise,
    mirror,
    project,
    region_of,
    sample,
)
from tests.sets.test_stacks import on_singular_values
from tests.test_jax_modes import assert_traces_strictly

pytestmark = pytest.mark.usefixtures("quick_compile")

E, RATE, WEIGHTS = jm.Euclidean(), 0.5, np.array([0.4, 0, 2.5])


def pinball(weight):
    return jm.from_prox(
        lambda x: weight * jnp.sum(jnp.maximum(x, -x / 4)),
        lambda y, step: y - jnp.clip(y, -step * weight / 4, step * weight),
    )


TERMS = {
    "l1": (jm.L1(0.3), lambda z: 0.3 * cp.sum(cp.abs(z))),
    "ridge": (jm.SquaredL2(0.7), lambda z: 0.7 * cp.sum_squares(z) / 2),
    "ridges": (jm.SquaredL2(WEIGHTS), lambda z: cp.sum(z**2 @ WEIGHTS) / 2),
    "rows": (jm.GroupL1(WEIGHTS, axis=-1), lambda z: WEIGHTS @ cp.norm(z, axis=1)),
    "columns": (jm.GroupL1(0.9, axis=0), lambda z: 0.9 * cp.sum(cp.norm(z, axis=0))),
    "all": (jm.GroupL1(0.5, axis=None), lambda z: 0.5 * cp.norm(z, "fro")),
    "nuclear": (jm.Nuclear(0.8), lambda z: 0.8 * cp.normNuc(z)),
    "own": (pinball(0.6), lambda z: 0.6 * cp.sum(cp.maximum(z, -z / 4))),
}


def summed(names):
    ours, theirs = zip(*map(TERMS.get, names.split("+")), strict=True)
    return sum(ours), lambda z: sum(term(z) for term in theirs)


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


# One case for each way in which these enter a projection. The first have closed forms.
CLOSED = [
    ("euclidean", "whole", "all+columns+l1+ridge"),
    ("euclidean", "whole", "own+ridge"),
    ("euclidean", "l2-columns", "columns"),
    ("euclidean", "spectral-ball", "nuclear+ridge"),
    ("euclidean", "psd-cone", "nuclear"),
    ("von-neumann", "whole", "nuclear"),
    ("group-net", "l2-columns", "l1+columns+ridge"),
    ("elastic-net", "whole", "rows"),
    ("elastic-net", "l2-ball", "l1"),
]
ITERATIVE = slow(
    ("euclidean", "whole", "rows+columns"),
    ("euclidean", "whole", "nuclear+l1"),
    ("euclidean", "whole", "columns+ridges"),
    ("euclidean", "l1-rows", "rows+own"),
    ("euclidean", "l2-ball", "rows+nuclear"),
    ("euclidean", "birkhoff", "nuclear"),
    ("entropy", "columns", "rows+ridge+l1"),
    ("hypentropy", "halfspace", "own"),
    ("group-net", "whole", "rows"),
    ("mahalanobis-rows", "l2-ball", "nuclear+l1+ridge"),
    ("von-neumann", "spectraplex", "columns"),
)


@pytest.mark.parametrize(("geometry", "constraint", "names"), CLOSED + ITERATIVE)
def test_the_prox_is_exact(geometry, constraint, names, dtype):
    ours, theirs = summed(names)
    ys = [sample(geometry, constraint, seed).astype(dtype) for seed in range(2)]
    region = region_of(geometry, constraint, ys[0], ours)
    warm = region.cold(ys[0])
    assert (warm is None) == ((geometry, constraint, names) in CLOSED)
    for y in ys:
        theta = mirror(region.geometry, y)
        x, dual, warm = project(region, theta, warm, RATE)
        assert_optimal(geometry, constraint, theta, x, dual, lambda z: RATE * theirs(z))


@pytest.mark.parametrize(
    ("constraint", "names"),
    [("l2-columns", "columns+l1"), ("spectral-ball", "nuclear"), *slow(("l1-rows", "own+rows"))],
)
def test_the_certificate_accounts_for_the_penalty(constraint, names):
    ours, theirs = summed(names)
    region = region_of("euclidean", constraint, np.zeros(SQUARE, np.float32), ours)
    assert_certifies("euclidean", constraint, region, theirs)


@pytest.mark.parametrize(
    ("constraint", "names"),
    [("whole", "rows+l1"), *slow(("nuclear-ball", "nuclear"), ("l1-rows", "columns+own"))],
)
def test_a_regression_ends_at_the_minimum_with_exact_zeros(constraint, names, dtype, rng):
    (ours, theirs), (z, constraints) = summed(names), feasible("euclidean", constraint)
    a, b = rng.normal(size=(6, 3)).astype(dtype), rng.normal(size=(6, 3)).astype(dtype)
    least = minimise(cp.sum_squares(a @ z - b) / 2 + theirs(z), constraints)
    sol = jm.minimize(
        lambda x: jnp.sum((a @ x - b) ** 2) / 2,
        np.zeros(SQUARE, dtype),
        constraint=SETS[constraint].constraint,
        penalty=ours,
    )
    assert sol.converged
    assert_allclose(sol.value, least, rtol=max(1e-9, 10 * np.finfo(dtype).eps))
    assert_array_equal(sol.params == 0, np.abs(z.value) < 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "constraint"),
    [
        (lambda w: jm.GroupL1(w, 1) + jm.L1(w / 4), None),
        (jm.Nuclear, None),
        (pinball, None),
        (lambda w: jm.GroupL1(w, 1), jm.Box(-0.2, 0.4)),
    ],
)
def test_a_solution_is_differentiable_in_the_weight(penalty, constraint, x64, rng):
    a, b = rng.normal(size=(2, 6, 3))

    def outcome(w):
        sol = jm.minimize(
            lambda x: jnp.sum((a @ x - b) ** 2) / 2,
            np.zeros(SQUARE),
            constraint=constraint,
            penalty=penalty(w),
        )
        return jnp.append(sol.params, sol.value)

    with_slopes = jax.jit(lambda w: jax.jvp(outcome, (w,), (1.0,)))
    (behind, _), (here, slopes), (ahead, _) = (with_slopes(2 + h) for h in (-1e-4, 0.0, 1e-4))
    assert np.linalg.matrix_rank(here[:9].reshape(3, 3)) < 3 or penalty is pinball  # at a kink
    assert_allclose(slopes, (ahead - behind) / 2e-4, atol=1e-6)


def test_an_optimizer_shrinks_groups_and_singular_values(dtype, rng):
    x = {name: rng.normal(size=(2, 3, 4)).astype(dtype) for name in ("groups", "ranks", "own")}
    penalty = {"groups": jm.GroupL1(WEIGHTS * 4, (0, 2)), "ranks": jm.Nuclear([3, 0])}
    opt = jm.mirror_descent(RATE, E, penalty=penalty | {"own": pinball(2.0)})
    xs, _ = trajectory(opt, jax.tree.map(jnp.asarray, x), {k: 0 * v[None] for k, v in x.items()})
    norms = np.sqrt(np.sum(x["groups"] ** 2, (0, 2), keepdims=True))
    right = {
        "groups": x["groups"] * np.maximum(1 - 2 * WEIGHTS[:, None] / norms, 0),
        "ranks": on_singular_values(lambda s: np.maximum(s - [[1.5], [0]], 0), x["ranks"]),
        "own": x["own"] - np.clip(x["own"], -0.25, 1),
    }
    for name in x:
        assert_allclose(xs[name][0], right[name], atol=20 * np.finfo(dtype).eps)
    assert not np.any(xs["groups"][0, :, 2])


@pytest.mark.parametrize("order", [1, *slow([-1])])
def test_divergences_add_to_each_other_and_to_a_ridge(order, x64, rng):
    (p, q), theta = rng.uniform(0.1, 1, (2, 4)), rng.normal(size=4)
    terms = [jm.SquaredL2(0.7), jm.Divergence(p, 0.4), jm.L1(0.2), jm.Divergence(q, 1.5)]
    region = regions_of(jm.Entropy(), None, theta, sum(terms[::order]))[0]
    for own in (region, region.flat()):
        x, dual, _ = project(own, theta, None, RATE)
        slope = 0.7 * x + 0.2 + 0.4 * np.log(x / p) + 1.5 * np.log(x / q)
        assert_allclose([dual, theta - RATE * slope], [mirror(own.geometry, x)] * 2, atol=1e-12)


@pytest.mark.slow
def test_leaves_that_are_alike_keep_their_own_groups():
    c = [np.float32([3, 4]) * k / 8 for k in range(1, 5)]
    sol = jm.minimize(
        lambda x: sum(jnp.sum((a - b) ** 2) for a, b in zip(x, c, strict=True)) / 2,
        c,
        penalty=jm.GroupL1(1.0, axis=0),
    )
    assert_allclose(sol.params, np.outer([0, 0.25, 0.875, 1.5], [0.6, 0.8]), atol=1e-6)


@pytest.mark.parametrize("constraint", [None, *slow([jm.Box(-1, 3.5)])])
def test_a_prox_may_divide_by_a_norm_that_is_zero(constraint):
    def norms(x):
        return jnp.linalg.norm(x, axis=1, keepdims=True)

    rows = jm.from_prox(lambda x: norms(x).sum(), lambda y, s: y * jnp.maximum(1 - s / norms(y), 0))

    @jax.jit
    def prox(y, rate):
        return regions_of(E, constraint, y, rows)[0].project(y, None, rate).x

    y = np.float32([[1.5, 2], [0, 0]])
    assert_allclose(prox(y, 0.0), y, atol=1e-6)
    x, pull = jax.vjp(prox, y, 1.0)
    assert_allclose(x, [[0.9, 1.2], [0, 0]], atol=1e-6)
    assert_allclose(pull(y)[0], y, atol=1e-5)


def test_a_prox_reads_today_s_data():
    weight = np.ones((), np.float32)
    penalty = jm.from_prox(lambda x: weight * x.sum(), lambda y, step: y - step * weight)
    for today in (1, 3):
        weight[...] = today
        opt = jm.mirror_descent(1.0, E, penalty=penalty)
        assert_allclose(opt.update(jnp.zeros(2), opt.init(jnp.ones(2)), jnp.ones(2))[0], -today)


@pytest.mark.parametrize("names", ["rows+l1+ridge", *slow(["nuclear+ridges+own"])])
def test_they_trace_strictly(names, x64):
    def prox(y):
        region = regions_of(E, jm.L2Ball(np.ones(3), -1), y, summed(names)[0])[0]
        x = region.project(y, None, RATE).x
        return region.penalty_value(x)

    assert_traces_strictly(jax.grad(prox), np.ones((2, 3, 3), np.float32))


@pytest.mark.parametrize(
    ("penalty", "cause"),
    [
        (lambda: jm.GroupL1(-1, 0), "weight >= 0"),
        (lambda: jm.GroupL1(1, 1), "does not fit"),
        (lambda: jm.L1(1) + jm.GroupL1([1, 2], 0), "does not broadcast"),
        (lambda: jm.Nuclear(1), "needs a matrix"),
        (lambda: jm.from_prox(jnp.sum, 1.0), "two functions"),
        (lambda: jm.from_prox(jnp.abs, lambda y, step: y), "one scalar"),
        (lambda: jm.from_prox(jnp.sum, lambda y, step: y[0]), "one array of shape"),
    ],
)
def test_a_bad_penalty_names_its_cause(penalty, cause):
    with pytest.raises(ValueError, match=cause):
        jm.minimize(jnp.sum, np.ones(3), constraint=jm.Simplex(), penalty=penalty())


def test_only_penalties_add():
    with pytest.raises(TypeError):
        jm.L1(1) + jm.Simplex()
