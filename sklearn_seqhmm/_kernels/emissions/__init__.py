"""Log-densities and sufficient statistics of the emission families."""

from .. import LEVEL

__path__.insert(0, f"{__path__[0]}/{LEVEL}")
