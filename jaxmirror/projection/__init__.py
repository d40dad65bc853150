"""How a geometry, a set and a penalty are projected on together, and the certificate."""

from jaxmirror.projection.bregman import bregman_projection

__all__ = ["bregman_projection"]
