"""Buffers, vector types, sequence tables and tiles."""

from .. import LEVEL

__path__.insert(0, f"{__path__[0]}/{LEVEL}")
