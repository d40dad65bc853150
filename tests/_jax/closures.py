"""Ways for a function to hold data. Each makes ½‖x − c‖², with its minimum at the vector c."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def half_square(r):
    return jnp.sum(r * r) / 2


def plain(c):
    return lambda x: half_square(x - c)


def floats(c):
    numbers = [float(entry) for entry in c]
    return lambda x: sum((x[k] - number) ** 2.0 for k, number in enumerate(numbers)) / 2


def jitted(c):
    return jax.jit(floats(c))


def partial_of_jax(c):
    residual = jax.jit(functools.partial(jnp.subtract, c))
    return lambda x: half_square(residual(x))


def in_control_flow(c):
    inner, other = jax.checkpoint(lambda x: forward_rule(c)(x)), floats(c)

    def f(x):
        def step(total, _):
            return total + lax.cond(x[0] > -1, inner, other, x) / 2, total

        return lax.scan(step, jnp.zeros((), x.dtype), length=2)[0]

    return f


def forward_rule(c):
    f = jax.custom_jvp(plain(c))
    f.defjvp(lambda xs, ts: (f(*xs), (xs[0] - c) @ ts[0]))
    return f


def reverse_rule(c):
    f = jax.custom_vjp(plain(c))
    f.defvjp(lambda x: (f(x), x), lambda x, cotangent: ((x - c) * cotangent,))
    return f


def rule_in_a_rule(c):
    """The rule's own function has a rule, and a loop that reverse mode cannot go through."""

    @jax.custom_jvp
    def slope(x):
        return lax.while_loop(lambda s: s[1] < 1, lambda s: (s[0] - c, s[1] + 1), (x, 0))[0]

    slope.defjvp(lambda xs, ts: (slope(*xs), ts[0]))
    f = jax.custom_jvp(lambda x: half_square(slope(x)))
    f.defjvp(lambda xs, ts: (f(*xs), slope(*xs) @ ts[0]))
    return f


def relu(c):
    return lambda x: half_square(jax.nn.relu(x - c + 9) - 9) + 0 * jax.nn.softplus(x[0])


def symbolic_zeros(c):
    f = eqx.filter_custom_jvp(plain(c))
    f.def_jvp(lambda xs, ts: (f(*xs), (xs[0] - c) @ ts[0]))
    return f


def callback(c):
    def f(x):
        form = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return half_square(x - jax.pure_callback(lambda: np.array(c, form.dtype), form))

    return f


SHARED = [
    plain,
    floats,
    jitted,
    partial_of_jax,
    in_control_flow,
    forward_rule,
    reverse_rule,
    rule_in_a_rule,
    relu,
]
PRIVATE = [symbolic_zeros, callback]  # compiled anew for each call
