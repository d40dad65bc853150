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

_PROBES = [2**k for k in range(25)]  # later counts may overflow in a schedule's own arithmetic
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
    if not callable(learning_rate):
        return
    rates: list[float] = []
    for count in [0, *_PROBES]:
        try:
            with jax.ensure_compile_time_eval():
                rate = value_at(learning_rate, jnp.asarray(count, jnp.int32))
        except IndexError:  # a table of rates has ended
            return
        if is_traced(rate):
            return
        rates.append(float(np.asarray(rate).max()))
        if len(rates) > 1 and rates[-1] == 0 < rates[-2]:
            # A geometric decay only underflows, long after it has become negligible.
            if rates[max(len(rates) - 3, 0)] > _ROUNDING * max(rates) or len(rates) < 4:
                raise ValueError(_returns_to_start(method))
            return


def lasting(rate: Array, before: Array, method: str) -> Array:
    """`rate`, unless it has just reached zero other than by underflow: an error, or NaN."""
    stopped = (rate == 0) & (before > jnp.finfo(rate.dtype).tiny ** 0.75)
    return required(jnp.where(stopped, -1, rate), lambda r: ~(r < 0), _returns_to_start(method))
