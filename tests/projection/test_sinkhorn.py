"""Doubly stochastic and transport layers."""

import jax
import jax.numpy as jnp
import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

import jaxmirror as jm

pytestmark = pytest.mark.usefixtures("quick_compile")

H = jm.Entropy()
slow = pytest.mark.slow


@jax.jit
def layer(scores):
    return jm.regularized_argmax(scores, H, jm.Birkhoff())


def with_known_answer(rng, shape, spread):
    """Doubly stochastic matrices, some nearly permutations, and scores that hide them."""
    count, n, _ = shape
    weights = jax.nn.softmax(spread * rng.normal(size=(count, 3 * n))).astype(float)
    permutations = np.eye(n)[rng.permuted(np.tile(np.arange(n), (count, 3 * n, 1)), axis=-1)]
    x = np.einsum("bk,bkij->bij", weights / weights.sum(1, keepdims=True), permutations)
    with np.errstate(divide="ignore"):
        return x, np.log(x) + rng.normal(size=(count, n, 1)) * 20 + rng.normal(size=(count, 1, n))


@pytest.mark.parametrize("shape", [(100, 4, 4), pytest.param((100, 30, 30), marks=slow)])
def test_easy_hard_masked_and_hopeless_matrices_in_one_batch(shape, dtype, rng):
    eps, n = np.finfo(dtype).eps, shape[-1]
    right, scores = with_known_answer(rng, shape, np.geomspace(0.1, 30, shape[0])[:, None])
    scores[7, 0], scores[8, :2, 1:], right[7:9] = np.nan, -np.inf, np.nan
    assert_allclose(layer(scores.astype(dtype)), right, atol=100 * eps)

    scores = (rng.normal(size=shape) * np.geomspace(1, 1000, shape[0])[:, None, None]).astype(dtype)
    x = np.asarray(layer(scores + 300))
    assert jm.Birkhoff().contains(x)
    for z, plan in zip(scores, x, strict=True):
        best = z[linear_sum_assignment(z, maximize=True)].sum()
        # The entropy's range bounds what it can cost.
        assert -100 * eps * abs(best) <= best - np.sum(z * plan) <= n * np.log(n)


@slow
def test_sharp_scores_with_masses_of_every_size(rng):
    rows, cols = (np.float32(rng.dirichlet(np.full(n, 0.1), 2000)) for n in (3, 7))
    scores = rng.normal(size=(2000, 3, 7)) * np.geomspace(1, 1e4, 2000)[:, None, None]
    x = np.asarray(jm.regularized_argmax(scores, H, jm.Transport(rows, cols)), float)
    assert_allclose(x.sum(2), rows, rtol=1e-6, atol=1e-30)
    assert_allclose(x.sum(1), cols, rtol=2e-5, atol=1e-30)


@slow
def test_nested_and_mixed_batches(rng):
    right, scores = with_known_answer(rng, (24, 3, 3), 5)
    scores, totals = np.float32(scores).reshape(2, 3, 4, 3, 3), np.float32([1, 2])

    def scaled(z, total):
        return jm.regularized_argmax(z, H, jm.Transport(*[total * jnp.ones(3)] * 2))

    x = jax.jit(jax.vmap(jax.vmap(scaled, (None, 0)), (1, None), 2))(scores, totals)
    assert_allclose(x, np.multiply.outer(totals, right.reshape(scores.shape)), atol=2e-5)


@pytest.mark.parametrize("shape", [(3, 5), pytest.param((40, 30), marks=slow)])
def test_derivatives_in_scores_and_masses_with_some_of_them_zero(shape, x64, rng):
    scores, direction, weights = rng.normal(size=(3, *shape))
    scores[1, 2] = -np.inf
    (rows, more_rows), (cols, more_cols) = (rng.dirichlet(np.ones(n), 2) for n in shape)
    rows[0], cols[1] = 0, 0

    def given(t):
        masses = rows + t * more_rows, cols + t * more_cols
        return scores + t * direction, *(m / m.sum() for m in masses)

    def ours(t):
        z, *masses = given(t)
        return jnp.sum(weights * jm.regularized_argmax(z, H, jm.Transport(*masses)))

    def theirs(t):
        z, *masses = given(t)
        return np.sum(weights * ot.sinkhorn(*masses, -z, 1.0, stopThr=1e-15, warn=False))

    derivatives = jax.jit(lambda t: jax.jvp(jax.value_and_grad(ours), (t,), (1.0,)))
    for t in (1e-30, 0.3):  # POT cannot start from a zero
        (value, reverse), (forward, second) = derivatives(round(t, 1))
        ahead = np.array([theirs(t + k * 1e-4) for k in range(4)])
        assert_allclose(value, ahead[0], rtol=1e-11)
        assert_allclose([forward, reverse], ahead @ [-11, 18, -9, 2] / 6e-4, rtol=1e-7)
    assert_allclose(second, ahead @ [2, -5, 4, -1] / 1e-8, rtol=1e-4)


@slow
def test_gradients_in_float32_are_those_in_float64_however_sharp(x64, rng):
    scores = np.float32(rng.normal(size=(64, 5, 5)) * np.geomspace(1, 1000, 64)[:, None, None])
    weights = np.float32(rng.normal(size=scores.shape))
    gradient = jax.jit(jax.grad(lambda z: jnp.sum(weights * layer(z))))
    assert_allclose(gradient(scores), gradient(scores.astype(float)), atol=1e-5, equal_nan=False)
