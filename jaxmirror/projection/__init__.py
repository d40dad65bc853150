"""How a geometry, a set and a penalty are projected on together, and the certificate."""

from jaxmirror.projection.argmax import regularized_argmax
from jaxmirror.projection.bregman import bregman_projection

__all__ = ["bregman_projection", "regularized_argmax"]
