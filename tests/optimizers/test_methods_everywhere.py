"""The methods in geometries, on sets and with penalties other than their textbook ones."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import jaxmirror as jm
from tests.optimizer_catalogue import GENERAL, primal_stabilized, trajectory

pytestmark = pytest.mark.usefixtures("quick_compile")

H = jm.Entropy()
SPIN = np.array([[0.6, 0.1 - 0.2j], [0.1 + 0.2j, 0.4]], np.complex64)
PLAN = np.float32([[0.7, 0.3], [0.3, 0.7]])

# The geometry, the set, the start, a target, and the feasible point nearest to it.
PROBLEMS = {
    "hermitian": (
        jm.VonNeumann(),
        jm.Spectraplex(),
        np.eye(2, dtype=np.complex64) / 2,
        SPIN + np.eye(2),
        SPIN,
    ),
    "transport": (H, jm.Birkhoff(), np.full((2, 2), 0.5, np.float32), PLAN, PLAN),
    "potential": (
        jm.from_potential(lambda x: jnp.sum(jnp.cosh(x))),
        None,
        [0, 0],
        [1, -0.5],
        [1, -0.5],
    ),
}
PAIRS = [
    ("accelerated", "hermitian"),
    ("accelerated", "transport"),
    ("primal_stabilized", "transport"),
    ("primal_stabilized", "hermitian"),
    ("dual_averaging", "hermitian"),
    ("optimistic", "potential"),
    ("adaptive", "hermitian"),
    ("adaptive", "potential"),
    ("mirror_prox", "transport"),
]


@pytest.mark.parametrize(("name", "problem"), PAIRS)
def test_each_method_finds_the_nearest_point(name, problem):
    geometry, constraint, x0, target, right = PROBLEMS[problem]
    opt = GENERAL[name](None if name == "adaptive" else 0.5, geometry, constraint)

    def loss(x, _):
        return jnp.sum(jnp.real(jnp.conj(x - np.array(target)) * (x - np.array(target)))) / 2

    assert_allclose(jm.run_online(opt, loss, x0, np.arange(300)).params, right, atol=1e-4)


def test_matrix_hedge_at_a_falling_rate(rng, x64):
    losses = rng.normal(size=(9, 3, 3))
    losses += losses.mT
    opt = jm.online_mirror_descent(lambda t: (t + 1.0) ** -0.5, jm.VonNeumann(), jm.Spectraplex())
    right = expm(-losses.sum(0) / np.sqrt(10))
    assert_allclose(trajectory(opt, np.eye(3) / 3, losses)[0][-1], right / np.trace(right), 1e-9)


@pytest.mark.parametrize(
    ("geometry", "constraint", "x0", "right"),
    [
        (jm.Euclidean(), jm.L2Ball(300), np.zeros(5), 300 / np.sqrt(2)),
        (jm.Euclidean(), jm.L1Ball(1e-3), np.zeros(5), 1e-3 / np.sqrt(2)),
        (jm.VonNeumann(), jm.Spectraplex(), np.eye(4) / 4, np.sqrt(np.log(4))),
        (H, jm.Birkhoff(), np.full((3, 3), 1 / 3), np.sqrt(3 * np.log(3))),
        (jm.Euclidean(), None, np.zeros(5), 1),
    ],
)
def test_the_adaptive_method_measures_the_set(geometry, constraint, x0, right):
    state = jm.adaptive_mirror_descent(geometry, constraint).init(x0)
    assert_allclose(optax.tree.get(state, "reach"), right, rtol=1e-2)


def shrink(x, amount):
    return np.sign(x) * np.maximum(np.abs(x) - amount, 0)


def rate(t):
    return (t + 1.0) ** -0.5


RECURRENCES = {
    jm.online_mirror_descent: lambda x, g, total, t: shrink(
        rate(t + 1) / rate(t) * (x - rate(t) * g), 0.3 * rate(t + 1)
    ),
    primal_stabilized: lambda x, g, total, t: (
        rate(t + 1) / rate(t) * shrink(x - rate(t) * g, 0.3 * rate(t))
    ),
    jm.dual_averaging: lambda x, g, total, t: -rate(t + 1) * shrink(total, 0.3 * (t + 1)),
}


@pytest.mark.parametrize("make", RECURRENCES)
def test_the_weight_of_a_penalty(make, dtype, rng):
    gradients, x = rng.normal(size=(12, 6)).astype(dtype), np.zeros(6, dtype)
    xs, _ = trajectory(make(rate, jm.Euclidean(), penalty=jm.L1(0.3)), x, gradients)
    for t, (g, total) in enumerate(zip(gradients, gradients.cumsum(0), strict=True)):
        x = RECURRENCES[make](x, g, total, t)
        assert_allclose(xs[t], x, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("opt", "strength"),
    [
        (jm.accelerated_mirror_descent(1, jm.Euclidean(), penalty=jm.L1(0.5)), 0),
        (jm.optimistic_mirror_descent(0.3, jm.Euclidean(), penalty=jm.L1(0.5)), 0),
        (jm.mirror_prox(0.5, jm.Euclidean(), penalty=jm.L1(0.5)), 0),
        (jm.adaptive_mirror_descent(jm.Euclidean(), penalty=jm.L1(0.5)), None),
        (jm.magnetic_mirror_descent(1, jm.Euclidean(), strength=2, penalty=jm.L1(0.5)), 2),
    ],
)
def test_the_fixed_point_with_a_penalty(opt, strength):
    target = np.array([2, -1, 0.25])
    run = jm.run_online(opt, lambda x, _: jnp.sum((x - target) ** 2) / 2, [0] * 3, np.arange(3000))
    if strength is None:  # the gradient never vanishes, so the pull to the start fades as 1/√t
        assert_allclose(run.params, shrink(target, 0.5), atol=0.05)
    else:
        assert_allclose(run.params, shrink(target, 0.5) / (1 + strength), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: jm.adaptive_mirror_descent(jm.Hypentropy(s), jm.Box(-1, 1)),
        lambda s: jm.adaptive_mirror_descent(jm.Euclidean(), jm.L2Ball(1 + s)),
        lambda s: jm.adaptive_mirror_descent(H, jm.Simplex(upper=s)),
    ],
)
def test_the_measured_radius_has_a_derivative(make, x64):
    @jax.jit
    @jax.value_and_grad
    def final(s):
        gradients = np.array([[0.3, 0.1, 0], [-0.4, 0.2, 0.1], [0.3, -0.1, 0.4]])
        return trajectory(make(s), np.array([0.3, 0.3, 0.4]), gradients)[0].sum(0) @ np.arange(3)

    assert_allclose(final(0.6)[1], (final(0.6 + 1e-4)[0] - final(0.6 - 1e-4)[0]) / 2e-4, rtol=1e-3)
