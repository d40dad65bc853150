"""Regret against the best point in hindsight, and against comparators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxmirror as jm

K = jm.Simplex()
LOSSES = np.random.default_rng(0).uniform(size=(50, 3))
UNIFORM = np.full(3, 1 / 3)


def hedged(rate=1.0):
    return jm.run_online(jm.hedge(rate), jnp.dot, UNIFORM, LOSSES)


def test_a_batch_of_runs_against_the_best_expert(dtype):
    runs = jax.vmap(hedged)(jnp.array([0.1, 100, jnp.nan]))
    right = np.cumsum(runs.losses - LOSSES[:, LOSSES.sum(0).argmin()], 1)
    assert_allclose(
        jm.regret(runs, jnp.dot, LOSSES, constraint=K), right, atol=500 * np.finfo(dtype).eps
    )


def test_against_one_point_or_a_sequence(dtype):
    run, leaders = hedged(), np.eye(3)[LOSSES.argmin(1)]
    for comparator, paid in [([0, 1, 0], LOSSES[:, 1]), (leaders, LOSSES.min(1))]:
        ours = jm.regret(run, jnp.dot, LOSSES, comparator=comparator)
        assert_allclose(ours, np.cumsum(run.losses - paid), atol=50 * np.finfo(dtype).eps)


def test_against_the_best_constant_portfolio(data, x64):
    market = data("olps_nyse_o")["X"]

    def loss(x, day):
        return -jnp.log(day @ x)

    run = jm.run_online(jm.hedge(0.05), loss, np.full(36, 1 / 36), market)
    curve = jm.regret(run, loss, market, constraint=K)
    assert_allclose(curve[-1], np.log(250.597075 / 27.094890), atol=1e-7)


def test_no_best_point_is_an_error_or_nan():
    def unbounded(run):
        return jm.regret(run, jnp.dot, LOSSES, geometry=jm.Euclidean(), max_steps=20)

    with pytest.raises(ValueError, match="was not found"):
        unbounded(hedged())
    assert np.isnan(jax.jit(unbounded)(hedged())).all()


@pytest.mark.parametrize(
    ("rounds", "options", "cause"),
    [
        (LOSSES, {}, "either a comparator"),
        (LOSSES, {"comparator": UNIFORM, "constraint": K}, "either a comparator"),
        (LOSSES, {"comparator": 1}, "comparator has shapes"),
        (LOSSES[:1], {"comparator": UNIFORM}, "has 50 rounds"),
    ],
)
def test_mistakes_name_their_cause(rounds, options, cause):
    with pytest.raises(ValueError, match=cause):
        jm.regret(hedged(), jnp.dot, rounds, **options)
