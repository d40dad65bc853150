"""A traced function computes what the function does, and equal code means an equal computation."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose

from jaxmirror._jax.program import trace
from tests._jax import closures

pytestmark = pytest.mark.usefixtures("quick_compile")

X = np.float32([0.3, -0.2, 0.6])


@jax.jit
def derivatives(program, x):
    return program(x), jax.grad(program)(x), jax.jacrev(jax.grad(program))(x)


def code_of(fn, x=X):
    return trace(fn, x)[0].static


@pytest.mark.parametrize("make", closures.SHARED)
def test_new_data_is_the_same_code_with_new_answers(make, dtype):
    x, programs = X.astype(dtype), []
    for c in np.array([[0.0, 1.0, 1.0], [0.5, 2.0, -3.0]], dtype):
        programs.append(trace(make(c), x)[0])
        right = np.sum((x - c) ** 2) / 2, x - c, np.eye(3)
        chex.assert_trees_all_close(derivatives(programs[-1], x), right, atol=1e-5)
    assert programs[0].static == programs[1].static and not programs[0].is_private()


@pytest.mark.parametrize("make", closures.PRIVATE)
def test_code_that_cannot_be_read_equals_no_other(make):
    f = make(X)
    assert trace(f, X)[0].is_private() and code_of(f) != code_of(f)


def with_rule(fn, rule):
    f = jax.custom_jvp(fn)
    f.defjvps(lambda t, _, x: rule(x) * t)
    return f


def test_rules_that_differ_at_any_depth_are_told_apart():
    def nest(last):
        for fn in (jnp.sin, jnp.cos, jnp.exp, jnp.square):
            last = with_rule(fn, last)
        return last

    assert code_of(nest(jnp.cos)) == code_of(nest(jnp.cos)) != code_of(nest(jnp.tanh))
    fourth = trace(nest(jnp.tanh), 0.5)[0]
    for _ in range(4):
        fourth = jax.grad(fourth)
    assert_allclose(fourth(0.5), np.tanh(0.5), rtol=1e-6)


def test_rules_that_call_each_other_hold_to_any_order():
    sin = with_rule(jnp.sin, lambda x: 2 * cos(x))
    cos = with_rule(jnp.cos, lambda x: -3 * sin(x))
    program = fn = trace(sin, 0.5)[0]
    for _ in range(5):
        fn = jax.grad(fn)
    assert not program.is_private()
    assert_allclose(fn(0.5), 72 * np.cos(0.5), rtol=1e-6)


def test_rules_without_end_and_rules_that_raise_are_left_to_jax():
    def endless(k):
        return with_rule(jnp.sin, lambda x: k * endless(k + 1)(x))

    program = trace(endless(2.0), 0.5)[0]
    assert program.is_private()
    assert_allclose(jax.grad(jax.grad(program))(0.5), 6 * np.sin(0.5), rtol=1e-6)
    program = trace(with_rule(jnp.sin, lambda x: 1 / 0), 0.5)[0]
    assert_allclose(program(0.5), np.sin(0.5))
    with pytest.raises(ZeroDivisionError):
        jax.grad(program)(0.5)


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_rules_with_integers_among_their_inputs_and_results(mode):
    f = getattr(jax, f"custom_{mode}")(lambda x, k: (x[k], k + 1))
    if mode == "jvp":
        f.defjvp(lambda p, t: (f(*p), (7 * t[0][p[1]], np.zeros((), jax.dtypes.float0))))
    else:
        f.defvjp(lambda x, k: (f(x, k), k), lambda k, ct: (7 * ct[0] * jnp.eye(3)[k], None))
    program = trace(lambda x: f(x, f(x, 0)[1])[0], X)[0]
    assert not program.is_private()
    assert_allclose(jax.vmap(jax.grad(program))(np.stack([X, X])), [[0, 7, 0]] * 2)


def test_a_derivative_in_what_a_rule_closes_over_is_right_or_refused():
    def value(make, c):
        return trace(make(c), X)[0](X)

    assert_allclose(jax.grad(value, 1)(closures.forward_rule, jnp.ones(3)), 1 - X)
    with pytest.raises(ValueError, match="Pass that value to it as an argument"):
        jax.grad(value, 1)(closures.reverse_rule, jnp.ones(3))


@pytest.mark.parametrize(
    "setting", [lambda on: jax.threefry_partitionable(on), lambda on: jax.enable_x64(on)]
)
def test_a_setting_inside_the_function_is_part_of_its_code(setting):
    def draw(on):
        def f(x):
            with setting(on):
                return x + jax.random.normal(jax.random.key(0), (3,)).astype(x.dtype)

        return f

    assert code_of(draw(True)) != code_of(draw(False))


def test_usual_functions_are_not_private():
    def f(x):
        a = jnp.outer(x, x) + jnp.eye(3) + jax.random.uniform(jax.random.key(0), (3, 3))
        special = jax.scipy.special
        terms = [
            jnp.linalg.solve(a, x),
            jnp.linalg.slogdet(a)[1] + jnp.linalg.det(a) + jnp.linalg.eigvalsh(a),
            special.xlogy(x, x) + special.entr(x) + special.kl_div(x, x) + special.logit(x),
            special.logsumexp(x) + jax.nn.softmax(x) + jnp.logaddexp(x, 0) + jax.nn.gelu(x),
            jax.scipy.stats.norm.logcdf(x) + jnp.einsum("ij,j", a, x) + jnp.sort(x).at[0].add(1),
            jax.scipy.sparse.linalg.cg(a, x)[0] + jnp.fft.fft(x).real + jnp.cumsum(x),
            jax.pure_callback(np.argsort, jax.ShapeDtypeStruct((3,), np.int32), x),
        ]
        return sum(terms)

    assert code_of(f) == code_of(f)


def test_a_reduction_in_a_batched_branch_keeps_its_starting_value():
    def total(x):
        return jax.lax.reduce((x, x), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] + b[1]), [0])[0]

    program, _ = trace(lambda x: jax.lax.cond(x[0] > 0, total, jnp.max, x), X)
    assert_allclose(jax.vmap(program)(np.stack([X, -X])), [0.7, 0.2], rtol=1e-6)


def test_a_rule_that_calls_a_larger_copy_of_itself_is_not_followed():
    def decayed(start):
        return odeint(lambda y, _: -y, start, jnp.arange(2.0))[-1]

    program, _ = trace(decayed, 2.0)
    assert program.is_private()
    assert_allclose(jax.value_and_grad(program)(2.0), [2 / np.e, 1 / np.e], rtol=1e-5)
