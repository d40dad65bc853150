"""Run by test_scale_out.py, with eight CPU devices."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jaxmirror as jm

E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "collective-permute")
cs = np.random.default_rng(0).normal(size=(160, 6)).astype(np.float32)
right = np.asarray(jm.bregman_projection(cs, E, K))
long = cs.ravel() / 50
long_right = np.asarray(jm.bregman_projection(long, E, K))


def nearest(c):
    return jm.minimize(lambda x: jnp.sum((x - c) ** 2), jnp.ones_like(c), H, K).params


def one_step(c):
    opt, x = jm.mirror_descent(1.0, H, jm.Simplex(upper=1.0)), jnp.ones_like(c) / c.size
    return optax.apply_updates(x, opt.update(-c, opt.init(x), x)[0])


for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((8,), ("batch",), (kind,))
    split = NamedSharding(mesh, P("batch"))
    sharded = jax.device_put(cs, split)

    swept = jax.jit(lambda cs: jm.sweep(nearest, cs)).lower(sharded).compile()
    assert not any(name in swept.as_text() for name in COLLECTIVES)
    assert swept(sharded).sharding.is_equivalent_to(split, 2)
    assert_allclose(swept(sharded), right, atol=1e-5)
    assert_allclose(jm.sweep(nearest, cs[:13], mesh=mesh), right[:13], atol=1e-5)

    with jax.set_mesh(mesh):
        assert_allclose(jax.jit(jax.vmap(nearest))(sharded), right, atol=1e-5)
        # One large problem, sharded along its parameters.
        c = jax.device_put(long, split)
        x = jax.jit(nearest)(c)
        assert x.sharding.is_equivalent_to(split, 1)
        assert_allclose(x, long_right, atol=1e-6)
        assert_allclose(jax.jit(one_step)(c), jax.nn.softmax(long), rtol=1e-5)


def layer(scores):
    return jm.regularized_argmax(scores, H, jm.Birkhoff())


stack = cs[:48].reshape(32, 3, 3)
with jax.set_mesh(mesh):
    by_device = jax.shard_map(layer, in_specs=P("batch"), out_specs=P("batch"))
    scaled = [np.asarray(jax.jit(fn)(jax.device_put(stack, split))) for fn in (layer, by_device)]
assert_allclose(scaled, [layer(stack)] * 2, atol=1e-6)

mesh = jax.make_mesh((4, 2), ("a", "b"), (AxisType.Auto,) * 2)


def total(sweep):
    return lambda scale: sweep(lambda c: jm.bregman_projection(scale * c, E, K)[0])(cs[:13]).sum()


slope = jax.grad(total(lambda fn: lambda cs: jm.sweep(fn, cs, mesh=mesh)))(0.5)
assert_allclose(slope, jax.grad(total(jax.vmap))(0.5), rtol=1e-5)

by_hand = jax.shard_map(jax.vmap(nearest), mesh=mesh, in_specs=P("a"), out_specs=P("a"))
assert_allclose(jax.jit(by_hand)(cs), right, atol=1e-5)

# The schedule for several accelerators, with these devices standing in.
with mock.patch("jax.default_backend", return_value="gpu"):
    spread = jm.sweep(lambda c: jm.bregman_projection(c, E, K), cs, width=7)
assert_allclose(spread, right, atol=1e-6)
