"""The bottom layer: Cython loops that run without the GIL.

A module that uses SIMD is compiled once for each CPU level, into a directory of that
name. Each subpackage adds the directory of `LEVEL` to its import path.
"""

import os
from pathlib import Path

from .cpu import detect_supported_levels

_CORE_DIRECTORY = Path(__file__).parent / "core"
AVAILABLE = [
    level for level in detect_supported_levels() if any(_CORE_DIRECTORY.glob(f"{level}/tile.*"))
]
LEVEL = os.environ.get("SEQHMM_CPU_LEVEL", "").lower() or AVAILABLE[-1]
if LEVEL not in AVAILABLE:
    raise ImportError(
        f"SEQHMM_CPU_LEVEL is {LEVEL!r}, but this machine and build offer {AVAILABLE}."
    )
