"""`vmap` of a run puts the batch last. It must give what a loop over the batch gives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxmirror as jm
from jaxmirror._jax import kernels
from tests.optimizer_catalogue import bare_chain

H, K = jm.Entropy(), jm.Simplex()
LANES = 70  # a full group and a part of one
RATES = np.linspace(0.1, 1, LANES)
MARKET = np.exp(np.random.default_rng(0).normal(size=(12, 2, 3)) / 4)
X0 = np.full((2, 3), 1 / 3)


def log_loss(x, day):
    return -jnp.sum(jnp.log(jnp.sum(day * x, -1))) + x[0] @ x[1]


CASES = {
    "rate": lambda r: (jm.mirror_descent(r, H, K), X0, MARKET),
    "schedule": lambda r: (jm.hedge(lambda t: r / (t + 1.0)), X0, MARKET),
    "data": lambda r: (jm.hedge(), X0, MARKET**r),
    "start": lambda r: (bare_chain(0.5, H, K), jax.nn.softmax(r * MARKET[0]), MARKET),
    "set": lambda r: (jm.dual_averaging(1.0, jm.Tsallis(r), jm.Simplex(upper=0.4)), X0, MARKET),
    "optax": lambda r: (optax.adam(r / 100), X0, MARKET),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_lane_is_its_own_run(case, x64):
    @jax.jit
    def run(r):
        opt, x0, rounds = case(r)
        result = jm.run_online(opt, log_loss, x0, rounds, iterates=True)
        # A checksum of the parameters changes with their last bits.
        return [leaf for leaf in jax.tree.leaves(result) if leaf.dtype != np.uint32]

    chex.assert_trees_all_close(
        jax.vmap(run)(RATES), jax.lax.map(run, RATES), rtol=1e-9, atol=1e-12
    )


def total(rate):
    x0 = np.array([[0, 0.5, 0.5]] * 2)
    return jm.run_online(jm.mirror_descent(rate, H, K), log_loss, x0, MARKET).losses.sum()


def test_derivatives_and_nested_batches(x64):
    values = jax.vmap(jax.vmap(total))(RATES + np.array([[1e-4], [0], [-1e-4]]))
    slopes, bends = (values[0] - values[2]) / 2e-4, np.diff(values, 2, axis=0)[0] / 1e-8
    assert_allclose(jax.grad(lambda rates: jax.vmap(total)(rates).sum())(RATES), slopes, atol=1e-7)
    assert_allclose(jax.vmap(jax.hessian(total))(RATES), bends, atol=1e-5)


def test_lanes_keep_the_dual_point_and_keep_their_nan_to_themselves():
    losses = np.repeat(np.float32([[0, 1], [1, 0]]), [1000, 999], axis=0)
    rates = np.r_[-1, np.arange(1, LANES) / 8].astype(np.float32)
    runs = jax.vmap(lambda r: jm.run_online(jm.hedge(r), jnp.dot, [0.5, 0.5], losses))(rates)
    assert np.isnan(runs.params[0]).all()
    assert_allclose(runs.params[1:], softmax(np.outer(rates[1:], [0, -1]), 1), atol=1e-5)


def test_the_kernels_agree_with_numpy(dtype, rng):
    x = rng.normal(size=(7, 200)).astype(dtype) * 10.0 ** rng.integers(-9, 9, (7, 200))
    x = x.astype(dtype)
    x[:, :5], x[3, 1:5] = -np.inf, [np.nan, -np.nan, np.inf, 0]
    assert_array_equal(jax.jit(kernels.greatest, static_argnums=1)(x, (0,)), x.max(0))
    assert_array_equal(jax.jit(kernels.least, static_argnums=1)(-x, (0,)), (-x).min(0))
    assert_allclose(kernels.total(np.abs(x), (0,)), np.abs(x).sum(0), rtol=7 * np.finfo(dtype).eps)


@pytest.mark.parametrize("exp", [kernels.exp, jax.jit(kernels.exp)], ids=["eager", "jit"])
def test_exp_is_good_to_rounding(exp):
    x = np.linspace(-87.33, 88.72, 10**6, dtype=np.float32)
    assert_allclose(exp(x), np.exp(np.float64(x)), rtol=2**-23 * 1.5)
    edges = np.float32([-np.inf, -1e30, -104, 0, 88.73, 1e30, np.inf, np.nan])
    assert_array_equal(exp(edges), [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan])


def test_a_sweep_inside_shard_map():
    def losses(rate, market):
        return jm.run_online(jm.hedge(rate), log_loss, X0, market).losses

    arguments = jnp.array(RATES), jnp.array(MARKET ** RATES[:, None, None, None])
    spec = jax.P("lanes")
    mesh = jax.sharding.Mesh(jax.devices()[:1], "lanes")
    spread = jax.shard_map(jax.vmap(losses), mesh=mesh, in_specs=spec, out_specs=spec)
    assert_allclose(jax.jit(spread)(*arguments), jax.vmap(losses)(*arguments), rtol=1e-5)


def test_a_run_that_carries_on_follows_edited_parameters():
    for opt in (jm.hedge(1.0), jm.dual_averaging(1.0, H, K)):
        state = jm.run_online(opt, jnp.dot, [0.5, 0.5], [[0, 500]]).state
        run = jm.run_online(opt, jnp.dot, [0.2, 0.8], [[0, 1], [0, 1]], state=state)
        assert_allclose(run.params, softmax(np.log([0.2, 0.8]) - [0, 2]), rtol=1e-6)


def test_a_loss_is_what_it_would_be_alone_at_the_ends_of_float32():
    rows = np.float32([[-87.3, -87.1, -87.2], [88.7, 0, -200], [np.inf, 0, 1], [np.nan, 0, 1]])

    def loss(x, row):
        return jnp.log(jnp.sum(jnp.exp(row + 0 * x))) + jnp.max(row + x) - jnp.min(row + x)

    def run(rate):
        return jm.run_online(optax.set_to_zero(), loss, rate * jnp.ones(3), rows).losses

    rates = RATES.astype(np.float32)
    assert_allclose(jax.vmap(run)(rates), jax.lax.map(run, rates), rtol=1e-6)
