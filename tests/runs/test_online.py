"""Online methods against published regrets, NumPy twins, and their bounds at every round."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

import jaxmirror as jm
from tests.optimizer_catalogue import OPTIMIZERS, primal_stabilized, trajectory

H, K = jm.Entropy(), jm.Simplex()
SWITCH = np.repeat([[0.0, 1.0], [1.0, 0.0]], [10_000, 20_000], axis=0)
T, N = 1500, 5
ROUNDS = np.arange(1, T + 1)
LOG_N = np.log(N)
UNIFORM = np.full(N, 1 / N)
plain = functools.partial(jm.online_mirror_descent, stabilization=None)


def anytime(experts):
    return lambda count: 2 * jnp.sqrt(np.log(experts) / (count + 1.0))


def regret_on_the_switch(opt, dtype):
    run = jm.run_online(opt, jnp.dot, np.array([0.5, 0.5], dtype), SWITCH.astype(dtype))
    return np.cumsum(np.float64(run.losses)) - SWITCH.cumsum(0).min(1)


@pytest.mark.parametrize(
    ("make", "right", "digits"),
    [
        (plain, 10000.755, 3),
        (jm.online_mirror_descent, 2.20396, 5),
        (primal_stabilized, -9593.550, 3),
        (jm.dual_averaging, 2.20396, 5),
    ],
)
def test_the_published_regrets_on_the_switch(make, right, digits, x64):
    assert round(regret_on_the_switch(make(anytime(2), H, K), float)[-1], digits) == right


@pytest.mark.parametrize("wrap", [lambda make: make, optax.inject_hyperparams], ids=["", "inject"])
@pytest.mark.parametrize("make", [jm.online_mirror_descent, primal_stabilized, jm.dual_averaging])
def test_the_switch_stays_under_the_bound_in_float32(make, wrap):
    regret = regret_on_the_switch(wrap(make)(anytime(2), H, K), np.float32)
    assert np.all(regret <= np.sqrt(np.arange(1, len(SWITCH) + 1) * np.log(2)))


@pytest.mark.parametrize(
    ("make", "right"), [(jm.online_mirror_descent, -0.504623), (jm.dual_averaging, -1)]
)
def test_stabilisation_and_averaging_differ_on_a_box(make, right, dtype):
    opt = make(lambda t: (t + 1.0) ** -0.5, jm.Euclidean(), jm.Box(-1, 1))
    xs, _ = trajectory(opt, dtype(0), np.array([1, 1, 1, 1, -1], dtype))
    assert_allclose(xs[-1], right, atol=5e-7)


def duel(opt, dtype, x0=UNIFORM):
    """Losses in [0, 1] and the points played, for random sequences and ones that watch x."""
    rng = np.random.default_rng(0)
    phases = np.eye(N)[(np.log(ROUNDS) // 1).astype(int) % N]
    tables = [
        *rng.uniform(size=(4, T, N)),
        *(rng.uniform(size=(4, T, N)) < rng.uniform(size=(4, 1, N))),
        1 - phases,
        phases,
        np.eye(N)[ROUNDS % N],
        np.sin(ROUNDS[:, None] / 100 + np.arange(N)) ** 2,
    ]
    kinds = np.array([0] * len(tables) + [1, 2, 3])

    def play(table, kind):
        def step(carry, row):
            x, state = carry
            rank = jnp.argsort(jnp.argsort(x))
            spiteful = [row, rank == N - 1, rank > 0, rank > N / 2]
            losses = jnp.stack(spiteful).astype(dtype)[kind]
            updates, state = opt.update(losses, state, x, value=losses @ x)
            return (x + updates, state), (losses, x)

        return jax.lax.scan(step, (x0.astype(dtype), opt.init(x0.astype(dtype))), table)[1]

    played = jax.vmap(play)(np.array(tables + tables[:3], dtype), kinds)
    losses, xs = (np.asarray(part, float) for part in played)
    return losses, xs, np.sum(losses * xs, -1).cumsum(1)[..., None] - losses.cumsum(1)


@pytest.mark.parametrize(
    "opt",
    [
        jm.hedge(anytime(N)),
        primal_stabilized(anytime(N), H, K),
        jm.dual_averaging(anytime(N), H, K),
    ],
)
def test_the_anytime_bound(opt, dtype):
    assert np.all(duel(opt, dtype)[2].max(-1) <= np.sqrt(ROUNDS * LOG_N))


class OwnLossRate:
    """√(ln n / (1 + the learner's loss so far)), as a schedule with state."""

    def init(self):
        return jnp.zeros(())

    def update(self, paid, value=0.0, **extra):
        return paid + value

    def __call__(self, paid, **extra):
        return jnp.sqrt(LOG_N / (1 + self.update(paid, **extra)))


def test_the_small_loss_bound(dtype):
    losses, _, regret = duel(optax.inject_hyperparams(jm.hedge)(OwnLossRate()), dtype)
    assert np.all(regret.max(-1) <= 2 * np.sqrt(losses.cumsum(1).min(-1) * LOG_N) + 8 * LOG_N)


def test_the_bound_of_adahedge(dtype):
    losses, xs, regret = duel(jm.hedge(), dtype)
    variance = (np.sum(xs * losses**2, -1) - np.sum(xs * losses, -1) ** 2).clip(0).cumsum(1)
    assert np.all(regret.max(-1) <= 2 * np.sqrt(variance * LOG_N) + 4 / 3 * LOG_N + 2)


def test_the_bound_of_multiplicative_weights(dtype):
    losses, _, regret = duel(jm.multiplicative_weights(0.05), dtype)
    assert np.all(regret <= LOG_N / 0.05 + 0.05 * (losses**2).cumsum(1))


def test_multiplicative_weights_survive_a_falling_rate():
    opt = jm.multiplicative_weights(lambda t: 0.5 / jnp.sqrt(t + 1.0))
    assert regret_on_the_switch(opt, np.float32)[-1] <= 2 * np.sqrt(len(SWITCH))


def test_the_optimistic_bound(dtype):
    losses, _, regret = duel(jm.optimistic_mirror_descent(1.0, H, K), dtype)
    errors = np.abs(np.diff(losses, axis=1, prepend=0)).max(-1)
    assert np.all(regret.max(-1) <= LOG_N + (errors**2).cumsum(1) / 2)


@pytest.mark.parametrize("geometry", [H, jm.Euclidean()], ids=str)
def test_the_adaptive_bound(geometry, dtype):
    losses, _, regret = duel(jm.adaptive_mirror_descent(geometry, K), dtype)
    if geometry is H:
        radius, norms = np.sqrt(LOG_N), np.ptp(losses, axis=-1) / 2
    else:
        radius, norms = np.sqrt((1 - 1 / N) / 2), np.sqrt(N) * losses.std(-1)
    bound = 2 * radius * np.sqrt((norms**2).cumsum(1)) + 2 * np.maximum.accumulate(norms, 1)
    assert np.all(regret.max(-1) <= bound)


def test_fixed_share_follows_a_best_expert_that_changes(dtype):
    changes, rate = 4, 0.5
    share, best = changes / (T - 1), np.arange(T) * (changes + 1) // T
    losses = 1 - np.eye(N, dtype=dtype)[best]
    stages = jm.mirror(H), jm.dual_step(rate), jm.inverse_mirror(H), jm.fixed_share(share)
    run = jm.run_online(optax.chain(*stages, jm.project(H, K)), jnp.dot, UNIFORM, losses)
    x, paid = UNIFORM, []
    for row in losses:
        paid.append(x @ row)
        x = (1 - share) * softmax(np.log(x) - rate * row) + share / N
    assert_allclose(run.losses, paid, rtol=1e-4)
    code = LOG_N + best * np.log(N / share) - (ROUNDS - 1 - best) * np.log1p(-share)
    assert np.all(np.cumsum(run.losses) <= code / -np.expm1(-rate))


def adahedge(losses):
    gap, totals, xs = 0.0, np.zeros(losses.shape[1]), []

    def mix(totals, rate):
        if rate == np.inf:
            return (totals == totals.min()) / np.sum(totals == totals.min()), totals.min()
        return softmax(-rate * totals), -logsumexp(-rate * totals, b=1 / len(totals)) / rate

    for row in losses:
        rate = np.log(len(row)) / gap if gap else np.inf
        x, before = mix(totals, rate)
        totals = totals + row
        gap += max(x @ row - (mix(totals, rate)[1] - before), 0)
        xs.append(x)
    return np.array(xs)


def test_hedge_with_no_rate_is_adahedge_at_any_scale_and_offset(dtype, rng):
    losses = rng.integers(0, 16, size=(3000, 4)).astype(float)
    losses[:2] = 3  # no information yet
    losses[1000:1200, 0] += 400  # underflows, and then leads
    losses[2000, 1:] += 85_000
    scales, offsets = np.array([[1, 2.0**-90, 2.0**90, 1], [0, 0, 0, -1e6]])[..., None]
    rows = (losses[:, None] * scales + offsets).astype(dtype)
    xs, _ = trajectory(jm.hedge(), np.full((4, 4), 0.25, dtype), rows)
    right = np.broadcast_to(adahedge(losses)[1:, None], xs[:-1].shape)
    assert_allclose(xs[:-1], right, atol=2e-4 if dtype is np.float32 else 1e-9)


def test_the_tuned_rate_stays_accurate_when_it_is_small():
    state = optax.tree.set(jm.hedge().init(UNIFORM), mixability_gap=jnp.array([1e4]))
    theta, losses = jnp.log(UNIFORM), np.float32([0, 0, 0, 0, 1e3])
    _, state = jm.hedge().update(losses, state, jnp.asarray(UNIFORM))
    right = 200 + logsumexp(np.float64(theta) - LOG_N / 1e4 * losses) * 1e4 / LOG_N
    assert_allclose(optax.tree.get(state, "mixability_gap") - 1e4, right, atol=2e-3)


def test_the_recurrences(dtype, rng):
    losses = rng.uniform(size=(20, N)).astype(dtype)
    totals, rates = losses.cumsum(0), (np.arange(1, 21)[:, None] + 1.0) ** -0.5
    lengths = np.sqrt(np.cumsum((np.ptp(losses, axis=1, keepdims=True) / 2) ** 2, 0))
    for opt, logits in [
        (jm.multiplicative_weights(0.9), np.log1p(-0.9 * losses).cumsum(0)),
        (
            jm.optimistic_mirror_descent(lambda t: (t + 1.0) ** -0.5, H, K, stabilization="dual"),
            -rates * (totals + losses),
        ),
        (jm.dual_averaging(lambda t: 0.1 * t, H, K), -np.arange(1, 21)[:, None] / 10 * totals),
        (jm.adaptive_mirror_descent(H, K), -np.sqrt(LOG_N) * totals / lengths),
        (jm.exp3(), -rates * np.sqrt(LOG_N / N) * totals),
    ]:
        xs, _ = trajectory(opt, UNIFORM.astype(dtype), losses)
        assert_allclose(xs, softmax(logits, axis=1), rtol=200 * np.finfo(dtype).eps)


def test_a_hint_replaces_the_last_gradient():
    opt, x = jm.optimistic_mirror_descent(1.0, jm.Euclidean()), jnp.zeros(2)
    first, state = opt.update(jnp.ones(2), opt.init(x), x, hint=[3, 4])
    second, _ = opt.update(jnp.array([3.0, 4.0]), state, x + first, hint=0)
    assert_array_equal(np.array([first, second]), [[-4, -5], [0, 0]])


def test_a_rate_that_warms_up_from_zero_and_falls():
    rates = jnp.array([0, 1, 2, 1, 1.0])
    opt = jm.online_mirror_descent(lambda t: rates[t], jm.Euclidean())
    assert_array_equal(trajectory(opt, np.float32(5), np.ones(4, np.float32))[0], [5, 4, 3.5, 2.5])


def test_dual_averaging_is_not_drowned_by_an_offset():
    losses = np.tile(np.float32([[1000, 1000.125], [1000.125, 1000]]), (5000, 1))
    xs, _ = trajectory(jm.dual_averaging(8.0, H, K), np.float32([0.5, 0.5]), losses)
    assert_allclose(xs[-2:], [softmax([0, -1]), [0.5, 0.5]], rtol=1e-6)


@pytest.mark.parametrize(
    "opt",
    [
        jm.hedge(),
        jm.hedge(anytime(3)),
        jm.multiplicative_weights(0.5),
        jm.dual_averaging(anytime(3), H, K),
        jm.optimistic_mirror_descent(anytime(3), H, K),
        jm.adaptive_mirror_descent(H, K),
        jm.magnetic_mirror_descent(0.5, H, K, strength=1),
    ],
)
def test_masks_and_zeros_stay_zero_and_nan_spreads(opt):
    losses = [[0, 1, np.inf, -5], [0, 1, 0, -5], [np.nan, 0, 0, 0]]
    xs, _ = trajectory(opt, np.float32([0.25, 0.25, 0.5, 0]), np.float32(losses))
    assert_array_equal(xs[:2, 2:], 0)
    assert K.contains(xs[:2]) and xs[1, 0] > xs[1, 1] > 0 and np.isnan(xs[2, :2]).all()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
@pytest.mark.parametrize("loss_scale", [1e-25, 1e25])
def test_the_adaptive_rate_fits_the_set_and_the_losses(scale, loss_scale, rng):
    opt = jm.adaptive_mirror_descent(jm.Euclidean(), jm.Box(-scale, scale))
    gradients = rng.normal(size=(30, 8)) * (np.arange(30) > 1)[:, None]
    xs, _ = trajectory(opt, np.zeros(8, np.float32), np.float32(loss_scale * gradients))
    x, length = np.zeros(8), 0
    for gradient, ours in zip(gradients[2:], xs[2:], strict=True):
        before, length = length, np.hypot(length, np.linalg.norm(gradient))
        x = np.clip((before * x - 2 * gradient) / length, -1, 1)
        assert_allclose(ours / scale, x, atol=1e-5)


def test_sleeping_experts_keep_their_weights_and_their_bound(dtype, rng):
    rate, losses = 0.1, rng.uniform(size=(T, N)) * np.linspace(0.2, 1, N)
    available = (rng.uniform(size=(T, N)) < 0.5) | np.eye(N, dtype=bool)[ROUNDS % N]
    run = jm.run_online(
        jm.hedge(rate), jnp.dot, UNIFORM, losses, available=available, iterates=True
    )
    logits = np.zeros(N)
    for row, awake, ours in zip(losses, available, np.asarray(run.iterates), strict=True):
        x = softmax(np.where(awake, logits, -np.inf))
        assert_allclose(ours, x, atol=1e-4 if dtype is np.float32 else 1e-12)
        logits -= rate * np.where(awake, row - x @ row, 0)
    regret = np.cumsum(available * (np.asarray(run.losses)[:, None] - losses), 0)
    assert np.all(regret <= LOG_N / rate + rate * ROUNDS[:, None] / 8)


def test_awake_experts_whose_weights_have_underflowed():
    losses, available = [[0, 200, 201], [0, 0, 0]], [[1, 1, 1], [0, 1, 1]]
    for opt in (jm.hedge(1.0), optax.chain(jm.hedge(1.0))):
        run = jm.run_online(opt, jnp.dot, [1 / 3] * 3, losses, available=available, iterates=True)
        right = [0, *softmax([0, -1])]
        assert_allclose(run.iterates[1], right, rtol=1e-4)
        assert_allclose(jm.awake_weights(run.params, available[1], run.state), right, rtol=1e-4)
    euclidean = jm.mirror_descent(1.0, jm.Euclidean(), K).init(jnp.array([1.0, 0, 0]))
    assert_array_equal(jm.awake_weights([1, 0, 0], [0, 1, 1], euclidean), [0, 0.5, 0.5])
    assert np.isnan(jax.jit(jm.awake_weights)(UNIFORM, np.zeros(N, bool))).all()


def first_step(opt, gradient):
    return opt.update(jnp.array(gradient), opt.init(jnp.ones(2) / 2), jnp.ones(2) / 2)[0]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: jm.online_mirror_descent(1, H, K, stabilization="both"), "'dual', 'primal'"),
        (lambda: jm.online_mirror_descent(optax.adam(1), H, K), "number or a schedule"),
        (lambda: jm.dual_averaging(H, K), "learning rate comes first"),
        (lambda: jm.hedge(-1), "negative"),
        (lambda: jm.hedge().init(jnp.array(1.0)), "does not fit"),
        (lambda: first_step(jm.multiplicative_weights(0.5), [0, 3.0]), "Lower the rate"),
        (lambda: jm.adaptive_mirror_descent(H, K, radius=0), "radius > 0"),
        (lambda: jm.adaptive_mirror_descent(0.1, H).init(UNIFORM), "Expected a Geometry"),
        (lambda: jm.fixed_share(1.5), r"share in \[0, 1\]"),
        (lambda: jm.awake_weights([0.5, 0.5], [0, 0]), "No expert is available"),
        (lambda: jm.run_online(jm.hedge(), jnp.dot, [1], [[0]], available=[[0]]), "No expert"),
        (lambda: jm.run_online(jm.hedge, jnp.dot, [1], [[0]]), "Expected an optax optimizer"),
        (lambda: jm.run_online(jm.hedge(), jnp.multiply, [1], [[0]]), "must return a scalar"),
        (lambda: jm.run_online(jm.hedge(), jnp.dot, [1], (UNIFORM, ROUNDS)), "number of rows"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()


def test_traced_mistakes_are_nan():
    for make, wrong in [(jm.multiplicative_weights, 0.5), (jm.hedge, -1.0)]:
        assert np.isnan(jax.jit(lambda r, make=make: first_step(make(r), [0, 3.0]))(wrong)).all()


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_no_loss_after_a_nan_is_plausible(make):
    def hinge(x, row):  # finite at NaN
        return jnp.where(x @ row > 0, x @ row, 0) + 0 * row @ jnp.where(x > 0, x, 0)

    rows = np.float32([[0, 1], [np.nan, 1], [1, 0], [0, 1]])
    run = jm.run_online(make(0.3, H, K), hinge, [0.5, 0.5], rows)
    assert np.isnan(run.losses[1:]).all() and np.isnan(run.params).all()
