"""Stacks of matrices, and functions of singular values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmirror as jm
from tests.catalogue import positive, with_spectrum
from tests.optimizer_catalogue import trajectory
from tests.sets.test_slices import in_l1

pytestmark = pytest.mark.usefixtures("quick_compile")

E, V = jm.Euclidean(), jm.VonNeumann()
NUMBERS = np.array([[1.0, 2.0, 0.5], [1.5, 1.0, 2.5]])
slow = pytest.mark.slow


def definite(rng, leading, n=3):
    matrices = [with_spectrum(positive)(rng, (n, n)) for _ in range(np.prod(leading))]
    return np.reshape(matrices, (*leading, n, n))


def transport(mass):
    return jm.Transport(*(np.multiply.outer(mass, m) for m in ([0.5, 0.25, 0.25], [0.2, 0.4, 0.4])))


@slow
@pytest.mark.parametrize(
    ("geometry", "make"),
    [
        (V, jm.Spectraplex),
        (jm.Entropy(), transport),
        (E, jm.Fantope),
        (E, transport),
        (jm.LogDet(), jm.SpectralBall),
    ],
)
def test_a_stack_is_its_matrices_one_by_one(geometry, make, x64, rng):
    y = definite(rng, (2, 3))
    y, weights = np.abs(y) if geometry == jm.Entropy() else y, rng.normal(size=y.shape)

    @jax.jit
    def with_gradient(y, constraint, weights):
        x, pull = jax.vjp(lambda y: jm.bregman_projection(y, geometry, constraint), y)
        return x, pull(weights)[0]

    stacked = with_gradient(y, make(NUMBERS), weights)
    assert make(NUMBERS).contains(stacked[0])
    for k in np.ndindex(2, 3):
        alone = with_gradient(y[k], make(NUMBERS[k]), weights[k])
        assert_allclose([part[k] for part in stacked], alone, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize(
    ("geometry", "constraint"),
    [
        (V, jm.Spectraplex()),
        (E, jm.SpectralBall(0.1)),
        (jm.Entropy(), jm.Birkhoff()),
        pytest.param(E, jm.Birkhoff(), marks=slow),
    ],
)
def test_a_bad_matrix_is_nan_alone(geometry, constraint, rng):
    y = np.float32(definite(rng, (3,)) + 2)
    project = jax.jit(lambda y: jm.bregman_projection(y, geometry, constraint))
    right = project(y)
    y[1, 0, 0] = np.nan
    assert np.isnan(project(y)[1]).all()
    assert_allclose(project(y)[::2], right[::2], atol=1e-6, equal_nan=False)


@slow
@pytest.mark.parametrize("h", [V, jm.Spectral(jm.PNorm(3))], ids=str)
def test_a_geometry_on_a_stack_is_the_sum_over_it(h, x64, rng):
    def measures(x, y):
        return jnp.stack([h.potential(x), h.conjugate(x), h.divergence(x, y)])

    x, y = definite(rng, (2, 2))
    assert_allclose(jax.jit(measures)(x, y), jax.jit(jax.vmap(measures))(x, y).sum(0), rtol=1e-12)


def test_an_optimizer_steps_each_density_matrix_alone(rng):
    gradients = np.float32(definite(rng, (3, 2)))
    start = jnp.broadcast_to(jnp.eye(3) / 3, (2, 3, 3))
    xs, _ = trajectory(jm.mirror_descent(0.7, V, jm.Spectraplex()), start, gradients)
    values, vectors = np.linalg.eigh(-0.7 * gradients.sum(0))
    right = vectors * np.asarray(jax.nn.softmax(values))[:, None] @ vectors.mT
    assert_allclose(xs[-1], right, atol=2e-6)


def on_singular_values(fn, y):
    left, values, right = np.linalg.svd(y, full_matrices=False)
    return left * fn(values)[..., None, :] @ right


CAPS = {
    jm.SpectralBall: np.minimum,
    jm.NuclearBall: lambda values, radius: in_l1(values, radius, -1),
}


@pytest.mark.parametrize(
    ("constraint", "right"),
    [
        (jm.SpectralBall(0.5), lambda c: on_singular_values(lambda s: np.minimum(s, 0.5), c)),
        pytest.param(
            jm.Spectraplex([1, 2]),
            lambda c: on_singular_values(lambda s: in_l1(s, np.c_[[1, 2]], -1), c),
            marks=slow,
        ),
    ],
)
def test_a_solve_on_a_stack_has_a_true_gap(constraint, right, dtype, rng):
    c = (definite(rng, (2,)) + np.eye(3)).astype(dtype)
    least = np.sum((right(c.astype(float)) - c) ** 2)

    def solve(steps):
        return jm.minimize(
            lambda x: jnp.sum((x - c) ** 2), 0 * c, constraint=constraint, max_steps=steps
        )

    early, sol = solve(1), solve(1000)
    assert sol.converged and early.gap >= early.value - least > 1e-3
    assert_allclose(sol.params, right(c), atol=np.finfo(dtype).eps ** 0.5)
    assert_allclose(sol.value, least, rtol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize("ball", CAPS)
@pytest.mark.parametrize("shape", [(3, 2, 5), pytest.param((3, 4, 1), marks=slow)])
def test_rectangles_at_any_scale(ball, shape, dtype, rng):
    y, radius = rng.normal(size=shape), np.array([0, 1.3, 100])
    for scale in (1, 1e-25, 1e25):
        given = (scale * y).astype(dtype)
        x = jm.bregman_projection(given, E, ball(scale * radius))
        right = on_singular_values(lambda s: CAPS[ball](s, radius[:, None]), y)
        assert_allclose(x / dtype(scale), right, atol=20 * np.finfo(dtype).eps)
        assert_array_equal(x[2], given[2])
        assert ball(scale * radius).contains(x) and not ball(scale * radius).contains(given)


@pytest.mark.parametrize(
    ("ball", "shape", "kind"),
    [
        (jm.SpectralBall, (4, 5), complex),
        pytest.param(jm.SpectralBall, (4, 4), float, marks=slow),
        pytest.param(jm.NuclearBall, (6, 4), float, marks=slow),
        pytest.param(jm.NuclearBall, (4, 4), complex, marks=slow),
    ],
)
def test_two_derivatives_at_repeated_and_zero_singular_values(ball, shape, kind, x64, rng):
    def normal(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)

    left, right = (np.linalg.qr(normal(n, n))[0][:, :4] for n in shape)
    direction, weights = normal(*shape), normal(*shape)

    def along(y, t, project):
        return (weights * project(y + t * direction, 1 + t / 3)).sum().real

    def exactly(y, radius):
        return on_singular_values(lambda s: CAPS[ball](s, radius), y)

    @jax.jit
    def derivatives(y):
        def ours(t):
            return along(y, t, lambda y, radius: jm.bregman_projection(y, E, ball(radius)))

        return jax.jvp(jax.value_and_grad(ours), (0.0,), (1.0,))

    for values in ([3, 2.5, 0.5, 0.2], [2, 2, 0, 0], [2, 2 + 1e-12, 0.4, 0.4], [0, 0, 0, 0]):
        y = left * values @ right.T
        (_, reverse), (forward, second) = derivatives(y)
        near = np.array([along(y, t, exactly) for t in np.arange(-2, 3) * 1e-3])
        assert_allclose([forward, reverse], near @ [1, -8, 0, 8, -1] / 12e-3, rtol=1e-7)
        assert_allclose(second, near @ [-1, 16, -30, 16, -1] / 12e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("geometry", "constraint", "y", "cause"),
    [
        (E, jm.SpectralBall(), np.ones(3), "needs a matrix"),
        (E, jm.SpectralBall([1, 2]), np.ones((3, 2, 2)), "does not broadcast"),
        (E, jm.PSDCone(), np.ones((2, 2, 3)), "square"),
        (E, jm.Fantope([1, 3]), np.ones((2, 2, 2)), "empty"),
        (E, jm.Transport(np.ones((3, 2)), [1, 1]), np.ones((2, 2, 2)), "does not broadcast"),
        (V, None, np.stack([np.eye(2), -np.eye(2)]), "eigenvalue"),
        (V, None, np.stack([1e9 * np.eye(2), np.tri(2)]), "symmetric"),
    ],
)
def test_a_bad_stack_names_its_cause(geometry, constraint, y, cause):
    with pytest.raises(ValueError, match=cause):
        jm.bregman_projection(y, geometry, constraint)
