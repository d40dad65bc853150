"""Numbers that may be given as schedules, and what a learning rate must satisfy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxmirror._core.checks import Checked, is_traced, required, rounded_up_to_zero
from jaxmirror._jax.compilation import jit

increment = jit(optax.safe_increment)

_PROBES = [0, *(2**k for k in range(25))]  # later counts may overflow in a schedule's arithmetic
_ROUNDING = float(np.finfo(np.float32).eps)


def value_at(number: optax.ScalarOrSchedule, count: Any) -> Any:
    """The value of a number or a schedule, with zero where it is negative by rounding alone."""
    if not callable(number):
        return rounded_up_to_zero(number)
    return rounded_up_to_zero(number(count), start=number(jnp.zeros((), jnp.int32)))


def rate_at(learning_rate: optax.ScalarOrSchedule, count: Any) -> Any:
    """The learning rate at `count`. A negative one raises, or is NaN if traced."""
    return required(
        value_at(learning_rate, count),
        lambda rate: rate >= 0,
        "The learning rate is negative or NaN. To ascend, negate the gradients.",
    )


def check_rate(learning_rate: Any, method: str) -> None:
    """Raise unless `learning_rate` is a usable number or a schedule."""
    if isinstance(learning_rate, Checked):
        raise ValueError("The learning rate comes first, then the geometry, then the set.")
    if isinstance(learning_rate, optax.GradientTransformation):
        raise ValueError(
            f"{method} needs the step size itself, which an optax optimizer hides. Pass a number "
            "or a schedule, or give the optimizer to mirror_descent."
        )
    if not callable(learning_rate):
        rate_at(learning_rate, None)


def _returns_to_start(method: str) -> str:
    return (
        f"The learning rate falls to zero. {method} weighs all past gradients by the latest "
        "rate, so the parameters would go back to their start. Use mirror_descent with this "
        "schedule, or a rate that stays positive, such as 1/sqrt(t + 1)."
    )


def check_lasting_rate(learning_rate: Any, method: str) -> None:
    """As `check_rate`, and raise too for a schedule that is seen to reach zero."""
    check_rate(learning_rate, method)

    def at(count: int) -> Any:
        with jax.ensure_compile_time_eval():
            rate = value_at(learning_rate, jnp.asarray(count, jnp.int32))
        return np.nan if is_traced(rate) else np.asarray(rate).max()

    try:
        if not callable(learning_rate) or at(_PROBES[-1]) != 0:
            return
    except IndexError:  # a table of rates has ended
        return
    rates = np.trim_zeros(np.array([at(count) for count in _PROBES]), "b")
    # A geometric decay only underflows, and was negligible when half as far along.
    if len(rates) and rates[-2:].max() > _ROUNDING * rates.max():
        raise ValueError(_returns_to_start(method))


def lasting(rate: Array, before: Array, method: str) -> Array:
    """`rate`, unless it has just reached zero other than by underflow: an error, or NaN."""
    stopped = (rate == 0) & (before > jnp.finfo(rate.dtype).tiny ** 0.75)
    return required(jnp.where(stopped, -1, rate), lambda r: ~(r < 0), _returns_to_start(method))
