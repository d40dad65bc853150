"""Online mirror descent, with rates that may fall."""

from typing import Literal

import optax

from jaxmirror._core.arrays import PyTree
from jaxmirror.optimizers.descent import mirror_descent
from jaxmirror.optimizers.method import method
from jaxmirror.stages.dual_step import LearningRate
from jaxmirror.stages.lazy import lazy_step
from jaxmirror.stages.optimism import optimism
from jaxmirror.stages.pull import stabilized_step


def online_mirror_descent(
    learning_rate: LearningRate,
    geometry: PyTree,
    constraint: PyTree = None,
    *,
    stabilization: Literal["dual", "primal"] | None = "dual",
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Mirror descent whose regret stays sublinear when the rate falls.

    With γ = next η / η, each step gives a weight of 1 − γ to the starting point. The forms are
    those of Fang, Harvey, Portella and Friedlander (2022). At a constant rate all are the same.

    Args:
        learning_rate: A number or a schedule.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        stabilization: Whether to mix in the start before the projection (`"dual"`), after it
            (`"primal"`), or not at all (`None`), which is `mirror_descent`.
        penalty: A penalty, or a pytree prefix of them. For the bound, start at its minimum.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.online_mirror_descent(lambda t: (t + 1) ** -0.5, jm.Euclidean(), jm.Box(-1, 1))
        >>> run = jm.run_online(opt, jnp.dot, [0], [[1], [1], [1], [1], [-1]])
        >>> print(jnp.array_str(run.params, precision=4))
        [-0.5046]
    """
    if stabilization is None:
        return mirror_descent(learning_rate, geometry, constraint, penalty=penalty)
    if stabilization not in ("dual", "primal"):
        raise ValueError(f"stabilization is {stabilization!r}. Pass 'dual', 'primal' or None.")
    step = stabilized_step(learning_rate, primal=stabilization == "primal")
    return method(geometry, constraint, step, penalty=penalty)


def dual_averaging(
    learning_rate: optax.ScalarOrSchedule,
    geometry: PyTree,
    constraint: PyTree = None,
    *,
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Dual averaging, or follow the regularised leader: project θ₁ − η·(the sum of the gradients).

    After t gradients, η is the schedule at t, and a penalty has the weight η·t. If the
    parameters are edited, they become the start, and the sum begins again.

    Args:
        learning_rate: A number or a schedule.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        penalty: A penalty, or a pytree prefix of them.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.dual_averaging(lambda t: (t + 1) ** -0.5, jm.Euclidean(), jm.Box(-1, 1))
        >>> print(jm.run_online(opt, jnp.dot, [0], [[1], [1], [1], [1], [-1]]).params)
        [-1.]
    """
    return method(geometry, constraint, lazy_step(learning_rate, constraint), penalty=penalty)


def optimistic_mirror_descent(
    learning_rate: optax.ScalarOrSchedule,
    geometry: PyTree,
    constraint: PyTree = None,
    *,
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Stabilised mirror descent on g + m⁺ − m, where m⁺ is a guess at the next gradient.

    The guess is the last gradient, or `update(..., hint=)`. The regret grows with the errors of
    the guesses, not with the gradients. In a zero-sum game, it converges where plain steps cycle.

    Args:
        learning_rate: A number or a schedule.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        penalty: A penalty, or a pytree prefix of them.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.optimistic_mirror_descent(0.5, jm.Euclidean())
        >>> print(jm.run_online(opt, jnp.dot, [0], [[1], [1]]).params)
        [-1.5]
    """
    return method(geometry, constraint, stabilized_step(learning_rate), optimism(), penalty=penalty)
