"""Online mirror descent, with rates that may fall."""

from typing import Literal

import optax

from jaxmirror._core.arrays import PyTree
from jaxmirror.optimizers.method import method
from jaxmirror.stages.dual_step import LearningRate, dual_step_in
from jaxmirror.stages.lazy import lazy_step
from jaxmirror.stages.optimism import optimism
from jaxmirror.stages.places import Places
from jaxmirror.stages.pull import stabilized_step
from jaxmirror.stages.schedules import check_rate

Stabilization = Literal["dual", "primal"] | None


def online_mirror_descent(
    learning_rate: LearningRate,
    geometry: PyTree,
    constraint: PyTree = None,
    *,
    stabilization: Stabilization = "dual",
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Mirror descent whose regret stays sublinear when the rate falls.

    With γ = next η / η, each step gives a weight of 1 − γ to the starting point. The forms are
    those of Fang, Harvey, Portella and Friedlander (2022). At a constant rate all are the same.

    Args:
        learning_rate: A number or a schedule. If stabilised, it must not reach zero.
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
    places = Places(geometry, constraint, penalty)
    return method(places, _step(places, learning_rate, stabilization))


def _step(
    places: Places, learning_rate: LearningRate, stabilization: Stabilization
) -> optax.GradientTransformationExtraArgs:
    if stabilization is None:
        return dual_step_in(places, learning_rate)
    if stabilization not in ("dual", "primal"):
        raise ValueError(f"stabilization is {stabilization!r}. Pass 'dual', 'primal' or None.")
    return stabilized_step(learning_rate, primal=stabilization == "primal")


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
        learning_rate: A number, or a schedule that does not reach zero.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        penalty: A penalty, or a pytree prefix of them.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.dual_averaging(lambda t: (t + 1) ** -0.5, jm.Euclidean(), jm.Box(-1, 1))
        >>> print(jm.run_online(opt, jnp.dot, [0], [[1], [1], [1], [1], [-1]]).params)
        [-1.]
    """
    step = lazy_step(learning_rate, constraint)
    return method(Places(geometry, constraint, penalty), step, watched=True)


def optimistic_mirror_descent(
    learning_rate: optax.ScalarOrSchedule,
    geometry: PyTree,
    constraint: PyTree = None,
    *,
    stabilization: Stabilization = None,
    penalty: PyTree = None,
) -> optax.GradientTransformationExtraArgs:
    """Mirror descent on g + m⁺ − m, where m⁺ is a guess at the next gradient.

    The guess is the last gradient, or `update(..., hint=)`. The regret grows with the errors of
    the guesses, not with the gradients. In a zero-sum game, it converges where plain steps cycle.

    Args:
        learning_rate: A number or a schedule.
        geometry: A geometry, or a pytree prefix of them.
        constraint: A set, or a pytree prefix of them.
        stabilization: As in `online_mirror_descent`. A regret bound at a falling rate needs it.
        penalty: A penalty, or a pytree prefix of them.

    Example:
        >>> import jax.numpy as jnp, jaxmirror as jm
        >>> opt = jm.optimistic_mirror_descent(0.5, jm.Euclidean())
        >>> print(jm.run_online(opt, jnp.dot, [0], [[1], [1]]).params)
        [-1.5]
    """
    check_rate(learning_rate, "Optimistic mirror descent")
    places = Places(geometry, constraint, penalty)
    return method(places, _step(places, learning_rate, stabilization), optimism())
