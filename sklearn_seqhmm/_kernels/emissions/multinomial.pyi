from typing import final

from .exponential import Exponential

@final
class Multinomial(Exponential): ...
