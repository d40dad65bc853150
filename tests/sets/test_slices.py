"""A ball for each slice along an axis."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm
from tests.optimizer_catalogue import trajectory

pytestmark = pytest.mark.usefixtures("quick_compile")

E = jm.Euclidean()
slow = pytest.mark.slow


def in_l2(y, radius, axis):
    norm = np.sqrt(np.sum(np.abs(y) ** 2, axis, keepdims=True))
    return y * np.minimum(1, radius / np.where(norm == 0, 1, norm))


def in_l1(y, radius, axis):
    low, high = 0, np.abs(y).max(axis, keepdims=True)
    for _ in range(80):
        middle = (low + high) / 2
        above = np.maximum(np.abs(y) - middle, 0).sum(axis, keepdims=True) > radius
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.sign(y) * np.maximum(np.abs(y) - high, 0)


BALLS = {jm.L2Ball: in_l2, jm.L1Ball: in_l1}


@pytest.mark.parametrize("ball", BALLS)
@pytest.mark.parametrize(
    "axis", [-2, (0, 2), *(pytest.param(axis, marks=slow) for axis in (0, [-1, 1], (0, 1, 2), ()))]
)
def test_each_slice_has_its_own_ball_at_any_scale(ball, axis, dtype, rng):
    axes = tuple(axis) if isinstance(axis, list) else axis
    y = rng.normal(size=(3, 4, 5))
    y[0], kept = 0, y.sum(axes, keepdims=True).shape
    radius = rng.uniform(0, 6, kept)
    radius.flat[-1] *= radius.size == 1
    for scale in (1, 1e-25, 1e25):
        given = (scale * y).astype(dtype)
        right = BALLS[ball](given.astype(float), scale * radius, axes)
        for radii in (radius, np.squeeze(radius, axes)):
            x = jm.bregman_projection(given, E, ball(scale * radii, axis))
            assert_allclose(x, right, atol=20 * scale * np.finfo(dtype).eps)
            assert x.dtype == dtype and ball(scale * radii, axis).contains(x)
    assert not ball(radius, axis).contains(y * 100)


def test_slices_of_unlike_sizes_do_not_disturb_each_other():
    y = np.float32([[3e25, 4e25], [3, 4], [0.3, 0.4], [3e-25, 4e-25], [np.nan, 1]])
    x = jax.jit(lambda y: jm.bregman_projection(y, E, jm.L2Ball([1, 1, 1, 1e-25, 1], -1)))(y)
    assert_allclose(x[:4], [[0.6, 0.8], [0.6, 0.8], [0.3, 0.4], [6e-26, 8e-26]], rtol=1e-6)
    assert np.isnan(x[4]).all()


@pytest.mark.parametrize(
    ("ball", "right"), [(jm.L2Ball, [[0.6, 0.8], [0.25, 0]]), (jm.L1Ball, [[0, 1], [0.25, 0]])]
)
def test_lists_half_precision_and_complex_entries(ball, right):
    y = [[3, 4], [0.25, 0]]
    assert_allclose(jm.bregman_projection(y, E, ball(axis=1)), right, atol=1e-6)
    half = jm.bregman_projection(jnp.array(y, jnp.bfloat16), E, ball(axis=np.int64(1)))
    assert_array_equal(half, jnp.array(right, jnp.bfloat16), strict=True)
    turned = jm.bregman_projection(1j * np.array(y), E, ball(axis=1))
    assert_allclose(turned, 1j * np.array(right), atol=1e-6)


def test_max_norm_rows_in_an_optimizer(rng):
    params = {"dense": rng.normal(size=(4, 3)), "conv": rng.normal(size=(2, 2, 3))}
    params = jax.tree.map(lambda x: jnp.float32(x), params)
    gradients = jax.tree.map(lambda x: rng.normal(size=(1, *x.shape)).astype(np.float32), params)
    axes = {"dense": 0, "conv": (0, 1)}
    opt = jm.mirror_descent(0.5, E, {name: jm.L2Ball(1.5, axis) for name, axis in axes.items()})
    xs, _ = trajectory(opt, params, gradients)
    for name, axis in axes.items():
        right = in_l2(np.asarray(params[name]) - 0.5 * gradients[name][0], 1.5, axis)
        assert_allclose(xs[name][0], right, atol=1e-6)


@pytest.mark.parametrize(
    ("ball", "shape", "cause"),
    [
        (lambda: jm.L2Ball(axis=2), (2, 3), "does not fit"),
        (lambda: jm.L1Ball(axis=(0, -2)), (2, 3), "none twice"),
        (lambda: jm.L2Ball(axis=0.5), (2, 3), "Python integer"),
        (lambda: jm.L2Ball([1, 2]), (2, 3), "Pass axis="),
        (lambda: jm.L2Ball([1, 2, 3], axis=1), (2, 3), "does not broadcast"),
        (lambda: jm.L1Ball([1, -2], axis=1), (2, 3), "negative"),
    ],
)
def test_a_bad_ball_names_its_cause(ball, shape, cause):
    with pytest.raises(ValueError, match=cause):
        jm.bregman_projection(np.ones(shape), E, ball())


def test_a_traced_negative_radius_is_nan_for_its_problem_alone():
    def project(radius):
        return jm.bregman_projection(np.float32([[3, 4]]), E, jm.L2Ball(radius, -1))

    x = jax.vmap(project)(jnp.array([-1.0, 1]))
    assert np.isnan(x[0]).all()
    assert_allclose(x[1], [[0.6, 0.8]], rtol=1e-6)
