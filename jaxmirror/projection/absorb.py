"""Restating the prox of a sum of penalties as a projection, one term at a time."""

from jax import Array

from jaxmirror.geometry.base import Geometry
from jaxmirror.numerics.slices import Stack
from jaxmirror.penalties.base import Absorbed, Penalty
from jaxmirror.sets.base import ConvexSet


def absorb(
    penalty: Penalty, geometry: Geometry, constraint: ConvexSet, theta: Array, rate: Array
) -> Absorbed:
    """The prox of `rate` times `penalty`, with as little left as closed forms allow."""

    def order(term: Penalty) -> tuple[int, int]:
        # Nested groups have a closed form if the smaller ones go first.
        return term.turn, -len(Stack.across(term.coupled_axes(), theta.shape).free)

    prox = Absorbed(geometry, theta)
    for term in sorted(penalty.terms(), key=order):
        prox = prox.then(term, constraint, rate)
    if len(prox.left) == 1:
        ((term, rate),) = prox.left
        if term.prox_comes_first(prox.geometry, constraint):
            return prox._replace(theta=term.prox(prox.theta, rate), left=())
    return prox
