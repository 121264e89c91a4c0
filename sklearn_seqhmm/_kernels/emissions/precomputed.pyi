from typing import final

from .base import Emission

@final
class Precomputed(Emission):
    def __new__(
        cls, n_emissions: int, n_columns: int, log_column: int, needs_all_columns: bool = False
    ) -> Precomputed: ...
