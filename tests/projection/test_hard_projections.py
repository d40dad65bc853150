"""Projections at offsets, with masks and ties, in low precision, and on bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm

E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
CAPPED = jm.Simplex(upper=0.6)
SEPARABLE = [E, H, jm.Burg(), jm.Tsallis(0.5), jm.Tsallis(3)]


def by_sorting(y):
    y = y.astype(float) - y.max()
    means = (np.cumsum(-np.sort(-y)) - 1) / np.arange(1, y.size + 1)
    return np.maximum(y - means.max(), 0)


@pytest.mark.parametrize(
    ("y", "constraint", "right"),
    [
        (4e6 + np.array([0, 0.25, 0.75]), K, [0, 0.25, 0.75]),
        (4e6 + np.array([0, 0.25, 0.75]), CAPPED, [0.075, 0.325, 0.6]),
        ([1e30, 1e30, 0], K, [0.5, 0.5, 0]),
        ([1e30, 1e30, 0], CAPPED, [0.5, 0.5, 0]),
        ([1e9, 0.5, 0.25], CAPPED, [0.6, 0.325, 0.075]),
        ([0.5, 0.25, -1e9], CAPPED, [0.6, 0.4, 0]),
        ([0.5, 0.25, -np.inf], CAPPED, [0.6, 0.4, 0]),
        ([0.5, 0.25, -np.inf], K, [0.625, 0.375, 0]),
        ([1, 2, 3], jm.Simplex(total=0), [0, 0, 0]),
        ([1, 2, 3], jm.Simplex(total=0, upper=1), [0, 0, 0]),
        ([-7], K, [1]),
        ([2, 2, 2, 0], K, [1 / 3, 1 / 3, 1 / 3, 0]),
        ([3, 0, -3], jm.Simplex(lower=-0.5), [2, -0.5, -0.5]),
    ],
)
def test_known_euclidean_projections(y, constraint, right):
    assert_allclose(jm.bregman_projection(y, E, constraint), right, atol=1e-7)


def test_bfloat16():
    x = jm.bregman_projection(jnp.array([100, 100.5, 100.5], jnp.bfloat16), E, K)
    assert x.dtype == jnp.bfloat16
    assert_array_equal(np.float32(x), [0, 0.5, 0.5])


@pytest.mark.parametrize("n", [7, 128, 2049, 100_003])
def test_the_threshold_matches_sorting(n, dtype, rng):
    spike = np.r_[0.5, rng.uniform(size=n - 1) / n]
    masked = np.where(np.arange(n) < 3, rng.normal(size=n), -np.inf)
    normal = rng.normal(size=n)
    for y in (normal, np.sort(normal), normal / n, 1e4 + normal, spike, masked, np.full(n, 0.1)):
        y = y.astype(dtype)
        x, eps = jm.bregman_projection(y, E, K), np.finfo(dtype).eps
        assert_allclose(x, by_sorting(y), atol=20 * eps)
        assert abs(np.sum(np.asarray(x), dtype=float) - 1) <= 32 * eps


@pytest.mark.parametrize("geometry", SEPARABLE, ids=str)
@pytest.mark.parametrize("n", [10, 119])
def test_ties_tight_bounds_and_extreme_scales(geometry, n, rng):
    project = jax.jit(
        jax.vmap(lambda y, *numbers: jm.bregman_projection(y, geometry, jm.Simplex(*numbers)))
    )
    ones, spread = np.ones((50, n)), np.exp(3 * rng.normal(size=(50, n)))
    one, scales = np.ones(50), np.exp(rng.uniform(-5, 5, 50))
    for y, floor, cap in [(ones * scales[:, None], 0, 1), (spread, 0, 1 / n), (spread, 1 / n, 1)]:
        assert_allclose(project(y, one, floor * one, cap * one), 1 / n, rtol=1e-5)
    x = project(spread, scales, scales / (9 * n), 3 * scales / n)
    # Past q = 2, tiny entries share one float32 dual point. There, NaN is the honest answer.
    edges = geometry.mirror(jnp.array([scales / (9 * n), 3 * scales / n]))
    resolved = (edges[1] - edges[0] > 1e-6) | ~np.isnan(x[:, 0])
    assert resolved.sum() >= 40
    assert_allclose(np.sum(x, axis=1, dtype=float)[resolved], scales[resolved], rtol=4e-6)


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("constraint", [K, jm.Simplex(upper=0.9)], ids=["plain", "capped"])
def test_derivatives_on_the_boundary(differentiate, constraint):
    def jacobian(y, geometry):
        return differentiate(lambda y: jm.bregman_projection(y, geometry, constraint))(jnp.array(y))

    for last in (-10.0, -np.inf):
        assert_allclose(jacobian([0.75, 0.5, last], E)[0], [0.5, -0.5, 0], atol=1e-6)
    # The derivative of y / sum(y).
    right = (np.eye(3) - np.array([[0.25], [0.75], [0]])) / 4
    assert_allclose(jacobian([1.0, 3.0, 0.0], H), right, atol=1e-6)


@pytest.mark.parametrize(
    "y", [[1, 1, 2], (0.25, 0.25, 0.5), np.array([1, 1, 2]), np.array([2.0, 2, 4])]
)
def test_input_types(y):
    assert_allclose(
        jm.bregman_projection(y, H, jm.Simplex(1, upper=[1, 1, 1])), [0.25, 0.25, 0.5], rtol=1e-6
    )


def test_each_leaf_has_its_own_geometry_and_set():
    y = {"a": [1.0, 3.0], "b": {"c": [[2.0, 0.0]], "d": [5.0]}, "free": -1.0}
    x = jm.bregman_projection(y, {"a": H, "b": E, "free": E}, {"a": K, "b": K, "free": None})
    assert_allclose(
        np.hstack([leaf.ravel() for leaf in jax.tree.leaves(x)]),
        [0.25, 0.75, 1, 0, 1, -1],
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("build", "number", "cause"),
    [
        (lambda cap: ([1, 1, 1], E, jm.Simplex(upper=cap)), 0.3, "upper bounds add up to less"),
        (lambda floor: ([1, 1, 1], H, jm.Simplex(lower=floor)), 0.4, "lower bounds add up to more"),
        (lambda total: ([1, 1], E, jm.Simplex(total)), -1.0, "total is negative"),
        (lambda lower: ([1, 1], E, jm.Box(lower, 0)), 1.0, "lower bound is above"),
        (lambda upper: ([1, 1], H, jm.Box(-2, upper)), -1.0, "leave nothing of the domain"),
        (lambda q: ([1, 1], jm.Tsallis(q), K), -1.0, "q > 0"),
        (lambda y: (y * np.ones(2), H, K), -1.0, "outside the domain of Entropy"),
        (lambda y: (y * np.ones(2), jm.Burg(), K), -1.0, "outside the domain of Burg"),
        (lambda y: (y * np.array([0, 0, 1]), H, CAPPED), 1.0, "zeros and infinities"),
    ],
)
def test_bad_values_raise_when_concrete_and_are_nan_when_traced(build, number, cause):
    with pytest.raises(ValueError, match=cause):
        jm.bregman_projection(*build(number))
    assert np.isnan(jax.jit(lambda number: jm.bregman_projection(*build(number)))(number)).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 1], E, jm.Simplex(axis=1)), "Choose an axis"),
        ((1.0, E, K), "put them in one array"),
        (([1, 1], E, jm.Box(0, [1, 1, 1])), "does not broadcast"),
        (([1, 1], E, jm.Simplex([1, 2])), "does not broadcast"),
        (([1, 1], K, E), "comes before the set"),
        (([1, 1], jm.Entropy, K), "Call the class"),
        (({"a": [1.0], "b": [1.0]}, E, {"a": K}), "parameter at '/b'"),
    ],
)
def test_bad_structure_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        jm.bregman_projection(*arguments)
