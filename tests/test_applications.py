"""Whole problems, each against an answer found without this library."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, linprog

import jaxmirror as jm
from tests.projection.test_projection_contract import minimise

pytestmark = [pytest.mark.usefixtures("quick_compile"), pytest.mark.slow]


def assert_solves(solution, value, dtype, scale=1.0):
    """Converged, with a gap that is small and really bounds the error."""
    rounding = scale * (2e-5 if dtype is np.float32 else 1e-8)
    assert solution.converged and solution.gap <= 20 * rounding
    assert -rounding <= solution.value - value <= solution.gap + rounding


def test_quantum_state_tomography(dtype, rng):
    n, outcomes = 4, 40
    kets = rng.normal(size=(outcomes + 1, n)) + 1j * rng.normal(size=(outcomes + 1, n))
    kets /= np.linalg.norm(kets, axis=1, keepdims=True)
    state, kets = kets[0], kets[1:]
    chances = np.abs(kets.conj() @ state) ** 2
    seen = rng.multinomial(500, chances / chances.sum()) / 500
    effects = np.einsum("ki,kj->kij", kets, kets.conj())

    z = cp.Variable((n, n), hermitian=True)
    born = cp.hstack([cp.real(cp.trace(effect @ z)) for effect in effects])
    right = minimise(-seen @ cp.log(born), [z >> 0, cp.real(cp.trace(z)) == 1])

    def surprise(rho, effects, seen):
        return -seen @ jnp.log(jnp.einsum("kij,ji->k", effects, rho).real)

    kind = np.result_type(dtype, 1j)
    args = effects.astype(kind), seen.astype(dtype)
    solution = jm.minimize(
        surprise, np.eye(n, dtype=kind) / n, jm.VonNeumann(), jm.Spectraplex(), args=args
    )
    assert_solves(solution, right, dtype)
    assert_allclose(solution.params, z.value, atol=1e-3)


def test_sparse_pca_on_the_fantope(dtype, rng):
    n, weight = 10, 0.25
    spikes = np.zeros((2, n))
    spikes[0, :3], spikes[1, 3:5] = 1.2, 1.3
    samples = rng.normal(size=(200, 2)) @ spikes + rng.normal(size=(200, n))
    covariance = np.cov(samples.T)

    z = cp.Variable((n, n), symmetric=True)
    objective = -cp.trace(covariance @ z) + weight * cp.sum(cp.abs(z))
    right = minimise(objective, [z >> 0, np.eye(n) - z >> 0, cp.trace(z) == 2])

    solution = jm.minimize(
        lambda x, s: -jnp.sum(s * x),
        np.eye(n, dtype=dtype) * 2 / n,
        constraint=jm.Fantope(2),
        args=(covariance.astype(dtype),),
        penalty=jm.L1(weight),
    )
    assert_solves(solution, right, dtype, scale=10)
    assert_allclose(solution.params, z.value, atol=2e-4)
    assert list(np.flatnonzero(np.diag(solution.params) > 1e-5)) == [0, 1, 2, 3, 4]


def test_entropic_optimal_transport(dtype, rng):
    rows, cols = rng.dirichlet(np.ones(12)), rng.dirichlet(np.ones(9))
    cost, smoothing = ot.dist(rng.uniform(size=(12, 2)), rng.uniform(size=(9, 2))), 0.005
    plan = ot.sinkhorn(rows, cols, cost, smoothing, "sinkhorn_log", 10**5, 1e-13)
    h, independent = jm.Entropy(), np.outer(rows, cols)
    right = np.sum(cost * plan) + smoothing * np.sum(plan * np.log(plan / independent))

    solution = jm.minimize(
        lambda x, cost: jnp.sum(cost * x),
        independent.astype(dtype),
        h,
        jm.Transport(rows, cols),
        args=(cost.astype(dtype),),
        penalty=jm.Divergence(independent, smoothing),
    )
    assert_solves(solution, right, dtype)
    assert_allclose(solution.params, plan, atol=2e-5 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize(
    ("geometry", "dtype"), [(jm.Entropy(), np.float32), (None, np.float64)], indirect=["dtype"]
)
def test_a_portfolio_with_caps_and_sector_limits(geometry, dtype, rng):
    n = 24
    factors, returns = rng.normal(size=(n, 4)), rng.normal(0.5, 0.3, n)
    risk = factors @ factors.T / 4 + np.diag(rng.uniform(0.1, 0.5, n))
    sectors, limits = np.kron(np.eye(4), np.ones(6)), np.array([0.15, 0.3, 0.3, 0.4])

    z = cp.Variable(n)
    constraints = [sectors @ z <= limits, z <= 0.12, z >= 0, cp.sum(z) == 1]
    right = minimise(cp.quad_form(z, risk) - returns @ z, constraints)
    assert constraints[0].dual_value.max() > 1e-3 and constraints[1].dual_value.max() > 1e-3

    allowed = jm.Intersection(jm.Simplex(upper=0.12), jm.Polyhedron(A_ub=sectors, b_ub=limits))
    solution = jm.minimize(
        lambda x, risk, returns: x @ risk @ x - returns @ x,
        np.full(n, 1 / n, dtype),
        geometry,
        allowed,
        args=(risk.astype(dtype), returns.astype(dtype)),
    )
    assert_solves(solution, right, dtype)
    assert allowed.contains(solution.params)
    assert_allclose(solution.params, z.value, atol=1e-4)


def test_sparse_recovery_by_linearised_bregman(dtype, rng):
    matrix = np.linalg.qr(rng.normal(size=(80, 30)))[0].T
    signal = np.zeros(80)
    signal[rng.choice(80, 4, replace=False)] = [1, -0.7, 0.5, -1.2]
    pursuit = linprog(np.ones(160), A_eq=np.c_[matrix, -matrix], b_eq=matrix @ signal).x
    assert_allclose(pursuit[:80] - pursuit[80:], signal, atol=1e-9)

    def misfit(x, _):
        return jnp.sum((matrix.astype(dtype) @ x - (matrix @ signal).astype(dtype)) ** 2) / 2

    opt = jm.mirror_descent(1.0, jm.ElasticNet(10))
    x = jm.run_online(opt, misfit, np.zeros(80, dtype), np.zeros(2000)).params
    assert_allclose(x, signal, atol=200 * np.finfo(dtype).eps)
    assert np.count_nonzero(x) == 4


def test_a_geometry_from_its_potential_alone(dtype):
    h = jm.from_potential(lambda x: -2 * jnp.sum(jnp.sqrt(x)))
    start, target = np.full(4, 0.25, dtype), np.array([0.1, 0.2, 0.3, 0.8], dtype)

    # One step, from the stationarity condition x = 1 / (2 + g + λ)².
    shift = brentq(lambda shift: np.sum((2.0 + target + shift) ** -2) - 1, -2, 9, xtol=1e-15)
    step = jm.run_online(jm.mirror_descent(1.0, h, jm.Simplex()), jnp.dot, start, target[None])
    assert_allclose(step.params, (2.0 + target + shift) ** -2, rtol=100 * np.finfo(dtype).eps)

    solution = jm.minimize(lambda x: jnp.sum((x - target / 1.4) ** 2), start, h, jm.Simplex())
    assert_solves(solution, 0, dtype)
    assert_allclose(solution.params, target / 1.4, atol=1e-5)
