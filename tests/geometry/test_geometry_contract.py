"""What every geometry promises."""

import inspect

import chex
import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmirror as jm
from tests.catalogue import GEOMETRIES, SETS

pytestmark = pytest.mark.usefixtures("quick_compile")

seeds = st.integers(0, 2**32 - 1)
each_geometry = pytest.mark.parametrize("case", GEOMETRIES.values(), ids=GEOMETRIES)


def exact(x):
    return np.vectorize(mp.mpf, otypes=[object])(np.asarray(x, float))


def exact_slope(case, x, direction):
    step = mp.mpf(10) ** -25
    ahead, behind = case.potential(x + step * direction), case.potential(x - step * direction)
    return (ahead - behind) / (2 * step)


def two_points(case, seed, dtype):
    rng = np.random.default_rng(seed)
    return (case.sample(rng, case.shape).astype(dtype) for _ in range(2))


@jax.jit
def evaluate(h, x):
    theta = h.mirror(x)
    return h.potential(x), theta, h.inverse_mirror(theta), h.conjugate(theta)


divergence = jax.jit(lambda h, x, y: h.divergence(x, y))


def test_the_catalogue_lists_every_public_geometry_and_set():
    listed = {type(case[0]) for case in [*GEOMETRIES.values(), *SETS.values()]}
    for public in filter(inspect.isclass, vars(jm).values()):
        if issubclass(public, jm.Geometry | jm.ConvexSet) and not inspect.isabstract(public):
            assert public in listed


@each_geometry
@given(seed=seeds)
def test_the_maps_follow_from_the_potential_and_invert_each_other(case, dtype, seed):
    x, y = two_points(case, seed, dtype)
    potential, theta, back, conjugate = results = evaluate(case.geometry, x)
    assert {result.dtype for result in results} == {np.dtype(dtype)}
    tol = 200 * np.finfo(dtype).eps
    scale = 1 + np.sum(np.abs(theta) * (np.abs(x) + np.abs(y)))
    with mp.workdps(70):
        assert abs(potential - float(case.potential(exact(x)))) <= tol * scale
        assert abs(np.sum(theta * y) - float(exact_slope(case, exact(x), exact(y)))) <= tol * scale
    np.testing.assert_allclose(back, x, rtol=tol, atol=tol * np.abs(x).max() / 10)
    assert abs(potential + conjugate - np.sum(theta * x)) <= tol * scale


@each_geometry
@given(seed=seeds, closeness=st.floats(0, 0.8))
def test_the_divergence_is_accurate_between_far_and_close_points(case, dtype, seed, closeness):
    x, far = two_points(case, seed, dtype)
    y = (x + np.finfo(dtype).eps ** closeness * (far - x)).astype(dtype)
    with mp.workdps(70):
        a, b = exact(x), exact(y)
        right = float(case.potential(a) - case.potential(b) - exact_slope(case, b, a - b))
    value = divergence(case.geometry, x, y)
    assert value >= 0
    np.testing.assert_allclose(value, right, rtol=2000 * np.finfo(dtype).eps, atol=1e-40)
    assert divergence(case.geometry, x, x) == 0


@each_geometry
def test_the_divergence_has_the_derivatives_of_its_definition(case, x64):
    h = case.geometry
    x, far = two_points(case, 0, float)
    slope = jax.jit(jax.grad(lambda x, y: h.divergence(x, y)))
    for y in (far, x + 1e-3 * (far - x), x):
        np.testing.assert_allclose(slope(x, y), h.mirror(x) - h.mirror(y), atol=1e-9)


@each_geometry
def test_a_geometry_is_a_pytree_whose_numbers_do_not_recompile(case):
    x, _ = two_points(case, 0, np.float32)
    chex.clear_trace_counter()
    mirror = jax.jit(chex.assert_max_traces(lambda h, x: h.mirror(x), n=1))
    for h in (case.geometry, jax.tree.map(lambda number: number * 1.01, case.geometry)):
        np.testing.assert_allclose(mirror(h, x), h.mirror(jnp.asarray(x)), rtol=1e-4, atol=1e-5)
    assert not callable(case.geometry)


@pytest.mark.parametrize("h", [jm.Entropy(), jm.Tsallis(1.0), jm.Tsallis(0.5), jm.Burg()], ids=str)
def test_divergences_at_the_edge_of_the_domain(h):
    edge, inside = jnp.array([0.0, 1.0]), jnp.array([0.5, 1.0])
    assert h.divergence(edge, edge) == 0
    assert h.divergence(inside, edge) == np.inf
    right = np.inf if h == jm.Burg() else 0.5 ** getattr(h, "q", 1)
    np.testing.assert_allclose(h.divergence(edge, inside), right, rtol=1e-6)


def test_tsallis_is_smooth_in_q_through_entropy(x64):
    x = jnp.array([0.1, 2.0])
    slope = jax.jacobian(lambda q: jm.Tsallis(q).mirror(x))(1.0)
    np.testing.assert_allclose(slope, np.log(x) + np.log(x) ** 2 / 2, rtol=1e-12)
