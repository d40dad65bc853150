"""Layers from scores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import jaxmirror as jm
from tests.test_jax_modes import assert_traces_strictly

pytestmark = pytest.mark.usefixtures("quick_compile")

E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
slow = pytest.mark.slow


def entmax(scores, alpha):
    """By bisection on the threshold."""
    if alpha == 1:
        return softmax(scores, -1)
    z = (alpha - 1) * (scores - scores.max(-1, keepdims=True))
    low = -np.ones_like(z[..., :1])
    for k in range(1, 54):
        mass = np.sum(np.maximum(z - low - 0.5**k, 0) ** (1 / (alpha - 1)), -1, keepdims=True)
        low += np.where(mass >= 1, 0.5**k, 0)
    return np.maximum(z - low, 0) ** (1 / (alpha - 1))


def test_the_published_entmax_at_any_shift():
    for shift in (0, -3, -6, 400, -400):
        x = jm.regularized_argmax([1.5 * (z + shift) for z in (1, 0, -1)], jm.Tsallis(1.5), K)
        assert_allclose(x, [0.83071891, 0.16928109, 0], atol=2e-7)


@pytest.mark.parametrize(
    "alpha", [1, 1.5, 2, 1.7, *(pytest.param(alpha, marks=slow) for alpha in (1.25, 1.01, 4 / 3))]
)
def test_entmax_of_masked_scores_of_any_size(alpha, dtype, rng):
    scores = rng.normal(size=(4, 3, 2100)) * np.array([1e-3, 1, 30, 300])[:, None, None]
    scores = (scores + np.c_[[0, 700, -700]]).astype(dtype)
    scores[..., 1::3], scores[1, 0, 5:] = -np.inf, -np.inf
    x = jm.regularized_argmax(
        scores, E if alpha == 2 else H if alpha == 1 else jm.Tsallis(alpha), K
    )
    right = entmax(scores.astype(float) / (1 if alpha == 2 else alpha), alpha)
    assert x.dtype == dtype and K.contains(x) and not np.any(x[np.isinf(scores)])
    assert_allclose(x, right, atol=(8 if dtype == np.float32 else 2000) * np.finfo(dtype).eps)


@pytest.mark.parametrize("alpha", [1, 1.5, 2, pytest.param(1.7, marks=slow)])
def test_the_jacobian_and_the_hessian_with_a_mask(alpha, x64):
    def jacobian(z):
        x = entmax(z, alpha)
        slopes = np.where(x > 0, x ** (2 - alpha), 0)
        return np.diag(slopes) - np.outer(slopes, slopes) / slopes.sum()

    def layer(z):
        return jm.regularized_argmax(alpha * z, jm.Tsallis(alpha), K)

    z, direction = np.array([300.2, 300, -np.inf, 299.9, 290]), np.array([1, -2, 1, 0.5, 1])
    reverse, second = jax.jit(lambda z: jax.jvp(jax.jacrev(layer), (z,), (direction,)))(z)
    assert_allclose(reverse, jacobian(z), atol=1e-12)
    right = (jacobian(z + 1e-5 * direction) - jacobian(z - 1e-5 * direction)) / 2e-5
    assert_allclose(second, right, atol=1e-7)


@slow
def test_entmax_is_differentiable_in_alpha_and_the_total(x64):
    z = np.array([0.2, 0, -0.1, -10])

    def layer(alpha):
        return jm.regularized_argmax(alpha * z, jm.Tsallis(alpha), K)

    right = (entmax(z, 1.5 + 1e-5) - entmax(z, 1.5 - 1e-5)) / 2e-5
    assert_allclose(jax.jit(jax.jacrev(layer))(1.5), right, atol=1e-8)
    slope = jax.jacrev(lambda total: jm.regularized_argmax(z, jm.Tsallis(1.5), jm.Simplex(total)))
    roots = np.sqrt(entmax(z / 1.5, 1.5))
    assert_allclose(slope(1.0), roots / roots.sum(), atol=1e-12)


@pytest.mark.parametrize(
    ("scores", "geometry", "constraint", "right"),
    [
        ([-800, 0.5, 800], jm.FermiDirac(), None, expit([-800, 0.5, 800])),
        ([500, 500, 100, -np.inf], H, jm.Simplex(upper=0.4), [0.4, 0.4, 0.2, 0]),
        ([900, 500, 500, 0], jm.Tsallis(1.5), jm.Simplex(2, upper=1), [1, 0.5, 0.5, 0]),
        ([[1, 7], [1, 0]], jm.Tsallis(1.5), jm.Simplex([3, 0], axis=0), [[1.5, 0], [1.5, 0]]),
        ([900, 896], jm.Burg(), K, [0.80901699, 0.19098301]),
        ([9, 9, np.finfo(np.float32).min], jm.Tsallis(0.5), K, [0.5, 0.5, 0]),
        (np.diag([900, 899]), jm.VonNeumann(), jm.Spectraplex(), np.diag(softmax([1, 0]))),
    ],
)
def test_known_maximisers(scores, geometry, constraint, right):
    assert_allclose(jm.regularized_argmax(scores, geometry, constraint), right, atol=3e-7)


def test_half_precision_and_pytrees():
    scores = {"half": jnp.array([100, 100.5, 100.5], jnp.bfloat16), "list": [0, 0]}
    x = jm.regularized_argmax(scores, {"half": E, "list": H}, K)
    assert_array_equal(x["half"], jnp.array([0, 0.5, 0.5], jnp.bfloat16), strict=True)
    assert_array_equal(x["list"], [0.5, 0.5])


@pytest.mark.parametrize("geometry", [H, E, jm.Tsallis(1.5)], ids=str)
def test_a_row_with_no_maximum_raises_or_is_nan_alone(geometry):
    scores = np.float32([[0, 0], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match="no maximum"):
        jm.regularized_argmax(scores[:2], geometry, K)
    x, pull = jax.vjp(jax.jit(lambda z: jm.regularized_argmax(z, geometry, K)), scores)
    assert_allclose(x[0], 0.5, rtol=1e-6)
    assert np.isnan(x[1:]).any(1).all() and np.isfinite(pull(np.float32([[1, 0]] * 4))[0][0]).all()


def test_scores_that_the_geometry_cannot_reach_raise():
    with pytest.raises(ValueError, match="no maximum"):
        jm.regularized_argmax([1.0, -1.0], jm.Burg())


@pytest.mark.parametrize(
    ("geometry", "constraint"),
    [
        (jm.Tsallis(1.5), jm.Simplex(np.ones(3))),
        (H, jm.Transport(np.ones(3), np.ones((2, 3)))),
        (E, jm.SpectralBall(np.ones(2))),
        pytest.param(jm.VonNeumann(), jm.Fantope(np.ones(2)), marks=slow),
        (jm.ElasticNet(np.ones(3), axis=1), jm.L2Ball(np.ones(3), axis=1)),
    ],
)
def test_layers_trace_strictly(geometry, constraint, x64):
    gradient = jax.grad(lambda z: jnp.sum(jm.regularized_argmax(z, geometry, constraint) ** 2))
    assert_traces_strictly(gradient, np.ones((2, 3, 3), np.float32))
