"""Mirror prox, optimism and the magnet, in zero-sum games."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxmirror as jm
from tests.optimizer_catalogue import trajectory

H, K = jm.Entropy(), jm.Simplex()
SHIFTED_RPS = np.array([[0, 1, -2], [-1, 0, 1], [2, -1, 0.0]])
EQUILIBRIUM = [0.25, 0.5, 0.25]


def self_play(opt, A, steps):
    """x maximises xᵀAy and y minimises it."""

    def loss(players, _):
        x, y = players
        return x @ -A @ jax.lax.stop_gradient(y) + jax.lax.stop_gradient(x) @ A @ y

    return jm.run_online(opt, loss, tuple(np.full(n, 1 / n) for n in A.shape), np.arange(steps))


@pytest.mark.parametrize("precision", [2, 5, 10, 20])
def test_the_logit_equilibria_of_kuhn_poker(data, precision, x64):
    game = data("kuhn_poker")
    A, strength = game["A"], 1 / precision
    opt = jm.magnetic_mirror_descent(strength / np.abs(A).max() ** 2, H, K, strength=strength)
    x, y = self_play(opt, A, 20_000).params
    assert_allclose(x, game[f"gambit{precision}_x"], atol=1e-6, rtol=0)
    assert_allclose(y, game[f"gambit{precision}_y"], atol=1e-6, rtol=0)


def test_a_magnet_tilts_the_equilibrium(dtype, rng):
    A, magnet = rng.uniform(-1, 1, (3, 4)), ([0.1, 0.2, 0.7], [0.5, 0, 0.25, 0.25])
    opt = jm.magnetic_mirror_descent(0.5, H, K, strength=0.5, magnet=magnet)
    x, y = map(np.float64, self_play(opt, A, 300).params)
    for ours, prior, gain in [(x, magnet[0], A @ y), (y, magnet[1], -x @ A)]:
        right = prior * np.exp(2 * gain)
        assert_allclose(ours, right / right.sum(), rtol=100 * np.finfo(dtype).eps)


def test_the_magnet_is_an_exact_prox_in_any_geometry():
    opt = jm.magnetic_mirror_descent(2.0, jm.Euclidean(), jm.Box(0, 1), strength=1.5, magnet=0.5)
    xs, _ = trajectory(opt, np.float32([1, 0]), np.float32([[0.25, 9]]))
    assert_allclose(xs[0], [(1 - 0.5 + 1.5) / 4, 0])


def test_mirror_prox_follows_its_recurrence_and_its_bound(dtype, rng):
    A, iterations = rng.uniform(-1, 1, (6, 9)), 300
    run = self_play(jm.mirror_prox(lambda k: 1 / (1 + 0.001 * k), H, K), A, 2 * iterations)
    u, v, trials, rates = np.zeros(6), np.zeros(9), [], 1 / (1 + 0.001 * np.arange(iterations))
    for rate in rates:
        x, y = softmax(u + rate * A @ softmax(v)), softmax(v - rate * softmax(u) @ A)
        u, v = u + rate * A @ y, v - rate * x @ A
        trials.append(np.r_[x, y])
    tol = 1000 * np.finfo(dtype).eps
    assert_allclose(np.concatenate(run.params), np.r_[softmax(u), softmax(v)], atol=tol)
    x, y = jm.averaged(run.state)
    assert_allclose(np.r_[x, y], np.average(trials, 0, rates), atol=tol)
    assert np.max(A @ y) - np.min(x @ A) <= np.log(6 * 9) / rates.sum()


def test_mirror_prox_returns_to_a_base_point_that_has_underflowed():
    gradients = np.float32([[0, 0], [0, 300], [0, 55], [0, -300]])
    xs, _ = trajectory(jm.mirror_prox(1.0, H, K), np.float32([0.5, 0.5]), gradients)
    assert_allclose(xs[-1], 0.5, rtol=1e-4)


@pytest.mark.parametrize("geometry", [H, jm.Euclidean()], ids=str)
def test_the_last_iterate_converges_where_plain_steps_cycle(geometry):
    def error(make):
        x, y = self_play(make(0.15, geometry, K), SHIFTED_RPS, 30_000).params
        return np.abs(np.array([x, y]) - EQUILIBRIUM).max()

    assert error(jm.mirror_prox) < 1e-3 and error(jm.optimistic_mirror_descent) < 1e-3
    assert error(jm.mirror_descent) > 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strength": -1}, "strength >= 0"),
        ({"magnet": [0.5, 0.25, 0.25]}, "does not broadcast"),
        ({"magnet": [-1, 2]}, "outside the domain"),
        ({"magnet": {"a": 1, "b": 2}}, "one array for each"),
        ({"learning_rate": optax.adam(1)}, "number or a schedule"),
    ],
)
def test_mistakes_name_their_cause(options, cause):
    x = jnp.ones(2) / 2
    with pytest.raises(ValueError, match=cause):
        opt = jm.magnetic_mirror_descent(
            **{"learning_rate": 1, "strength": 1} | options, geometry=H
        )
        opt.update(x, opt.init(x), x)
