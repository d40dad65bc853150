"""Methods for bandit feedback, where only the loss of the arm that was pulled is seen."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmirror._core.arrays import as_inexact, like, usual_promotion, widen
from jaxmirror._core.checks import required
from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.entropy import Entropy
from jaxmirror.geometry.tsallis import Tsallis
from jaxmirror.optimizers.method import method
from jaxmirror.optimizers.online import dual_averaging
from jaxmirror.sets.simplex import Simplex
from jaxmirror.stages.lazy import lazy_step
from jaxmirror.stages.maps import stateless
from jaxmirror.stages.places import Places
from jaxmirror.stages.step import Step


def exp3(
    learning_rate: optax.ScalarOrSchedule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Exp3: exponential weights on estimated losses. Use `run_bandit`, or `bandit_gradient`.

    Args:
        learning_rate: A number or a schedule. `None` is √(ln n / (n·t)) in round t, for n arms.
            For losses in [0, 1], the expected regret is then at most 2√(n·T·ln n) at every T.
    """
    return _bandit(learning_rate, Entropy(), lambda arms: math.sqrt(math.log(arms) / arms))


def tsallis_inf(
    learning_rate: optax.ScalarOrSchedule | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Tsallis-INF, of Zimmert and Seldin: dual averaging in `Tsallis(0.5)` on estimated losses.

    Args:
        learning_rate: A number or a schedule. `None` is 1/√t in round t. For losses in [0, 1]
            and n arms, the expected regret is then at most 4√(n·T) + 1 at every T, and
            logarithmic in T if the losses are independent draws.
    """
    return _bandit(learning_rate, Tsallis(0.5), lambda arms: 1.0)


def _bandit(
    learning_rate: optax.ScalarOrSchedule | None,
    geometry: Geometry,
    first_rate: Callable[[int], float],
) -> optax.GradientTransformationExtraArgs:
    if learning_rate is not None:
        return dual_averaging(learning_rate, geometry, Simplex())

    def scale(step: Step, params: Any) -> Step:
        # Only the parameters tell how many arms there are.
        scaled = jax.tree.map(lambda g: g * first_rate(g.shape[-1]), step.gradients)
        return step.replace(gradients=scaled)

    step = lazy_step(lambda count: jnp.asarray(count + 1, float) ** -0.5, Simplex())
    return method(Places(geometry, Simplex()), stateless(scale), step, watched=True)


def bandit_gradient(probabilities: Any, arm: Any, loss: Any) -> Array:
    """The unbiased estimate of every arm's loss: loss / probability at `arm`, and zero elsewhere.

    Args:
        probabilities: What `arm` was drawn from. Leading axes are separate bandits.
        arm: The index of the arm that was pulled.
        loss: What it cost, at least 0.

    Example:
        >>> import jaxmirror as jm
        >>> print(jm.bandit_gradient([0.25, 0.75], 0, 1.0))
        [4. 0.]
    """
    x = widen(as_inexact(probabilities))
    loss = required(
        loss, lambda loss: loss >= 0, "A bandit's loss is negative or NaN. Pass 1 - reward."
    )
    with usual_promotion():
        pulled = jnp.arange(x.shape[-1]) == jnp.asarray(arm)[..., None]
    chance = required(
        jnp.sum(jnp.where(pulled, x, 0), -1),
        lambda chance: chance > 0,
        "The arm is out of range, or has no chance of being drawn. Draw it from the probabilities.",
    )
    return pulled.astype(x.dtype) * (like(loss, x) / like(chance, x))[..., None]
