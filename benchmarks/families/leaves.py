"""One step on a model of 120 arrays, beside the step that one would write for it by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import softmax

import jaxmirror as jm
from benchmarks.harness import Workload, bound

X64 = False
RATE = 0.1
LEAVES = 120


def _stepping(optimizer):
    def step(x, gradient, state):
        updates, state = optimizer.update(gradient, state, x)
        return optax.apply_updates(x, updates), state

    return step


def _on_logits(x, gradient, logits):
    logits = jax.tree.map(lambda z, g: jax.nn.log_softmax(z - RATE * g), logits, gradient)
    return jax.tree.map(jnp.exp, logits), logits


def _matches(right):
    return lambda result: all(
        np.allclose(result[0][key], value, rtol=1e-4, atol=1e-6) for key, value in right.items()
    )


def _models(rng):
    yield "of 16 × 16", [(16, 16)] * LEAVES
    yield "of 128 × 128", [(128, 128)] * LEAVES
    yield "of 12 shapes", [tuple(shape) for shape in rng.integers(4, 200, (12, 2))] * (LEAVES // 12)


def workloads(rng):
    for name, shapes in _models(rng):
        logits, gradient = (
            {f"w{k}": rng.normal(size=shape).astype(np.float32) for k, shape in enumerate(shapes)}
            for _ in range(2)
        )
        x = {key: softmax(z, axis=-1) for key, z in logits.items()}
        ours = jm.mirror_descent(RATE, jm.Entropy(), jm.Simplex())
        yield Workload(
            f"entropic step, {LEAVES} leaves {name}",
            1,
            bound(_stepping(ours), x, gradient, ours.init(x)),
            {"a step on logits": bound(_on_logits, x, gradient, logits)},
            _matches({key: softmax(logits[key] - RATE * gradient[key], axis=-1) for key in x}),
        )

        # The box is out of reach, so that both sides have one right answer.
        adam = optax.adam(RATE)
        ours = jm.mirror_descent(adam, jm.Euclidean(), jm.Box(-2, 2))
        yield Workload(
            f"Adam on a box, {LEAVES} leaves {name}",
            0.8,
            bound(_stepping(ours), x, gradient, ours.init(x)),
            {"optax.adam alone": bound(_stepping(adam), x, gradient, adam.init(x))},
            _matches({k: x[k] - RATE * g / (abs(g) + 1e-8) for k, g in gradient.items()}),
        )
