"""`regularized_argmax` as a layer, forwards and with its gradient, in float32."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import logsumexp, softmax

import jaxmirror as jm
from benchmarks.harness import Workload, bound

X64 = False
PARITY = 0.9
_MARGINAL_ERROR = 1e-4


def _with_slopes(slopes):
    """A layer on the simplex, given the Jacobian diag(s) − s·sᵀ/Σs that its authors use."""

    def decorate(forward):
        layer = jax.custom_jvp(forward)

        @layer.defjvp
        def _(primals, tangents):
            x = forward(*primals)
            s = slopes(x)
            moved = s * tangents[0]
            return x, moved - s * (moved.sum(-1, keepdims=True) / s.sum(-1, keepdims=True))

        return layer

    return decorate


def _falling(z):
    return -jnp.sort(-z, -1), jnp.arange(1, z.shape[-1] + 1)


@_with_slopes(lambda x: (x > 0).astype(x.dtype))
def _sparsemax(z):
    ordered, counts = _falling(z)
    return jnp.maximum(z - jnp.max((jnp.cumsum(ordered, -1) - 1) / counts, -1, keepdims=True), 0)


@_with_slopes(jnp.sqrt)
def _entmax_by_sorting(z):
    z = (z - jnp.max(z, -1, keepdims=True)) / 2
    ordered, counts = _falling(z)
    mean, square = jnp.cumsum(ordered, -1) / counts, jnp.cumsum(ordered**2, -1) / counts
    shifts = mean - jnp.sqrt(jnp.maximum(1 / counts - (square - mean**2), 0))
    last = jnp.sum(shifts <= ordered, -1, keepdims=True) - 1
    return jnp.maximum(z - jnp.take_along_axis(shifts, last, -1), 0) ** 2


@_with_slopes(jnp.sqrt)
def _entmax_by_bisection(z):
    z = (z - jnp.max(z, -1, keepdims=True)) / 2

    def halve(k, low):
        middle = low + 0.5 ** (k + 1)
        mass = jnp.sum(jnp.maximum(z - middle, 0) ** 2, -1, keepdims=True)
        return jnp.where(mass >= 1, middle, low)

    x = jnp.maximum(z - lax.fori_loop(0, 20, halve, -jnp.ones_like(z[..., :1])), 0) ** 2
    return x / jnp.sum(x, -1, keepdims=True)


def _sinkhorn(z, sweeps):
    def sweep(z, _):
        return jax.nn.log_softmax(jax.nn.log_softmax(z, -2), -1), None

    return jnp.exp(lax.scan(sweep, z, length=sweeps)[0])


def _sinkhorn_by_scaling(z, sweeps):
    kernel = jax.nn.softmax(z, -1)

    def sweep(u, _):
        v = 1 / jnp.einsum("...i,...ij->...j", u, kernel)
        return 1 / jnp.einsum("...ij,...j->...i", kernel, v), None

    scaled = lax.scan(sweep, jnp.ones_like(z[..., 0]), length=sweeps)[0][..., None] * kernel
    return scaled / scaled.sum(-2, keepdims=True)


def _sweeps_needed(z):
    for sweeps in range(1, 20_000):
        z = z - logsumexp(z, -2, keepdims=True)
        z = z - logsumexp(z, -1, keepdims=True)
        if np.abs(np.exp(z).sum(-2) - 1).max() <= _MARGINAL_ERROR / 2:
            return sweeps
    return sweeps


def _gradient(layer):
    return jax.grad(lambda z, weights: jnp.sum(weights * layer(z)))


def _rows(name, target, z, ours, peers, accept, rng):
    calls = {peer: bound(fn, z) for peer, fn in peers.items()}
    yield Workload(name, target, bound(ours, z), calls, accept)

    weights = rng.normal(size=z.shape).astype(np.float32)
    calls = {peer: bound(_gradient(fn), z, weights) for peer, fn in peers.items()}
    right = functools.cache(next(iter(calls.values())))

    def agrees(gradient):
        # An entry at the edge of the support may fall on either side of it.
        return np.abs(gradient - right()).sum() <= 1e-2 * np.abs(right()).sum()

    yield Workload(f"gradient of {name}", target, bound(_gradient(ours), z, weights), calls, agrees)


def _power_law(z, power):
    """max(z − t, 0)^power with rows that sum to 1, by bisection in float64."""
    low = z.max(-1, keepdims=True) - 1
    for k in range(50):
        middle = low + 0.5 ** (k + 1)
        mass = (np.maximum(z - middle, 0) ** power).sum(-1, keepdims=True)
        low = np.where(mass >= 1, middle, low)
    return np.maximum(z - low, 0) ** power


def _on_simplex(rng):
    def layer(geometry, factor=1):
        return lambda z: jm.regularized_argmax(factor * z, geometry, jm.Simplex())

    entmax = {"sorting": _entmax_by_sorting, "bisection": _entmax_by_bisection}
    for batch, n in [(4096, 16), (512, 512), (16, 32_000)]:
        z = rng.normal(size=(batch, n)).astype(np.float32)
        wide = z.astype(float)
        for name, target, ours, peers, right in [
            ("softmax", PARITY, layer(jm.Entropy()), {"JAX": jax.nn.softmax}, softmax(wide, -1)),
            ("sparsemax", 2, layer(jm.Euclidean()), {"sorting": _sparsemax}, _power_law(wide, 1)),
            ("1.5-entmax", 1, layer(jm.Tsallis(1.5), 1.5), entmax, _power_law(wide / 2, 2)),
        ]:

            def accept(x, right=right):
                return np.abs(x - right).max() <= 1e-5

            yield from _rows(f"{name}, {batch} × {n}", target, z, ours, peers, accept, rng)


def _doubly_stochastic(rng):
    def ours(z):
        return jm.regularized_argmax(z, jm.Entropy(), jm.Birkhoff())

    def accept(x):
        return max(np.abs(np.sum(x, axis) - 1).max() for axis in (-1, -2)) <= _MARGINAL_ERROR

    for batch, n, spread in [(1024, 4, 1), (256, 4, 10), (256, 16, 1), (64, 16, 5), (16, 128, 3)]:
        z = (spread * rng.normal(size=(batch, n, n))).astype(np.float32)
        sweeps = _sweeps_needed(z.astype(float))
        peers = {
            f"{sweeps} sweeps in logarithms": functools.partial(_sinkhorn, sweeps=sweeps),
            f"{sweeps} sweeps": functools.partial(_sinkhorn_by_scaling, sweeps=sweeps),
        }
        name = f"Sinkhorn, {batch} × {n} × {n}, spread {spread}"
        yield from _rows(name, 1, z, ours, peers, accept, rng)


def workloads(rng):
    yield from _on_simplex(rng)
    yield from _doubly_stochastic(rng)
