"""h(X) = −log det X."""

import equinox as eqx

from jaxmirror.geometry.burg import Burg
from jaxmirror.geometry.separable import Separable
from jaxmirror.geometry.spectral import Spectral


class LogDet(Spectral):
    """h(X) = −log det X on X ≻ 0. Its divergence is Stein's loss."""

    base: Separable = eqx.field(default=Burg(), init=False)
