"""`minimize` on real problems, with no setting but `tol`, against published minima."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from numpy.testing import assert_allclose

import jaxmirror as jm

pytestmark = [pytest.mark.usefixtures("quick_compile"), pytest.mark.slow]

K = jm.Simplex()
USUAL = [None, jm.Entropy()]
ALL = [*USUAL, jm.Burg(), jm.Tsallis(0.5)]


def mixture(x, L, w):
    return -w @ jnp.log(L @ x)


def poisson(x, A, b, lam):
    return jnp.sum(b * jnp.log(b / (A @ x)) - b + A @ x) + lam / 2 * x @ x


@pytest.mark.parametrize("geometry", ALL, ids=str)
@pytest.mark.parametrize(("name", "wealth"), [("nyse_o", 250.597075), ("djia", 1.239928)])
def test_best_constant_portfolio(data, x64, geometry, name, wealth):
    X = data(f"olps_{name}")["X"]
    sol = jm.minimize(
        mixture, np.ones(X.shape[1]), geometry, K, args=(X, np.ones(len(X))), tol=1e-9
    )
    assert sol.converged and sol.steps < 200
    assert_allclose(np.exp(-sol.value), wealth, atol=1e-6, rtol=0)


def test_best_constant_portfolio_in_float32(data):
    X = data("olps_nyse_o")["X"]
    sol = jm.minimize(mixture, np.ones(36), constraint=K, args=(X, np.ones(len(X))))
    assert sol.converged and sol.params.dtype == np.float32
    x = np.asarray(sol.params, float)
    assert np.log(250.597075) - np.sum(np.log(X @ x / x.sum())) <= sol.gap <= 5e-3


@pytest.mark.parametrize("geometry", USUAL, ids=str)
@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_the_portfolio_s_derivative(data, x64, geometry, differentiate):
    X = data("olps_djia")["X"]

    def weight(theta):
        def loss(x):
            return -jnp.mean(jnp.log(X @ x)) - theta * x[2]

        return jm.minimize(loss, np.ones(30) / 30, geometry, K, tol=1e-12).params[2]

    assert_allclose(differentiate(weight)(0.0), 3071.6064, atol=1e-3, rtol=0)


@pytest.mark.parametrize("geometry", ALL, ids=str)
def test_d_optimal_design(data, x64, geometry):
    V = data("dopt_gauss80x200")["V"]
    sol = jm.minimize(
        lambda x: -jnp.linalg.slogdet(V.T * x @ V)[1], np.ones(200), geometry, K, tol=1e-8
    )
    assert sol.converged
    assert_allclose(sol.value, 17.58491016, atol=2e-8, rtol=0)


@pytest.mark.parametrize("geometry", [*USUAL, jm.Burg()], ids=str)
@pytest.mark.parametrize(
    ("name", "minimum"),
    [("poisson_200x100", 1.17056862e-5), ("poisson_l2_100x1000", 1.06341907e-6)],
)
def test_poisson(data, x64, geometry, name, minimum):
    d = data(name)
    args = d["A"], d["b"], float(d.get("lam", 0))
    sol = jm.minimize(poisson, d["x0"], geometry, jm.NonNegative(), args=args, tol=1e-11)
    assert sol.converged
    assert_allclose(sol.value, minimum, rtol=1e-7)


@pytest.mark.parametrize("geometry", USUAL, ids=str)
@pytest.mark.parametrize(("name", "minimum"), [("tacks", 2.00086157), ("flashr", 0.78694791)])
def test_mixtures(data, x64, geometry, name, minimum):
    d = data(f"mixture_{name}")
    sol = jm.minimize(
        mixture, np.ones(d["L"].shape[1]), geometry, K, args=(d["L"], d["w"]), tol=1e-9
    )
    assert sol.converged
    assert_allclose(sol.value, minimum, atol=1e-8, rtol=0)


@pytest.mark.parametrize("geometry", USUAL, ids=str)
def test_z_channel_capacity(dtype, geometry):
    def capacity(crossover):
        W = jnp.array([[1, 0], [crossover, 1 - crossover]])
        sol = jm.minimize(
            lambda p: jnp.sum(xlogy(p @ W, p @ W)) - p @ jnp.sum(xlogy(W, W), 1),
            [1, 0],
            geometry,
            K,
        )
        return -sol.value / np.log(2), sol.converged

    bits, converged = jax.vmap(capacity)(np.array([0.5, 0.1], dtype))
    assert converged.all()
    assert_allclose(bits, [0.321928095, 0.762848252], atol=1e-9 + 4 * np.finfo(dtype).eps, rtol=0)
