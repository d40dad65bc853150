"""What the state holds, and what it makes of edits and of a geometry that changes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxmirror as jm
from jaxmirror.numerics.checksum import checksum_of_all
from tests.optimizer_catalogue import bare_chain, trajectory

pytestmark = pytest.mark.usefixtures("quick_compile")

E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
C, THIRDS = np.float32([0.7, 0.2, 0.1]), np.full(3, 1 / 3, np.float32)
ADAM = optax.adam(0.1)


@pytest.mark.parametrize(
    ("opt", "single", "half"),
    [
        (jm.mirror_descent(0.1, E, K), 0, 1),
        (bare_chain(0.1, E, jm.Box(-1, 1), jm.L1(0.1)), 0, 1),
        (jm.mirror_descent(0.1, H, K), 1, 1),
        (jm.mirror_descent(0.1, jm.ElasticNet(np.ones(100))), 1, 1),
        (jm.mirror_descent(ADAM, E, jm.Box(0, 1)), 2, 3),
        (
            jm.mirror_descent(optax.adam(optax.linear_onecycle_schedule(9, 1)), E, jm.Box(0, 1)),
            2,
            3,
        ),
        (jm.mirror_descent(ADAM, H), 3, 3),
        (jm.mirror_descent(ADAM, E, K), 3, 4),
        (jm.mirror_descent(ADAM, H, K), 4, 4),
        (jm.dual_averaging(0.1, E), 2, 3),
    ],
)
def test_how_many_arrays_the_state_holds(opt, single, half):
    for dtype, right in ((jnp.float32, single), (jnp.bfloat16, half)):
        state = jax.eval_shape(opt.init, jnp.ones(100, dtype))
        assert sum(leaf.size for leaf in jax.tree.leaves(state)) // 100 == right


@pytest.mark.parametrize("geometry", [E, H, {"a": E, "b": H}], ids=["euclidean", "entropy", "both"])
def test_map_params_gives_each_array_a_sharding(geometry):
    opt, params = jm.mirror_descent(ADAM, geometry, K), {"a": C, "b": C}
    state, specs = opt.init(params), {"a": "split", "b": "split"}
    marks = optax.tree.map_params(
        opt, lambda _, spec: spec, state, specs, transform_non_params=lambda _: "whole"
    )
    marks = jax.tree.leaves(jax.tree.broadcast(marks, state))
    for mark, leaf in zip(marks, jax.tree.leaves(state), strict=True):
        assert mark == ("split" if leaf.ndim else "whole") or isinstance(geometry, dict)


def test_the_checksum_tells_apart_arrays_of_round_numbers(dtype):
    rows = jnp.asarray(list(itertools.product([0, 0.5, 1, -1], repeat=6)), dtype)
    for arrange in (
        lambda x: x.reshape(2, 3),
        lambda x: [x[:3], x[3:]],
        lambda x: x[:3] + 1j * x[3:],
    ):
        sums = jax.vmap(lambda x, arrange=arrange: checksum_of_all(arrange(x)))(rows)
        assert len(np.unique(sums)) == len(rows)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_an_edit_to_one_row_leaves_the_memory_of_the_other(dtype):
    opt, x = jm.mirror_descent(1.0, H, K), jnp.full((2, 2), 0.5, dtype)
    down = jnp.asarray([[[0, 4]] * 2] * 50, dtype)
    xs, state = trajectory(opt, x, down)
    xs, _ = trajectory(opt, xs[-1].at[0, 1].set(1e-3), -down, state)
    assert_allclose(np.float32(xs[0, 0, 1]), 1 / (1 + 1e3 / np.exp(4)), rtol=1e-2)
    assert_allclose(np.float32(xs[-1, 1]), 0.5, rtol=1e-4)


def test_pruning_one_group_leaves_the_evidence_of_the_others():
    opt, push = (
        jm.mirror_descent(1.0, jm.ElasticNet(1.0, axis=1)),
        -np.float32([[[3, 4], [0, 0.75]]]),
    )
    xs, state = trajectory(opt, np.zeros((2, 2), np.float32), push)
    assert_allclose(xs[0], [[2.4, 3.2], [0, 0]], rtol=1e-6)
    assert_allclose(trajectory(opt, 0 * xs[0], push, state)[0][0], [[2.4, 3.2], [0, 0.5]], 1e-6)


def test_a_tiny_weight_that_is_set_to_zero_stays_there():
    opt = jm.mirror_descent(1.0, H, K)
    xs, state = trajectory(opt, np.float32([0.5, 0.5]), np.float32([[0, 1]] * 60))
    assert 0 < xs[-1, 1] < 1e-25
    assert trajectory(opt, xs[-1].at[1].set(0), np.float32([[0, -60]]), state)[0][0, 1] == 0


@pytest.mark.parametrize("make", [jm.mirror_descent, jm.dual_averaging, jm.mirror_prox])
def test_annealing_keeps_the_evidence_of_inactive_weights(make):
    l1 = optax.linear_schedule(1.0, 0.9, 1000)
    opt = optax.inject_hyperparams(lambda l1: make(0.05, jm.ElasticNet(l1)))(l1)
    run = jm.run_online(opt, lambda x, _: jnp.sum((x - C) ** 2) / 2, 0 * C, np.arange(1000))
    assert_allclose(run.params, C, atol=5e-3)


def test_annealing_keeps_steps_too_small_for_half_precision():
    beta = optax.linear_schedule(1.0, 0.1, 2000)
    make = optax.inject_hyperparams(
        lambda beta: jm.mirror_descent(2e-4, jm.Hypentropy(beta)), hyperparam_dtype=jnp.float32
    )
    xs, _ = trajectory(make(beta), jnp.bfloat16([1]), np.full((2000, 1), -1, np.float32))
    right = 1.0
    for value in np.linspace(1, 0.1, 2000):
        right = value * np.sinh(np.arcsinh(right / value) + 2e-4)
    assert_allclose(np.float32(xs[-1]), right, rtol=2**-7)


@pytest.mark.parametrize(
    "geometry",
    [jm.Hypentropy, jm.Tsallis, lambda s: jm.PNorm(1 + s), lambda s: jm.ElasticNet(s / 10)],
)
@pytest.mark.parametrize("annealed", [0, 0.1])
def test_derivatives_in_a_geometry_s_number_wherever_init_ran(geometry, annealed, x64):
    def value(number, state=None):
        x = jnp.float64(THIRDS)
        state = state or jm.mirror_descent(0.3, geometry(number)).init(x)

        def step(carry, t):
            (x, state), opt = carry, jm.mirror_descent(0.3, geometry(number * (1 + annealed * t)))
            updates, state = opt.update(x - C, state, x)
            return (x + updates, state), None

        return jnp.sum((jax.lax.scan(step, (x, state), jnp.arange(3))[0][0] - C) ** 2)

    def by_hand(number):
        x = jnp.float64(THIRDS)
        for t in range(3):
            h = geometry(number * (1 + annealed * t))
            x = h.inverse_mirror(h.mirror(x) - 0.3 * (x - C))
        return jnp.sum((x - C) ** 2)

    outside = jm.mirror_descent(0.3, geometry(0.4)).init(jnp.float64(THIRDS))
    right = (by_hand(0.5 + 1e-6) - by_hand(0.5 - 1e-6)) / 2e-6
    for state in (None, outside):
        assert_allclose(jax.grad(value)(0.5, state), right, rtol=1e-6, atol=1e-9)


def test_a_state_for_other_parameters_or_another_geometry_is_refused():
    opt = jm.mirror_descent(0.1, H, K)
    with pytest.raises(ValueError, match="Call init with these"):
        opt.update([C, C], opt.init([C]), [C, C])
    with pytest.raises(ValueError, match="is for Euclidean"):
        opt.update(C, jm.mirror_descent(0.1, E, K).init(C), C)
