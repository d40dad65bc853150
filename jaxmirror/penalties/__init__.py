"""Convex terms that the projection applies exactly, one family a file."""

from jaxmirror.penalties.divergence import Divergence
from jaxmirror.penalties.l1 import L1
from jaxmirror.penalties.squared_l2 import SquaredL2

__all__ = ["L1", "Divergence", "SquaredL2"]
