"""Optimizers on real data, against published values."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import jaxmirror as jm


def log_wealth(rate, market):
    opt = jm.mirror_descent(rate, jm.Entropy(), jm.Simplex())
    uniform = jnp.full_like(market[0], 1 / market.shape[1])
    return -jm.run_online(opt, lambda x, day: -jnp.log(day @ x), uniform, market).losses


def test_exponentiated_gradient_on_nyse(data, dtype):
    market = data("olps_nyse_o")["X"].astype(dtype)
    rates = np.linspace(0.001, 1, 1000, dtype=dtype)
    lanes = jax.jit(jax.vmap(log_wealth, (0, None)))(rates, market)
    for daily in (log_wealth(0.05, market), lanes[49]):
        wealth = np.exp(np.sum(np.asarray(daily), dtype=float))
        assert_allclose(wealth, 27.094890, atol=5e-7 if dtype is np.float64 else 2e-3, rtol=0)


def test_exponentiated_gradient_on_djia(data, x64):
    djia = data("olps_djia")
    lanes = jax.vmap(log_wealth, (0, None))(np.linspace(0.001, 1, 1000), djia["X"])
    for daily in (log_wealth(0.05, djia["X"]), lanes[49]):
        assert_allclose(np.exp(np.cumsum(daily)), djia["published_wealth_eg"], atol=5e-7, rtol=0)


def test_burg_steps_on_a_poisson_problem(data, x64):
    problem = data("poisson_200x100")
    A, b = problem["A"], problem["b"]

    def loss(x, _):
        return jnp.sum(b * jnp.log(b / (A @ x)) - b + A @ x)

    opt = jm.mirror_descent(1 / b.sum(), jm.Burg())
    run = jm.run_online(opt, loss, problem["x0"], np.arange(9000))
    assert_allclose(loss(run.params, None), 1.43090824e-3, rtol=1e-8)
