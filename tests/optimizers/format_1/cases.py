"""The runs that the checkpoints in this folder come from.

Release 0.1.0 wrote them: with that on the path, run this file.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import serialization

import jaxmirror as jm

FOLDER = Path(__file__).parent
E, H, K = jm.Euclidean(), jm.Entropy(), jm.Simplex()
SAVED_AFTER = 3


def falling(count):
    return 0.5 * (count + 1.0) ** -0.5


def bare(rate, h, K):
    return optax.chain(jm.mirror(h), jm.dual_step(rate), jm.inverse_mirror(h), jm.project(h, K))


def cases(**stabilised):
    """For each name: the optimizer, the parameters' dtype, and the size of the gradients."""
    mixed = jm.mirror_descent(0.3, {"w": jm.Tsallis(0.5), "b": E}, {"w": K, "b": jm.Box(0, 1)})
    groups = {"ours": jm.hedge(falling), "adam": optax.adam(0.1), "unused": jm.exp3()}
    plain = {
        "euclidean": jm.mirror_descent(0.3, E, K),
        "mixed": mixed,
        "elastic_net": jm.mirror_descent(2.0, jm.ElasticNet(0.7)),
        "warm_start": jm.mirror_descent(0.3, H, {"w": jm.Birkhoff(), "b": K}),
        "adam": jm.mirror_descent(optax.adam(0.1), E, jm.Box(0, 1)),
        "stateless_sgd": jm.mirror_descent(optax.sgd(0.1), H, K),
        "bare_momentum": bare(optax.sgd(0.1, 0.9), H, K),
        "accelerated": jm.accelerated_mirror_descent(0.3, H, K),
        "accelerated_euclidean": jm.accelerated_mirror_descent(0.3, E, K),
        "dual_averaging": jm.dual_averaging(falling, E, K, penalty=jm.SquaredL2(0.5)),
        "optimistic": jm.optimistic_mirror_descent(falling, H, K, **stabilised),
        "optimistic_constant": jm.optimistic_mirror_descent(0.3, H, K),
        "adaptive": jm.adaptive_mirror_descent(H, K),
        "mirror_prox": jm.mirror_prox(0.3, E, K),
        "magnetic": jm.magnetic_mirror_descent(0.3, H, K, strength=0.5),
        "hedge": jm.hedge(),
        "tsallis_inf": jm.tsallis_inf(),
        "partition": optax.partition(groups, {"w": "ours", "b": "adam"}),
        "wrapped": optax.MultiSteps(optax.chain(mixed, jm.average_iterates()), 2),
        "injected": optax.inject_hyperparams(jm.mirror_descent)(falling, H, K),
    }
    return {name: (opt, jnp.float32, 1) for name, opt in plain.items()} | {
        "underflow": (jm.mirror_descent(1.0, H, K), jnp.float32, 300),
        "bfloat16": (jm.mirror_descent(1e-3, E), jnp.bfloat16, 1),
    }


def run(case, steps, params=None, state=None):
    """Later gradients undo the earlier ones, so what the state has forgotten shows."""
    opt, dtype, size = case
    rng = np.random.default_rng(0)
    start = {"w": jnp.full((3, 3), 1 / 3, dtype), "b": jnp.array([0.25, 0.75], dtype)}
    there = jax.tree.map(lambda x: size * rng.integers(0, 8, (SAVED_AFTER, *x.shape)) / 8, start)
    gradients = jax.tree.map(lambda g: np.float32(np.concatenate([g, -g[::-1]])[steps]), there)

    def step(carry, gradient):
        updates, state = opt.update(gradient, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    carry = (start, opt.init(start)) if state is None else (params, state)
    return jax.lax.scan(step, carry, gradients)[0]


if __name__ == "__main__":
    checkpoint = {}
    for name, case in cases().items():
        params, state = run(case, slice(SAVED_AFTER))
        last = run(case, slice(SAVED_AFTER, None), params, state)[0]
        checkpoint[name] = {"params": params, "state": state, "last": last}
    (FOLDER / "flax.msgpack").write_bytes(serialization.to_bytes(checkpoint))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(FOLDER.resolve() / "orbax", checkpoint, force=True)
    (FOLDER / "orbax" / "commit_success.txt").write_text("")  # it quotes the folder's full path
