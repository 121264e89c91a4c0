from typing import final

from .exponential import Exponential

@final
class Poisson(Exponential): ...
