"""h(X) = tr(X log X − X)."""

import equinox as eqx

from jaxmirror.geometry.entropy import Entropy
from jaxmirror.geometry.separable import Separable
from jaxmirror.geometry.spectral import Spectral


class VonNeumann(Spectral):
    """h(X) = tr(X log X − X) on X ⪰ 0. Its divergence is the quantum relative entropy."""

    base: Separable = eqx.field(default=Entropy(), init=False)
