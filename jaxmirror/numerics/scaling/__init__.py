"""Scaling exp(θ) to given row and column sums: the Kullback-Leibler projection on couplings."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._jax.groups import grouped
from jaxmirror._jax.meshes import varying, varying_axes
from jaxmirror._jax.stacks import in_lanes
from jaxmirror.numerics.scaling import dense, sinkhorn
from jaxmirror.numerics.scaling.derivative import with_derivatives
from jaxmirror.numerics.scaling.potentials import LARGEST_IN_LANES


def scale_to_marginals(
    theta: Array, rows: Array, cols: Array, start: Array
) -> tuple[Array, Array, Array]:
    """One matrix scaled from the column potentials `start`, its logarithm, and the next `start`.

    The first two are differentiable, and NaN after a failure. Under `vmap`, a hard matrix keeps
    only a few others waiting.
    """
    small = max(theta.shape) <= LARGEST_IN_LANES
    method = in_lanes(dense.scale) if small else grouped(sinkhorn.scale)
    given = lax.stop_gradient((theta, rows, cols, start))
    plan, dual, g, found = method(*varying(given, varying_axes(given)))
    plan, dual = (jnp.where(found, part, jnp.nan) for part in (plan, dual))
    return *with_derivatives(theta, rows, cols, plan, dual, g), jnp.where(found, g, 0)
