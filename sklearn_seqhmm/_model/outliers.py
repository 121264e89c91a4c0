"""The outlier component, which bounds the log-likelihood of a frame from below."""

from typing import NamedTuple

import numpy as np

from .._typing import BoolArray, FloatArray

# log epsilon, in nats. One Gaussian column becomes an outlier about 9.5 standard
# deviations from every state, beyond the tails of real returns and cepstra.
LOG_OUTLIER_WEIGHT = -40.0
PARAMETER_NAMES = "centre", "scale", "low", "high"


class OutlierDensity(NamedTuple):
    """A density g of the modelled numeric columns, shared by all states and classes.

    A frame's density is epsilon g(x) in every state where that exceeds all the b[j](x).
    """

    parameters: FloatArray  # (4, n_columns), by `PARAMETER_NAMES`
    outlier_count: int = 0  # in the training data
    log_weight: float = LOG_OUTLIER_WEIGHT

    def select_columns(self, mask: BoolArray) -> OutlierDensity | None:
        """Return the density of the masked columns, if there are any."""
        return self._replace(parameters=self.parameters[:, mask]) if mask.any() else None


def export_outlier_density(density: OutlierDensity | None) -> dict[str, np.ndarray] | None:
    """Return the value of the fitted attribute `outlier_density_`."""
    return density and dict(zip(PARAMETER_NAMES, density.parameters.copy(), strict=True))


def import_outlier_density(fitted: dict[str, np.ndarray] | None) -> OutlierDensity | None:
    """Invert `export_outlier_density`."""
    if fitted is None:
        return None
    return OutlierDensity(np.array([fitted[name] for name in PARAMETER_NAMES], float))
