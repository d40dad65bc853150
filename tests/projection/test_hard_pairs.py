"""Matrices at ties, iterative projections far from easy, and input that makes no sense."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm, expm_frechet, logm
from scipy.optimize import linprog

import jaxmirror as jm
from jaxmirror.projection.region import Region
from tests.optimizer_catalogue import trajectory
from tests.projection.test_projection_contract import quick_jit

E, H, V = jm.Euclidean(), jm.Entropy(), jm.VonNeumann()
SWAP = np.float32([[0, 1, 0], [1, 0, 0], [0, 0, 0]])


def from_dual(geometry, constraint):
    return lambda theta: Region(geometry, constraint).project(theta).x


def hermitian(rng, n):
    a = rng.normal(size=(n, n)) + 1j * rng.normal(size=(n, n))
    return (a + a.conj().T) / 2


def test_an_eigenvalue_that_underflows_comes_back():
    turn = np.array([[0.6, -0.8], [0.8, 0.6]])
    losses = np.repeat([turn * [0, 1] @ turn.T, turn * [1, 0] @ turn.T], 40, 0).astype(np.float32)
    xs, _ = trajectory(jm.mirror_descent(1.0, V, jm.Spectraplex()), jnp.eye(2) / 2, losses)
    assert_allclose(xs[-1], np.eye(2) / 2, atol=1e-4)


def test_a_fermi_dirac_entry_that_saturates_comes_back():
    gradients = np.float32([[-30], [-30], [60]])
    xs, _ = trajectory(jm.mirror_descent(1.0, jm.FermiDirac()), jnp.array([0.5]), gradients)
    assert_allclose(xs[:, 0], [1, 1, 0.5])


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_first_derivatives_at_repeated_eigenvalues(differentiate):
    project = from_dual(V, jm.Spectraplex())
    slope = quick_jit(differentiate(lambda t, y: project(y + t * SWAP)[0, 1]))
    for spectrum, right in [(0, 1 / 3), ([1, 1, 0], 0.4223188), ([1, 1 + 2**-23, 0], 0.4223188)]:
        assert_allclose(slope(0.0, np.float32(np.eye(3) * spectrum)), right, rtol=1e-6)


def test_complex_matrices_and_two_derivatives_through_every_size_of_gap(x64, rng):
    basis, direction = np.linalg.qr(hermitian(rng, 4))[0], hermitian(rng, 4)
    weights = hermitian(rng, 4)

    @quick_jit
    def derivatives(y):
        along = jax.value_and_grad(
            lambda t: jnp.sum(weights * V.inverse_mirror(y + t * direction)).real
        )
        return jax.jvp(along, (0.0,), (1.0,))

    for gap in [0, *np.logspace(-16, -1, 16)]:
        y = basis * [0.5, 0.5 + gap, 0.5 - gap, -1] @ basis.conj().T
        (value, reverse), (forward, second) = derivatives(y)
        assert_allclose(value, np.sum(weights * expm(y)).real, rtol=1e-12)
        right = np.sum(weights * expm_frechet(y, direction)[1]).real
        assert_allclose([forward, reverse], right, rtol=1e-9)
        stacked = np.kron(np.eye(3), y) + np.kron(np.eye(3, k=1), direction)
        assert_allclose(second, 2 * np.sum(weights * expm(stacked)[:4, 8:]).real, rtol=3e-5)
    x = expm(hermitian(rng, 4))
    assert_allclose(V.mirror(x), logm(x), atol=1e-12)
    assert_allclose(jm.LogDet().mirror(x), -np.linalg.inv(x), atol=1e-12)
    assert_allclose(jax.grad(V.potential)(jnp.asarray(x)).conj(), logm(x), atol=1e-12)


def test_a_complex_state_meets_a_measured_expectation(rng):
    observable, y = hermitian(rng, 3), expm(hermitian(rng, 3))
    measured = jm.Intersection(jm.Spectraplex(), jm.Hyperplane(observable, 0.1))
    x = np.asarray(jm.bregman_projection(y.astype(np.complex64), V, measured), complex)
    assert_allclose([np.trace(x), np.trace(observable @ x)], [1, 0.1], atol=2e-6)
    # The answer is a Gibbs state: log x - log y is a combination of the two constraints.
    span = np.stack([np.eye(3).ravel(), observable.ravel()], 1)
    assert np.linalg.lstsq(span, (logm(x) - logm(y)).ravel())[1] < 1e-8


def test_the_nuclear_ball_of_a_complex_rectangle_and_at_tied_singular_values(rng):
    left, right = (np.linalg.qr(hermitian(rng, n))[0][:, :2] for n in (3, 2))
    x = jm.bregman_projection(np.complex64(left * [3, 2.5] @ right), E, jm.NuclearBall(1))
    assert_allclose(x, left * [0.75, 0.25] @ right, atol=2e-6)
    tied = jax.grad(lambda y: jm.bregman_projection(y, E, jm.NuclearBall(1))[0, 0])(jnp.eye(2, 3))
    assert_allclose(tied, [[0.5, 0, 0], [0, -0.5, 0]], atol=1e-6)


def test_a_singular_start_is_usable_in_von_neumann():
    x = jm.bregman_projection(np.diag([3.0, 1, 0]), V, jm.Spectraplex())
    assert_allclose(x, np.diag([0.75, 0.25, 0]), atol=1e-6)


@pytest.mark.parametrize(
    ("y", "geometry", "constraint", "right"),
    [
        ([3e19, 4e19], E, jm.L2Ball(), [0.6, 0.8]),
        ([3e-30, 4e-30], E, jm.L2Ball(1e-30), [6e-31, 8e-31]),
        ([1, -2], E, jm.L2Ball(0), [0, 0]),
        ([1, -2], E, jm.L1Ball(0), [0, 0]),
        ([1, 2], H, jm.L1Ball(0), [0, 0]),
        ([1, -2], jm.PNorm(3), jm.L1Ball(0), [0, 0]),
        ([0.1, -0.2], jm.Hypentropy(1), jm.L1Ball(), [0.1, -0.2]),
        ([4e6 + 0.25, -4e6 - 0.75], E, jm.L1Ball(), [0.25, -0.75]),
        ([3 + 4j, 1j], E, jm.L1Ball(), [0.6 + 0.8j, 0]),
        ([1e8, 1e8], E, jm.Hyperplane(1, 1), [0.5, 0.5]),
        ([1, 1], E, jm.Halfspace([3e20, 4e20], 2e20), [0.4, 0.2]),
        (
            [1, 2, 3],
            H,
            jm.Polyhedron(A_eq=[[1, 1, 1], [2, 2, 2], [1, 1, 0]], b_eq=[1, 2, 0]),
            [0, 0, 1],
        ),
        ([[1, 2], [3, 4]], E, jm.Transport([0, 0], [0, 0]), [[0, 0], [0, 0]]),
    ],
)
def test_known_projections(y, geometry, constraint, right):
    x = jm.bregman_projection(y, geometry, constraint)
    assert_allclose(x, right, rtol=2e-6, atol=1e-7 * np.abs(right).max())


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("ball", [jm.L2Ball(), jm.L1Ball()], ids=["l2", "l1"])
def test_the_jacobian_at_the_centre_of_a_ball(differentiate, ball):
    jacobian = differentiate(lambda y: jm.bregman_projection(y, E, ball))(jnp.zeros(3))
    assert_array_equal(jacobian, np.eye(3))


def test_one_long_step_on_the_transport_polytope():
    rows, cols = [0.75, 0.25], [0.25, 0.75]
    opt = jm.mirror_descent(1000.0, H, jm.Transport(rows, cols))
    start = jnp.asarray(np.outer(rows, cols), jnp.float32)
    xs, state = trajectory(opt, start, np.float32([[[1, 2], [2, 1]]]))
    assert_allclose(xs[0], [[0.25, 0.5], [0, 0.25]], atol=1e-6)
    assert np.any(optax.tree.get(state, "warm")[0] != 0)


@pytest.mark.parametrize(("geometry", "slack"), [(H, 8.0), (E, 0.1)], ids=["entropy", "euclidean"])
def test_transport_at_small_regularisation_and_with_zero_masses(geometry, slack, dtype, rng):
    rows, cols = rng.dirichlet(np.ones(40)), rng.dirichlet(np.ones(30))
    rows[:2], cols[3], cols[4] = 0, 0, 1e-12
    rows, cols = rows / rows.sum(), cols / cols.sum()
    cost = ot.dist(rng.uniform(size=(40, 2)), rng.uniform(size=(30, 2)))
    project, cheapest = (
        quick_jit(from_dual(geometry, jm.Transport(rows, cols))),
        ot.emd2(rows, cols, cost),
    )
    for smoothing in (1, 1e-2, 1e-3, 1e-4, 1e-6):
        x = np.asarray(project((-cost / smoothing).astype(dtype)), float)
        assert x.min() == 0 and not x[:2].any() and not x[:, 3].any()
        errors = np.r_[x.sum(1) - rows, x.sum(0) - cols]
        assert np.abs(errors).max() <= 32 * np.finfo(dtype).eps * cols.max()
        # The regulariser's range, times its weight, bounds the excess cost.
        assert -1e-7 <= np.sum(cost * x) - cheapest <= slack * smoothing + 1e-7


@pytest.mark.parametrize("geometry", [E, H, jm.Burg()], ids=str)
def test_a_very_long_step_on_a_polyhedron_solves_its_linear_program(geometry, rng):
    matrix, inside, cost = (
        rng.normal(size=(12, 40)),
        rng.dirichlet(np.ones(40)),
        rng.normal(size=40),
    )
    rows = {"A_eq": np.ones((1, 40)), "b_eq": [1], "A_ub": matrix, "b_ub": matrix @ inside + 0.01}
    polyhedron = jm.Polyhedron(**rows, lower=0, upper=0.2)
    # For Burg, no x' exists.
    x = quick_jit(from_dual(geometry, polyhedron))(np.float32(-1e6 * cost))
    assert polyhedron.contains(x)
    assert_allclose(cost @ x, linprog(cost, **rows, bounds=(0, 0.2)).fun, atol=1e-4)


def test_an_ill_conditioned_metric_still_meets_the_simplex(rng):
    basis = np.linalg.qr(rng.normal(size=(30, 30)))[0]
    metric = basis * np.logspace(-2, 2, 30) @ basis.T
    project = quick_jit(from_dual(jm.Mahalanobis(metric), jm.Simplex()))
    for scale in (1e-3, 1, 1e3):
        theta = np.float32(scale * rng.normal(size=30))
        x = np.asarray(project(theta))
        slope = metric @ x - theta
        assert jm.Simplex().contains(x) and slope @ x - slope.min() <= 1e-4 * max(scale, 1)


@pytest.mark.parametrize(
    ("potential", "twin", "y"),
    [
        (lambda x: jnp.sum(x * jnp.log(x) - x), H, [1e-12, 0.3, 1e6]),
        (lambda x: -jnp.sum(jnp.log(x)), jm.Burg(), [1e-6, 0.3, 1e6]),
        (
            lambda x: jnp.sum(x * jnp.log(x) + (1 - x) * jnp.log1p(-x)),
            jm.FermiDirac(),
            [1e-9, 0.999],
        ),
    ],
)
def test_a_potential_s_domain_is_found_without_being_told(potential, twin, y):
    theta = twin.mirror(jnp.array(y))
    assert_allclose(
        quick_jit(lambda t: jm.from_potential(potential).inverse_mirror(t))(theta), y, 1e-5
    )


def test_closed_over_values_are_differentiated_and_do_not_recompile(caplog):
    def nearest(scale, radius):
        h = jm.from_potential(lambda x: jnp.sum(jnp.array([1, scale]) * x**2) / 2)
        ball = jm.from_projection(lambda y: jnp.clip(y, -radius, radius))
        free = jm.mirror_descent(1.0, h)
        step, _ = free.update(jnp.ones(2), free.init(jnp.zeros(2)), jnp.zeros(2))
        return step[1] + jm.bregman_projection([9.0], E, ball)[0]

    slopes = jax.grad(nearest, (0, 1))
    assert_allclose(slopes(jnp.float32(2), jnp.float32(1)), [0.25, 1], rtol=1e-5)
    with jax.log_compiles():
        assert_allclose(slopes(jnp.float32(4), jnp.float32(3)), [1 / 16, 1], rtol=1e-5)
    assert "Compiling" not in caplog.text


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("build", "number", "cause"),
    [
        (lambda r: ([1, 1], E, jm.L2Ball(r)), -1.0, "radius is negative"),
        (lambda r: ([1, 1], E, jm.L1Ball(r)), -1.0, "radius is negative"),
        (lambda m: (ONES, H, jm.Transport([1, m], [1, 1])), 2.0, "unequal masses"),
        (lambda m: (ONES, H, jm.Transport([m, 2], [0.5, 0.5])), -1.0, "masses >= 0"),
        (lambda k: (ONES, E, jm.Fantope(k)), 3.0, "Fantope is empty"),
        (lambda t: (ONES, E, jm.Spectraplex(t)), -1.0, "trace is negative"),
        (lambda a: ([1, 1], E, jm.Hyperplane(a, 1)), 0.0, "normal a is zero"),
        (lambda b: ([1, 1], H, jm.Halfspace(1, b)), -1.0, "not empty"),
        (lambda b: ([1, 1], E, jm.Polyhedron(A_eq=ONES, b_eq=[1, b])), 1.01, "not empty"),
        (lambda r: ([1, 2], E, jm.Intersection(jm.Simplex(), jm.L2Ball(r))), 0.7, "not empty"),
        (lambda y: ([[1, y], [1, y]], H, jm.Birkhoff()), 0.0, "zeros and infinities"),
        (lambda y: ([[1, y], [y, 1]], V, None), 2.0, "eigenvalue is outside"),
        (lambda y: ([[1, y], [0, 1]], V, None), 0.5, "symmetric or Hermitian"),
        (lambda y: ([[1, 0], [0, y]], jm.LogDet(), None), 0.0, "eigenvalue is outside"),
        (lambda m: ([1, 1], jm.Mahalanobis([[1, m], [m, 1]]), None), 2.0, "positive definite"),
        (lambda m: ([1, 1], jm.Mahalanobis([1, m]), None), -1.0, "must be positive"),
        (lambda p: ([1, 1], jm.PNorm(p), None), 0.5, "1 < p"),
        (lambda beta: ([1, 1], jm.Hypentropy(beta), None), -1.0, "beta > 0"),
        (lambda upper: ([1, 1], jm.FermiDirac(1, upper), None), 0.0, "lower < upper"),
        (lambda l1: ([1, 1], jm.ElasticNet(l1), None), -1.0, "l1 >= 0"),
    ],
)
def test_bad_values_raise_when_concrete_and_are_nan_when_traced(build, number, cause):
    def project(number):
        y, *pair = build(number)
        return jm.bregman_projection(jnp.array(y, float), *pair)

    with pytest.raises(ValueError, match=cause):
        project(number)
    assert np.isnan(quick_jit(project)(number)).all()


@pytest.mark.parametrize(
    ("y", "geometry", "constraint", "cause"),
    [
        ([1, 1], E, jm.Spectraplex(), "needs a square matrix"),
        ([1, 1], V, None, "needs a square matrix"),
        ([[1, 1]], H, jm.Birkhoff(), "needs a square matrix"),
        ([1, 1], E, jm.NuclearBall(), "needs a matrix"),
        (ONES, H, jm.Transport([1], [1]), "one mass for each row"),
        ([1, 1, 1], E, jm.Polyhedron(A_ub=ONES, b_ub=1), "does not fit"),
        ([1, 1, 1], jm.Mahalanobis(np.eye(2)), None, "does not fit"),
        (ONES, jm.Spectral(jm.Hypentropy([1, 2])), None, "treats all entries alike"),
        ([1j, 1], E, jm.Simplex(), "needs real entries"),
    ],
)
def test_a_pair_that_makes_no_sense_raises_while_tracing(y, geometry, constraint, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(lambda y: jm.bregman_projection(y, geometry, constraint), np.array(y))
