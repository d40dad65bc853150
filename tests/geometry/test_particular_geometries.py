"""What single geometries promise beyond the contract."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm
from jaxmirror._jax.program import trace
from tests.optimizer_catalogue import trajectory

pytestmark = pytest.mark.usefixtures("quick_compile")

EITHER = np.array([[2.0, 1.0], [1.0, 3.0]])


def test_a_group_gathers_gradients_and_switches_on_whole(dtype):
    gradient = np.array([[3, 4], [0.3, 0.4], [0, 0]], dtype)
    opt = jm.mirror_descent(0.1, jm.ElasticNet([1.2, 1.2, 0], axis=-1))
    xs, _ = trajectory(opt, jnp.zeros((3, 2), dtype), np.stack([-gradient] * 30))
    gathered = 0.1 * np.arange(1, 31)[:, None] * [5, 0.5, 0]
    right = np.maximum(gathered - 1.2, 0)[..., None] * [0.6, 0.8]
    assert_allclose(xs, right, atol=300 * np.finfo(dtype).eps)
    assert not np.any(xs[:2]) and not np.any(xs[:23, 1]) and np.all(xs[24:, :2])


def test_groups_keep_what_they_have_gathered_inside_a_ball():
    opt = jm.mirror_descent(1.0, jm.ElasticNet(2.5, axis=1), jm.L2Ball(1.0, axis=-1))
    gradient = np.float32([[-6, -8], [-0.6, 0.8]])
    xs, _ = trajectory(opt, jnp.zeros((2, 2)), np.stack([gradient] * 4))
    assert_allclose(xs[:, 0], [[0.6, 0.8]] * 4, rtol=1e-6)
    assert_allclose(xs[:, 1], np.outer([0, 0, 0.5, 1], [0.6, -0.8]), atol=1e-6)


def test_a_zero_group_has_finite_derivatives():
    h, x = jm.ElasticNet(1.0, axis=1), jnp.array([[0.0, 0], [3, 4]])
    assert_allclose(jax.grad(h.potential)(x), [[0, 0], [3.6, 4.8]], rtol=1e-6)
    jacobian = jax.jacrev(h.inverse_mirror)(x)
    assert not np.any(jacobian[0])
    assert_allclose(jacobian[1, :, 1], 0.8 * np.eye(2) + np.outer(x[1], x[1]) / 125, rtol=1e-6)


@pytest.mark.parametrize(
    ("metric", "shape"),
    [
        (np.arange(1.0, 7).reshape(2, 3), (2, 3)),
        (np.arange(1.0, 5).reshape(2, 2), (2, 2)),
        (np.array([[1.0, 5], [5, 2]]), (3, 2, 2)),
        (np.full((7, 7), 0.3), (7, 7)),
        (np.array([[2.0], [3]]), (2, 2)),
        (np.arange(1.0, 9).reshape(2, 2, 2), (2, 2, 2)),
    ],
)
def test_a_metric_that_can_only_be_a_diagonal_is_one(metric, shape, rng):
    x = np.float32(rng.normal(size=shape))
    h = jm.Mahalanobis(metric)
    assert_allclose(h.mirror(x), metric * x, rtol=1e-6)
    xs, _ = trajectory(jm.mirror_descent(0.5, h, jm.Box(-1, 1)), jnp.zeros(shape), x[None])
    assert_allclose(xs[0], np.clip(-0.5 * x / metric, -1, 1), rtol=1e-6)


def test_a_metric_that_reads_two_ways_must_be_told_which():
    x = np.float32([[1, -2], [0.5, 4]])

    def mirror(metric, x, **which):
        return jm.Mahalanobis(metric, **which).mirror(x)

    for call in (mirror, jax.jit(mirror, static_argnames="diagonal")):
        with pytest.raises(ValueError, match="diagonal=True"):
            call(EITHER, x)
        assert_allclose(call(EITHER, x, diagonal=True), EITHER * x)
        assert_allclose(call(EITHER, x, diagonal=False), x @ EITHER)
        assert_allclose(call(EITHER, x[0]), EITHER @ x[0])
    with pytest.raises(ValueError, match="diagonal=True"):
        jm.mirror_descent(0.1, jm.Mahalanobis(EITHER)).init(x)
    assert_allclose(mirror([[2, -1], [-1, 3]], x), x @ [[2, -1], [-1, 3]])


@pytest.mark.parametrize(
    ("geometry", "shape", "cause"),
    [
        (lambda: jm.Mahalanobis([[1, 2], [3, 4]]), (2,), "symmetric and positive definite"),
        (lambda: jm.Mahalanobis([[1, 0], [3, 4]]), (2, 2), "diagonal"),
        (lambda: jm.Mahalanobis(np.eye(2), diagonal=True), (2, 2), "positive"),
        (lambda: jm.Mahalanobis([1, 2], diagonal=False), (2,), "square matrix"),
        (lambda: jm.ElasticNet(1, axis=2), (2, 3), "does not fit"),
        (lambda: jm.ElasticNet([1, 2, 3], axis=1), (2, 3), "does not broadcast"),
        (lambda: jm.ElasticNet(-1, axis=0), (2, 3), "l1 >= 0"),
    ],
)
def test_a_bad_geometry_names_its_cause(geometry, shape, cause):
    with pytest.raises(ValueError, match=cause):
        jm.bregman_projection(np.ones(shape), geometry())


@pytest.mark.parametrize(
    "h",
    [
        jm.ElasticNet(0.5),
        jm.ElasticNet(0.5, axis=0),
        jm.Mahalanobis(EITHER, diagonal=True),
        jm.Mahalanobis(EITHER, diagonal=False),
    ],
)
def test_a_geometry_survives_pickling(h):
    copy = pickle.loads(pickle.dumps(h))
    assert jax.tree.structure(copy) == jax.tree.structure(h)
    assert_array_equal(copy.mirror(jnp.array(EITHER)), h.mirror(jnp.array(EITHER)))


@pytest.mark.parametrize(
    "objective",
    [
        lambda x, c: jm.VonNeumann().divergence(x, c),
        lambda x, c: jm.LogDet().potential(x + c) + jm.Spectral(jm.Hypentropy(1.0)).conjugate(x),
        lambda x, c: jm.from_potential(lambda z: jnp.cosh(z - c).sum()).inverse_mirror(x).sum(),
        lambda x, c: jm.regularized_argmax(x * c, jm.Tsallis(1.5), jm.Simplex())[0, 0],
    ],
)
def test_an_objective_that_calls_a_geometry_shares_its_code(objective):
    x = np.eye(2, dtype=np.float32)
    first, second = (trace(lambda x, c=c: objective(x, c), x)[0] for c in (2 * x, 3 * x))
    assert first.static == second.static and not first.is_private()
