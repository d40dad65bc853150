"""Every entry point gives its usual answer in each of JAX's checking and debugging modes."""

import contextlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxmirror as jm
from tests.catalogue import GEOMETRIES, SETS
from tests.optimizer_catalogue import OPTIMIZERS, trajectory
from tests.projection.test_projection_contract import COVER

pytestmark = pytest.mark.usefixtures("quick_compile")

E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
C = np.float32([0.5, 0.2, 0.3])
U, ROWS = np.full(3, 1 / 3, np.float32), np.stack([C, C])


@contextlib.contextmanager
def strict():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


def plainly(mode):
    def run(fn, c):
        with mode():
            return fn(c)

    return run


def leak_checked(fn, c):
    with jax.checking_leaks():
        return jax.jit(fn)(c)


def under_a_named_axis(fn, c):
    def one(scaled):
        return fn(jax.lax.pmean(scaled, "lane"))

    lanes = jax.vmap(one, axis_name="lane")(jnp.stack([c / 2, 3 * c / 2]))
    return lanes[1]


MODES = {
    "strict": plainly(strict),
    "leaks": leak_checked,
    "no-jit": plainly(jax.disable_jit),
    "named": under_a_named_axis,
}


def square(x):
    return jnp.sum(jnp.abs(x) ** 2)


def online(c):
    return jm.run_online(jm.hedge(0.5), lambda x, row: x @ (row + c), U, 0 * ROWS)


def bandit(c):
    run = jm.run_bandit(jm.tsallis_inf(), lambda arm, k: c[k], U, [0, 1, 2], jax.random.key(0))
    return run.losses


def stochastic(c):
    opt = jm.mirror_descent(0.5, E, K)
    return jm.run_stochastic(opt, lambda x, key: square(x - c), U, jax.random.key(0), 2).params


def nearest(c):
    return jm.minimize(lambda x: square(x - c), U, constraint=K).params


def value_of_game(c):
    return jm.minimax(lambda x, y: x @ (c * y), U, U, constraint=K).value


def ball(c):
    return jm.from_projection(lambda y: c + optax.projections.projection_l2_ball(y - c, 0.0))


CALLS = {
    "minimize": (nearest, C),
    "minimax": (value_of_game, 1 / np.sum(1 / C)),
    "derivative": (lambda c: jax.grad(lambda c: nearest(c)[0])(c), [2 / 3, -1 / 3, -1 / 3]),
    "sweep": (lambda c: jm.sweep(lambda k: k * c, np.float32([0, 1, 2]), width=2)[1], C),
    "online": (lambda c: online(c).params, softmax(-C)),
    "regret": (
        lambda c: jm.regret(online(c), jnp.dot, jnp.stack([c, c]), constraint=K)[0],
        C.mean() - C.min(),
    ),
    "bandit": (bandit, C),
    "stochastic": (stochastic, C),
    "projection": (lambda c: jm.bregman_projection(U, E, ball(c)), C),
    "optimizer": (lambda c: trajectory(jm.hedge(1.0), U, c[None])[0][0], softmax(-C)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=() if m == "strict" else pytest.mark.slow) for m in MODES]
)
def test_the_usual_answer(mode, name):
    call, right = CALLS[name]
    assert_allclose(MODES[mode](call, jnp.array(C)), right, atol=1e-5)


@pytest.mark.parametrize("lanes", [2, 40])
def test_a_users_function_may_reduce_over_a_named_axis(lanes):
    def calls(c):
        def mean():
            return jax.lax.pmean(c, "lane")

        return (
            jm.minimize(lambda x: square(x - mean()), U, constraint=K).params,
            jm.run_online(jm.hedge(1.0), lambda x, _: x @ mean(), U, [0]).params,
            jm.sweep(lambda k: k + jax.lax.axis_index("lane"), range(3), width=2),
        )

    cs = C * np.linspace(0.5, 1.5, lanes, dtype=np.float32)[:, None]
    solved, played, swept = jax.vmap(calls, axis_name="lane")(cs)
    assert_allclose(solved, [C] * lanes, atol=1e-5)
    assert_allclose(played, [softmax(-C)] * lanes, atol=1e-6)
    assert_allclose(swept, np.add.outer(range(lanes), range(3)))


def test_strict_promotion_still_checks_the_users_function():
    def call():
        return jm.minimize(lambda x: square(x - ROWS), U)

    call()
    with strict(), pytest.raises(ValueError, match="rank_promotion"):
        call()


def assert_traces_strictly(fn, *args):
    with strict():
        forms = jax.eval_shape(fn, *args)
    chex.assert_trees_all_equal_shapes_and_dtypes(forms, jax.eval_shape(fn, *args))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_trace_strictly(name, x64):
    # In float32 with 64-bit defaults, and with numbers that broadcast against a matrix.
    h, capped = jm.Tsallis(np.full(3, 0.5)), jm.Simplex(upper=np.ones(3))
    optimizer = OPTIMIZERS[name](0.1, h, capped)
    assert_traces_strictly(lambda x: trajectory(optimizer, x, x[None]), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(("geometry", "constraint"), COVER)
def test_solves_and_their_derivatives_trace_strictly(geometry, constraint, rng, x64):
    h, region = GEOMETRIES[geometry].geometry, SETS[constraint]
    x = GEOMETRIES[geometry].sample(rng, region.shape).astype(np.float32)

    def solve(c):
        penalty = jm.L1(np.full(x.shape[-1], 0.1))
        sol = jm.minimize(lambda z: square(z - c), x, h, region.constraint, penalty=penalty)
        return sol.value + square(jm.bregman_projection(c, h, region.constraint))

    assert_traces_strictly(jax.grad(solve), x)
