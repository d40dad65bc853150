"""Choosing a projection that needs no splitting."""

from jaxmirror.geometry.base import Geometry
from jaxmirror.geometry.pnorm import PNorm
from jaxmirror.geometry.spectral import Spectral
from jaxmirror.projection.homogeneous import route_by_norm
from jaxmirror.sets.base import ConvexSet, Route
from jaxmirror.sets.spectrum import route_on_spectrum


def direct_route(constraint: ConvexSet, geometry: Geometry) -> Route | None:
    """The set's own route, or one that reduces `geometry` to a case that the set has a route in."""
    spectrum = constraint.spectrum()
    if isinstance(geometry, Spectral) and spectrum is not None:
        return route_on_spectrum(spectrum, geometry)
    own = constraint.route(geometry)
    return route_by_norm(constraint) if own is None and isinstance(geometry, PNorm) else own
