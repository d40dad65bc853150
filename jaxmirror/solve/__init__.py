"""Solvers that need no step size, and stop on a certificate."""

from jaxmirror.solve.minimax import minimax
from jaxmirror.solve.minimize import minimize
from jaxmirror.solve.solution import Solution, Status

__all__ = ["Solution", "Status", "minimax", "minimize"]
