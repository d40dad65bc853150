"""How much more a run paid than a comparator would have."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmirror._core.arrays import PyTree, as_arrays, as_inexact, usual_promotion, widen
from jaxmirror._core.checks import is_traced
from jaxmirror._jax.program import trace
from jaxmirror.runs.rounds import as_rows, scalar
from jaxmirror.solve.finish import DEFAULT_MAX_STEPS
from jaxmirror.solve.minimize import minimize


def regret(
    run: Any,
    loss: Callable[[PyTree, PyTree], Array],
    rounds: PyTree,
    *,
    constraint: PyTree = None,
    geometry: PyTree = None,
    comparator: PyTree = None,
    tol: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Array:
    """The run's total loss less the comparator's, after each round.

    Give a `comparator`, or else a `constraint` or a `geometry`: the comparator is then the one
    point that is best over all the rounds, found by `minimize`.

    Args:
        run: The result of `run_online` or `run_bandit`, or a batch of them on the same rounds.
        loss: A scalar function of a point and one round's data. For a bandit's table, `jnp.dot`.
        rounds: What the run was played on.
        constraint: The set to find the best point in.
        geometry: The geometry to find it in. Alone, it stands for its whole domain.
        comparator: A point, or a sequence of points with a row for each round.
        tol: How far the best point's total loss may be from the least. A loss with kinks needs it.
        max_steps: As in `minimize`.

    Raises:
        ValueError: If the best point is not found. Where it is traced, the regret is NaN instead.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> losses = [[0, 1], [0, 1], [1, 0]]
        >>> run = jm.run_online(jm.hedge(1.0), jnp.dot, [0.5, 0.5], losses)
        >>> curve = jm.regret(run, jnp.dot, losses, constraint=jm.Simplex())
        >>> print(jnp.array_str(curve, precision=2))
        [0.5  0.77 0.65]
    """
    if (comparator is None) == (constraint is None and geometry is None):
        raise ValueError(
            "Pass either a comparator, or the constraint to find the best point in. For no "
            "constraint at all, pass geometry=Euclidean()."
        )
    rounds, length = as_rows(rounds, "rounds")
    if run.losses.shape[-1] != length:
        raise ValueError(f"The run has {run.losses.shape[-1]} rounds, but rounds has {length}.")
    batch = tuple(range(run.losses.ndim - 1))
    start = jax.tree.map(lambda x: jnp.nanmean(x, batch), lax.stop_gradient(run.params))

    def losses(x: PyTree, axis: int | None = None) -> Array:
        return widen(
            as_inexact(jax.vmap(lambda x, row: scalar(loss(x, row)), (axis, 0))(x, rounds))
        )

    def curve(x: PyTree, axis: int | None = None) -> Array:
        # Run eagerly, the loss would leave its data in JAX's own caches.
        theirs = trace(lambda x: losses(x, axis), x)[0](x)
        with usual_promotion():
            return jnp.cumsum(run.losses - theirs, -1)

    if comparator is not None:
        comparator = as_arrays(comparator)
        return curve(comparator, _axis(comparator, start, length))
    best = minimize(
        lambda x: jnp.sum(losses(x)), start, geometry, constraint, tol=tol, max_steps=max_steps
    )
    if not is_traced(best.status) and not best.converged:
        raise ValueError(f"The best point in hindsight was not found.\n{best}")
    return jnp.where(best.converged, curve(best.params), jnp.nan)


def _axis(comparator: PyTree, point: PyTree, length: int) -> int | None:
    """The comparator's axis of rounds, if it has one."""
    given, own = ([leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (comparator, point))
    if given not in (own, [(length, *shape) for shape in own]):
        raise ValueError(
            f"The comparator has shapes {given}, but the parameters {own}. Pass one point, or "
            "one for each round."
        )
    return None if given == own else 0
