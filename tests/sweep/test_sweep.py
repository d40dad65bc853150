"""`sweep` gives what `vmap` gives."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm
from jaxmirror._jax import chunks

pytestmark = pytest.mark.usefixtures("quick_compile")

K = jm.Simplex()


def nearest(c, cap=None):
    constraint = jm.Simplex(upper=cap)
    return jm.minimize(lambda x: jnp.sum((x - c) ** 2), jnp.ones_like(c), constraint=constraint)


def projection(c):
    return jm.bregman_projection(c, jm.Euclidean(), K)


def test_solves_of_any_batch_size_compile_once(dtype, rng, caplog):
    cs = rng.normal(size=(700, 5)).astype(dtype)
    right = projection(cs)
    jm.sweep(nearest, cs[:20])
    with jax.log_compiles():
        results = [jm.sweep(nearest, cs[:size]) for size in (9, 301, 700)]
    assert "Compiling" not in caplog.text
    for sols in results:
        assert sols.converged.all() and isinstance(sols.params, jax.Array)
        assert_allclose(sols.params, right[: len(sols.params)], atol=64 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [0, 1, 11])
@pytest.mark.parametrize("width", [None, 1, 4])
@pytest.mark.parametrize("jit", [jax.jit, lambda fn: fn], ids=["jit", "eager"])
def test_any_pytree_comes_back_as_from_vmap(size, width, jit):
    def fun(key, tree):
        steps = jax.lax.while_loop(lambda k: k < tree["n"], lambda k: k + 2, 0)
        return {"key": jax.random.fold_in(key, steps), "same": 1.5, "none": None}, tree["x"] > 2

    keys = jax.random.split(jax.random.key(0), size)
    tree = {"n": np.arange(size), "x": jnp.arange(2 * size, dtype=jnp.bfloat16).reshape(size, 2)}
    ours, right = (
        jit(lambda *args: jm.sweep(fun, *args, width=width))(keys, tree),
        jax.vmap(fun)(keys, tree),
    )
    for result in (ours, right):
        result[0]["key"] = jax.random.key_data(result[0]["key"])
    chex.assert_trees_all_equal(ours, right, strict=True)


def test_inside_jit_with_constant_input():
    swept = jax.jit(lambda: jm.sweep(jnp.square, [1, 2, 3], width=2))
    assert_array_equal(swept(), [1, 4, 9])


def test_gradients_in_the_batch_and_in_what_is_shared(rng):
    cs, weights = rng.normal(size=(2, 19, 4)).astype(np.float32)

    def loss(solve):
        return lambda cs, scale: jnp.sum(weights * solve(cs, scale))

    ours = loss(lambda cs, scale: jm.sweep(lambda c: nearest(scale * c).params, cs))
    right = loss(lambda cs, scale: projection(scale * cs))
    slopes = [jax.grad(fn, (0, 1))(cs, 0.7) for fn in (ours, right)]
    chex.assert_trees_all_close(*slopes, atol=1e-5)


def test_a_bad_problem_changes_no_other(rng):
    cs, caps = rng.normal(size=(30, 5)), np.full(30, 0.6)
    clean = jm.sweep(nearest, cs, caps)
    cs[3, 0], caps[12] = np.nan, 0.1
    sols, others = jm.sweep(nearest, cs, caps), np.setdiff1d(range(30), [3, 12])
    assert (sols.status[3], sols.status[12]) == (jm.Status.NON_FINITE, jm.Status.INFEASIBLE)
    chex.assert_trees_all_equal(*(jax.tree.map(lambda a: a[others], s) for s in (sols, clean)))


def test_a_grid_holds_every_combination():
    points = jm.grid(rate=[1, 2], start=np.eye(3))
    table = jm.sweep(lambda p: p["rate"] * p["start"] @ jnp.arange(3), points)
    assert_array_equal(table.reshape(2, 3), [[0, 1, 2], [0, 2, 4]])
    assert_array_equal(jm.sweep(jnp.subtract, *jm.grid([1, 2], range(2))), [1, 0, 2, 1])


def test_long_work_shows_a_bar(monkeypatch, capsys):
    jm.sweep(jnp.square, range(9), width=2)
    monkeypatch.setattr(chunks, "_QUIET_SECONDS", 0)
    jm.sweep(jnp.square, range(9), width=2, progress=False)
    assert not capsys.readouterr().err
    jm.sweep(jnp.square, range(9), width=2)
    assert "9/9" in capsys.readouterr().err


def test_bad_batches_are_refused():
    with pytest.raises(ValueError, match=r"one length, but got the shapes \[\(2,\), \(3,\)\]"):
        jm.sweep(jnp.add, [1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="close over"):
        jm.sweep(jnp.add, [1, 2], 1.0)
    with pytest.raises(ValueError, match="leave the history out"):
        jm.sweep(
            lambda c: jm.minimize(jnp.dot, [1, 1], None, K, args=(c,), history=True),
            np.ones((10**7, 2)),
        )
