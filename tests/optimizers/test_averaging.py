"""Averaged iterates, the accelerated method, and stochastic runs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import jaxmirror as jm
from tests.optimizer_catalogue import trajectory

H, K = jm.Entropy(), jm.Simplex()


def average_of(points, weights=None):
    stage = jm.average_iterates(weights)
    update = lambda state, x: (stage.update(None, state, x)[1], None)  # noqa: E731
    return jm.averaged(jax.lax.scan(update, stage.init(points[-1]), points)[0])


@pytest.mark.parametrize("weights", [None, lambda t: (t + 1.0) ** -0.5, lambda t: 1.0 * (t > 49)])
def test_weighted_averages(weights, dtype, rng):
    points = rng.normal(size=(100, 3)).astype(dtype)
    right = np.average(np.float64(points), 0, weights and weights(np.arange(100)))
    assert_allclose(average_of(points, weights), right, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "length"), [(jnp.float32, 4_000_000), (jnp.bfloat16, 10_000)])
def test_a_long_average_does_not_stall(dtype, length):
    points = jnp.repeat(jnp.array([1, 1.0625], dtype), length // 2)
    average = average_of(points)
    assert average.dtype == dtype
    assert_allclose(float(average), 1.03125, rtol=float(jnp.finfo(dtype).eps))


def test_an_average_meets_the_bounds_that_the_iterates_meet(rng):
    points = np.r_[rng.uniform(0.1, 9, (1, 500)), np.full((50, 500), 0.1)].astype(np.float32)
    assert_array_equal(average_of(points, lambda t: 1.0 * t), np.float32(0.1))


def test_averaged_reads_any_state():
    x = {"w": jnp.ones(2) / 2}
    wrapped = optax.MultiSteps(optax.chain(optax.adam(1), jm.average_iterates()), 2)
    assert_array_equal(jm.averaged(wrapped.init(x))["w"], x["w"])
    assert jm.averaged(jm.hedge().init(x), x) is x
    with pytest.raises(ValueError, match="keeps no average"):
        jm.averaged(jm.hedge().init(x))


@pytest.mark.parametrize("exponent", [1, 1.5, 2])
def test_acceleration_follows_its_recurrence(exponent, dtype, rng):
    gradients = rng.normal(size=(25, 4)).astype(dtype)
    opt = jm.accelerated_mirror_descent(0.1, H, K, exponent=exponent)
    ys, state = trajectory(opt, np.full(4, 0.25, dtype), gradients)
    logits, x, tol = np.zeros(4), 0, 100 * np.finfo(dtype).eps
    for k, (gradient, y) in enumerate(zip(np.float64(gradients), np.asarray(ys), strict=True)):
        share, ahead = exponent / (k + exponent), exponent / (k + 1 + exponent)
        logits -= 0.1 * share ** (1 - exponent) * gradient
        x = (1 - share) * x + share * softmax(logits)
        assert_allclose(y, (1 - ahead) * x + ahead * softmax(logits), atol=tol)
    assert_allclose(jm.averaged(state), x, atol=tol)


@pytest.mark.parametrize("geometry", [H, jm.Euclidean()], ids=str)
def test_acceleration_meets_a_bound_that_plain_steps_miss(geometry, dtype, rng):
    A, best, steps = rng.normal(size=(40, 40)), softmax(2 * rng.normal(size=40)), 1000
    A *= np.logspace(0, -3, 40)[:, None]
    smoothness = np.abs(A.T @ A).max() if geometry is H else np.linalg.norm(A, 2) ** 2
    distance = best @ np.log(40 * best) if geometry is H else np.sum((best - 1 / 40) ** 2) / 2

    def loss(x, _=None):
        return jnp.sum((A @ (x - best)) ** 2) / 2

    def error(make):
        opt = make(1 / smoothness, geometry, K)
        run = jm.run_online(opt, loss, np.full(40, 1 / 40), np.arange(steps))
        return loss(jm.averaged(run.state, run.params))

    bound = 4 * smoothness * distance / (steps + 1) ** 2
    assert error(jm.accelerated_mirror_descent) <= bound < error(jm.mirror_descent)


def test_minibatches_meet_the_bound_for_the_average(dtype, rng):
    features, best, steps = rng.uniform(-1, 1, (200, 20)), softmax(2 * rng.normal(size=20)), 2000

    def loss(x, batch):
        return jnp.mean(jnp.abs(batch["features"] @ x - batch["target"]))

    data = {"features": features, "target": features @ best}
    opt = jm.mirror_descent(np.sqrt(2 * np.log(20) / steps), H, K)

    def error(key):
        run = jm.run_stochastic(opt, loss, np.full(20, 0.05), key, steps, data=data, batch_size=4)
        return loss(run.average, data)

    errors = jax.vmap(error)(jax.random.split(jax.random.key(0), 8))
    assert errors.mean() <= np.sqrt(2 * np.log(20) / steps) < loss(np.full(20, 0.05), data)
    assert len(np.unique(errors)) == 8


def test_each_step_gets_a_fresh_key_and_a_run_carries_on(dtype):
    def loss(x, key):
        return (x - jax.random.normal(key)) ** 2 / 2

    # At the rate 1/t, the iterate is the mean of the draws.
    opt, keys = jm.mirror_descent(lambda t: 1 / (t + 1.0), jm.Euclidean()), jax.random.key(1)
    keys = jax.random.split(keys)
    run = jm.run_stochastic(opt, loss, 7.0, keys[0], 30, weights=lambda t: t)
    run = jm.run_stochastic(
        opt, loss, run.params, keys[1], 30, weights=lambda t: t, state=run.state
    )
    draws = np.ravel([jax.vmap(jax.random.normal)(jax.random.split(key, 30)) for key in keys])
    tol = 50 * np.finfo(dtype).eps
    assert_allclose(run.params, draws.mean(), atol=tol)
    assert_allclose(run.average, draws.cumsum()[:-1].sum() / np.arange(60).sum(), atol=tol)


def stochastic(steps=1, **options):
    return jm.run_stochastic(jm.hedge(), jnp.dot, [1], jax.random.key(0), steps, **options)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: stochastic(steps=1e3), "Python integer"),
        (lambda: stochastic(batch_size=2), "needs data"),
        (lambda: stochastic(data=np.zeros((0, 1))), "no rows"),
        (lambda: stochastic(data=(np.zeros(2), np.zeros(3))), "same number of rows"),
        (lambda: jm.average_iterates(0.5), "is a schedule"),
        (lambda: average_of(np.ones(2), lambda t: -1), "negative"),
        (lambda: jm.accelerated_mirror_descent(1, H, exponent=0), "exponent >= 1"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


def test_the_averages_of_groups_are_put_together():
    def averaging(rate):
        return optax.chain(jm.mirror_descent(rate, jm.Euclidean()), jm.average_iterates())

    inner = optax.partition(
        {1: averaging(1.0), 2: averaging(2.0)}, {"a": {"u": 1, "v": 2}, "b": 1, "c": 1}
    )
    opt = optax.partition(
        {"in": inner, "b": averaging(3.0), "c": optax.sgd(4.0)}, {"a": "in", "b": "b", "c": "c"}
    )
    params = jax.tree.map(jnp.float32, {"a": {"u": 0, "v": 0}, "b": 0, "c": 0})
    xs, state = trajectory(opt, params, jax.tree.map(lambda _: np.ones(3, np.float32), params))
    right = {"a": {"u": -1, "v": -2}, "b": -3}
    assert jm.averaged(state) == {**right, "c": optax.MaskedNode()}
    assert jm.averaged(state, default=jax.tree.map(lambda x: x[-1], xs)) == {**right, "c": -12}
