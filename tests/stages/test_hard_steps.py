"""Steps that rounding, overflow or masks make hard, and their right answers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxmirror as jm
from jaxmirror.numerics.checksum import checksum_of_all
from tests.optimizer_catalogue import bare_chain, trajectory

H, K = jm.Entropy(), jm.Simplex()
HALVES, THIRDS = [0.5, 0.5], [1 / 3] * 3
LOGISTIC = [0.73105858, 0.26894142]
SOFTMAX = [0.66524096, 0.24472847, 0.09003057]


@pytest.fixture(params=[jm.mirror_descent, bare_chain])
def make(request):
    return request.param


def play(optimizer, x, gradients, dtype=jnp.float32):
    return trajectory(optimizer, jnp.asarray(x, dtype), jnp.asarray(gradients, dtype))[0]


def inject(opt):
    return optax.inject_hyperparams(lambda scale: optax.chain(optax.scale(scale), opt))(1.0)


@pytest.mark.parametrize("wrap", [lambda opt: opt, inject, lambda opt: optax.MultiSteps(opt, 1)])
def test_a_weight_that_underflows_comes_back(make, wrap):
    losses = np.repeat([[0.0, 1.0], [1.0, 0.0]], [2000, 4000], axis=0)
    run = jm.run_online(wrap(make(0.125, H, K)), jnp.dot, HALVES, losses, iterates=True)
    assert run.iterates[2000, 1] == 0
    assert_allclose(run.iterates[4000], HALVES, atol=1e-5)
    assert_allclose(np.sum(run.losses, dtype=float), 2006.298, atol=1e-3)


@pytest.mark.parametrize("jit", [jax.jit, lambda fn: fn], ids=["jit", "eager"])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_cancellation_in_apply_updates_loses_nothing(make, jit, dtype, rng):
    opt = make(1.0, H, K)
    x = start = jnp.asarray(rng.dirichlet(np.ones(3) * 5, 200), dtype)
    gradient = jnp.asarray(rng.integers(0, 24, x.shape), dtype)
    state, update = opt.init(x), jit(opt.update)
    for sign in (1, 1, -1, -1):
        updates, state = update(sign * gradient, state, x)
        x = optax.apply_updates(x, updates)
        assert checksum_of_all(x) == optax.tree.get(state, "checksum")
    assert_allclose(np.float32(x), np.float32(start), atol=max(1e-5, 2 * jnp.finfo(dtype).eps))


@pytest.mark.parametrize(
    ("geometry", "constraint", "start", "rate", "gradients", "right"),
    [
        (H, K, HALVES, 1, [[0, 20], [0, -20]], HALVES),
        (
            H,
            jm.Simplex(upper=0.4),
            [0.25] * 4,
            1,
            [[0, 200, 201, 202]],
            [0.4, 0.39914457, 0.14683708, 0.05401834],
        ),
        (H, K, HALVES, 1, [[800, 801]], LOGISTIC),
        (H, K, HALVES, 1, [[-800, -799]], LOGISTIC),
        (H, jm.Simplex(upper=0.9), HALVES, 1, [[-800, -799]], LOGISTIC),
        (jm.Burg(), K, HALVES, 1, [[-4, 1]], [0.83851648, 0.16148352]),
        (jm.Burg(), jm.Box(0, 2), HALVES, 1, [[-4, 1]], [2, 1 / 3]),
        (H, K, THIRDS, 1, [[0, 1, np.inf]], [*LOGISTIC, 0]),
        (jm.Tsallis(1), K, THIRDS, 1, [[0, 1, np.inf]], [*LOGISTIC, 0]),
        (H, K, [0.5, 0.5, 0], 1, [[0, 1, -np.inf]], [*LOGISTIC, 0]),
        (jm.Tsallis(0.5), K, THIRDS, 1, [[0, 1, 2]], [0.69550440, 0.20678350, 0.09771211]),
        (jm.Tsallis(0.999999), K, THIRDS, 1, [[0, 1, 2]], SOFTMAX),
        (jm.Tsallis(1), K, THIRDS, 1, [[0, 1, 2]], SOFTMAX),
    ],
)
def test_known_steps(make, geometry, constraint, start, rate, gradients, right):
    assert_allclose(play(make(rate, geometry, constraint), start, gradients)[-1], right, atol=1e-6)


def test_burg_has_no_step_where_there_is_no_point(make):
    assert np.isnan(play(make(1.0, jm.Burg()), HALVES, [[-4, 1]])[0, 0])


@pytest.mark.parametrize("geometry", [H, jm.Euclidean(), jm.Burg(), jm.Tsallis(0.5)], ids=str)
def test_an_offset_in_the_gradient_does_not_leave_the_simplex(make, geometry):
    opt, start, gradient = make(0.1, geometry, K), [0.125, 0.375, 0.5], np.array([[0, 8, 16]])
    plain, offset, *huge = (play(opt, start, gradient + c)[0] for c in (0, 1e4, 1e8, -1e30))
    assert_allclose(offset, plain, atol=5e-5)
    assert all(map(K.contains, huge))
    if geometry is H:
        assert_allclose(offset, [0.31690, 0.42718, 0.25592], atol=2e-5)


def test_bfloat16_steps_too_small_to_see_add_up(make):
    xs = play(make(2**-10, H, K), HALVES, np.tile([0, 1], (2048, 1)), jnp.bfloat16)
    assert xs.dtype == jnp.bfloat16
    assert_allclose(np.float32(xs[-1]), [0.8808, 0.1192], rtol=2**-7)


def test_a_long_step_stops_short_of_the_domain_s_edge(make):
    assert play(make(1.0, jm.Burg(), K), HALVES, [[0, 1e10]]).min() > 0


def test_a_nan_gradient_spoils_only_its_own_row(make):
    for geometry in (H, jm.Euclidean(), jm.Burg()):
        opt, gradients = make(1.0, geometry, K), [[0, np.nan, 1], [0, 1, 2]]
        x = play(opt, [THIRDS] * 2, [gradients])[0]
        assert np.isnan(x[0]).all()
        assert_allclose(x[1], play(opt, THIRDS, gradients[1:])[0], atol=1e-6)


def test_an_empty_set_raises_or_is_nan(make):
    with pytest.raises(ValueError, match="upper bounds add up to less"):
        make(1.0, H, jm.Simplex(upper=0.3)).init(jnp.array(THIRDS))
    traced = jax.jit(lambda cap: play(make(1.0, H, jm.Simplex(upper=cap)), THIRDS, [[0, 1, 2]]))
    assert np.isnan(traced(0.3)).all()
