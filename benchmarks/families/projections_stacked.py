"""Projections and proxes of each row or each matrix of an array, beside their closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxmirror as jm
from benchmarks.harness import Workload, bound
from jaxmirror.projection.region import regions_of

X64 = False
PARITY = 0.9


def _prox(constraint=None, penalty=None):
    def prox(y):
        return regions_of(jm.Euclidean(), constraint, y, penalty)[0].project(y, None, 1.0).x

    return prox


def _row_norms(y):
    return jnp.linalg.norm(y, axis=-1, keepdims=True)


def _cap_rows(y):
    return y / jnp.maximum(_row_norms(y), 1)


def _shrink_rows(y):
    return y * jnp.maximum(1 - 1 / _row_norms(y), 0)


def _on_singular_values(fn):
    def by_svd(y):
        left, values, right = jnp.linalg.svd(y, full_matrices=False)
        return left * fn(values)[..., None, :] @ right

    return by_svd


def _by_eigh(y):
    values, vectors = jnp.linalg.eigh(y)
    return vectors * jnp.maximum(values, 0)[..., None, :] @ vectors.mT


def _row(name, y, ours, peer, fn, target=PARITY):
    theirs = bound(fn, y)

    def accept(x):
        return np.abs(x - theirs()).max() <= 1e-3 * np.abs(x).max()

    size = " × ".join(map(str, y.shape))
    return Workload(f"{name}, {size}", target, bound(ours, y), {peer: theirs}, accept)


def _with_gradient(name, y, ours, peer, fn):
    def gradient(fn):
        return jax.grad(lambda z: jnp.sum(fn(z) * jnp.cos(y)))

    yield _row(name, y, ours, peer, fn)
    yield _row(f"gradient of {name}", y, gradient(ours), peer, gradient(fn))


def workloads(rng):
    for shape in [(64, 32), (4096, 16), (1024, 1024)]:
        y = (rng.normal(size=shape) / shape[1] ** 0.5).astype(np.float32)
        rows = _prox(jm.L2Ball(axis=-1))
        yield from _with_gradient("L2 ball of each row", y, rows, "by hand", _cap_rows)
        by_sorting = jax.vmap(optax.projections.projection_l1_ball)
        yield _row("L1 ball of each row", y, _prox(jm.L1Ball(axis=-1)), "optax", by_sorting, 2)
        yield _row("group lasso", y, _prox(penalty=jm.GroupL1(1, -1)), "by hand", _shrink_rows)
        yield _row(
            "sparse group lasso",
            2 * y,
            _prox(penalty=jm.L1(0.01) + jm.GroupL1(1, -1)),
            "by hand",
            lambda y: _shrink_rows(y - jnp.clip(y, -0.01, 0.01)),
        )
    for shape in [(256, 8, 8), (8, 64, 64), (512, 128)]:
        y = (rng.normal(size=shape) / shape[-2] ** 0.5).astype(np.float32)
        cap = _on_singular_values(lambda values: jnp.minimum(values, 1))
        yield from _with_gradient("spectral ball", y, _prox(jm.SpectralBall()), "SVD", cap)
        shrink = _on_singular_values(lambda values: jnp.maximum(values - 1, 0))
        yield _row("nuclear penalty", y, _prox(penalty=jm.Nuclear(1)), "SVD", shrink)
        if shape[-1] == shape[-2]:
            yield from _with_gradient("PSD cone", y + y.mT, _prox(jm.PSDCone()), "eigh", _by_eigh)
