"""Mirror descent for JAX."""

from jaxmirror.geometry import *
from jaxmirror.optimizers import *
from jaxmirror.penalties import *
from jaxmirror.projection import *
from jaxmirror.runs import *
from jaxmirror.sets import *
from jaxmirror.solve import *
from jaxmirror.stages import *
from jaxmirror.sweep import *
