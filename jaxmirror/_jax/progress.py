"""A progress bar for a compiled loop."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from tqdm.auto import tqdm

from jaxmirror._jax.lockstep import worst_lane

_EVERY = 100  # a callback costs as much as many small steps
_bars: dict[str, Any] = {}
_lock = threading.Lock()


def report(name: str, done: Array, total: Any, last: Array, figure: Array) -> None:
    """Show that `done` steps of `total` are done, with the largest `figure` of any lane."""

    def show(done: Any, total: Any, last: Any, figure: Any) -> None:
        with _lock:
            if name not in _bars:
                _bars[name] = tqdm(total=int(total), unit="step")
            bar = _bars[name]
            bar.set_postfix_str(f"{name} {float(figure):.3g}", refresh=False)
            bar.update(int(done) - bar.n)
            if last:
                _bars.pop(name).close()

    figure = lax.stop_gradient(figure)
    values = (done, worst_lane(jnp.asarray(total)), last, worst_lane(figure))
    due = last | (done < _EVERY) | (done % _EVERY == 0)
    lax.cond(due, lambda: jax.debug.callback(show, *values), lambda: None)
