"""Bandit play, against its published bounds and its own definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import jaxmirror as jm

T, ARMS, SEEDS = 4000, 4, 32
ROUNDS, UNIFORM, KEY = np.arange(1, T + 1), np.full(ARMS, 1 / ARMS), jax.random.key(0)


def lookup(arm, row):
    return row[arm]


@pytest.mark.parametrize(
    ("opt", "bound"),
    [
        (jm.exp3(), 2 * np.sqrt(ARMS * ROUNDS * np.log(ARMS))),
        (jm.tsallis_inf(), 4 * np.sqrt(ARMS * ROUNDS) + 1),
    ],
    ids=["exp3", "tsallis_inf"],
)
def test_the_mean_regret_is_under_the_bound_at_every_round(opt, bound, dtype, rng):
    independent = rng.uniform(size=(T, ARMS)) < [0.7, 0.7, 0.3, 0.7]
    switch = 1 - np.eye(ARMS)[1 * (ROUNDS > T / 4)]
    for table in np.array([independent, switch], dtype):
        runs = jax.vmap(lambda key, table=table: jm.run_bandit(opt, lookup, UNIFORM, table, key))(
            jax.random.split(KEY, SEEDS)
        )
        assert_array_equal(runs.losses, table[ROUNDS - 1, runs.arms])
        best = table.cumsum(0).min(1)
        assert np.all(np.mean(runs.losses, 0).cumsum() - best <= bound)
        assert table.mean(1).sum() - best[-1] > bound[-1]  # what not learning would cost


def test_tsallis_inf_follows_its_definition(dtype, rng):
    table = rng.uniform(size=(60, ARMS))
    run = jm.run_bandit(jm.tsallis_inf(), lookup, UNIFORM, table, KEY, iterates=True)
    totals = np.zeros(ARMS)
    for t, (x, arm) in enumerate(zip(np.float64(run.iterates), run.arms.tolist(), strict=True), 1):

        def weights(level, t=t):
            return 4 / (2 / np.sqrt(t) * (totals - level)) ** 2

        level = brentq(lambda z: weights(z).sum() - 1, -1e3, totals.min() - 1e-3, xtol=1e-14)
        assert_allclose(x, weights(level), rtol=200 * np.finfo(dtype).eps)
        totals[arm] += table[t - 1, arm] / x[arm]


def test_arms_are_drawn_from_the_probabilities():
    x = np.array([0, 0.1, 0.6, 0, 0.3, 0])
    run = jm.run_bandit(jm.exp3(0.0), lambda arm, _: 1.0, x, np.arange(20_000), KEY)
    assert np.all(np.abs(np.bincount(run.arms, minlength=6) / 20_000 - x) <= 0.03 * np.sqrt(x))


def test_the_estimate_is_unbiased(rng):
    x, losses = rng.dirichlet(np.ones(ARMS)), rng.uniform(size=ARMS)
    estimates = jm.bandit_gradient(np.tile(x, (ARMS, 1)), np.arange(ARMS), losses)
    assert_allclose(x @ estimates, losses, rtol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: jm.bandit_gradient([0.5, 0.5], 0, -1), "negative"),
        (lambda: jm.bandit_gradient([0.5, 0.5], 2, 1), "out of range"),
        (lambda: jm.bandit_gradient([0, 1], 0, 1), "no chance"),
        (lambda: jm.run_bandit(jm.exp3(), lookup, [1, 1], [[0, 1]], KEY), "sum to 1"),
        (lambda: jm.run_bandit(jm.exp3(), lookup, [0.5, 0.5], [[-1, -1]], KEY), "negative"),
        (lambda: jm.run_bandit(jm.exp3(), lookup, [0.5, 0.5], [[np.nan] * 2], KEY), "was NaN"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


@pytest.mark.parametrize("bad", [-1.0, np.nan])
def test_after_a_traced_bad_loss_no_arm_is_pulled(bad):
    run = jax.jit(lambda table: jm.run_bandit(jm.exp3(), lookup, UNIFORM, table, KEY))(
        jnp.array([[bad] * ARMS, [1.0] * ARMS])
    )
    assert np.isnan(run.params).all() and np.isnan(run.losses[1]) and run.arms[1] == -1
