"""The weights that shape a spectral estimate: tapers, lag windows and bands."""

from collections.abc import Callable

import numpy as np
lazy from scipy.linalg import block_diag
lazy from scipy.sparse import csr_array, vstack

from ..._kernels.audio.cosine import LEAF_SIZES, Grid
from ..._typing import FloatArray

type Window = Callable[[FloatArray], FloatArray]


# These are not lambdas: inside one, mypy's time grows exponentially with the nesting
# depth of NumPy's overloaded operations.
def _evaluate_hann(u: FloatArray) -> FloatArray:
    return np.sin(np.pi * u) ** 2


def _evaluate_hamming(u: FloatArray) -> FloatArray:
    return 0.54 - 0.46 * np.cos(2 * np.pi * u)


def _evaluate_parzen(u: FloatArray) -> FloatArray:
    return np.where(u <= 0.5, 1 - 6 * u**2 * (1 - u), 2 * (1 - u) ** 3)


def _evaluate_bohman(u: FloatArray) -> FloatArray:
    return (1 - u) * np.cos(np.pi * u) + np.sin(np.pi * u) / np.pi


# Functions of the position in the frame, from 0 to 1.
TAPERS: dict[str | None, Window] = {
    None: np.ones_like,
    "hann": _evaluate_hann,
    "hamming": _evaluate_hamming,
}

# Functions of |k| / L. Each is a pulse convolved with itself, so that its spectrum is
# never negative.
LAG_WINDOWS: dict[str, Window] = {
    "parzen": _evaluate_parzen,
    "bartlett": lambda u: 1 - u,
    "bohman": _evaluate_bohman,
}

MEL_CORNER_HZ = 700.0  # the mel scale is proportional to log(1 + f / this)


def make_grid(min_size: int) -> Grid:
    """Return a grid of at least `min_size` frequencies that has a fast transform."""
    min_leaf_size, max_leaf_size = LEAF_SIZES
    angles, nodes = np.array([np.pi / 2]), [np.zeros(1)]
    while len(angles) < 4 or len(angles) * max_leaf_size < min_size:
        nodes.append(np.cos(angles / 2))
        angles = np.column_stack([angles / 2, np.pi - angles / 2]).ravel()
    terms = np.arange(max((min_size - 1) // len(angles) + 1, min_leaf_size))
    roots = (angles[:, None] + 2 * np.pi * terms).ravel() / len(terms)
    frequencies = np.minimum(roots, 2 * np.pi - roots)
    return Grid(frequencies, np.concatenate(nodes), np.cos(np.outer(frequencies, terms)))


def make_cosine_weights(n_rows: int, n_bands: int) -> FloatArray:
    """Return the weights of equation 1, as a sum over `n_bands` equal bands."""
    centres = np.pi * (np.arange(n_bands) + 0.5) / n_bands
    return np.cos(np.outer(np.arange(n_rows), centres)) / n_bands


def make_mel_bands(frequencies: FloatArray, n_mels: int, sample_rate: float) -> csr_array:
    """Return ``(n_mels, n_frequencies)`` weights of bands equally spaced in mels."""
    corner = 2 * np.pi * MEL_CORNER_HZ / sample_rate
    edges = corner * np.expm1(np.linspace(0, np.log1p(np.pi / corner), n_mels + 2))
    return make_triangular_bands(frequencies, edges)


def select_low_cells(frequencies: FloatArray, cutoff: float) -> csr_array:
    """Return one band for each grid frequency up to `cutoff`, in ascending order."""
    n_cells = max(round(len(frequencies) * cutoff / np.pi), 1)
    cells = np.arange(n_cells), np.argsort(frequencies)[:n_cells]
    return csr_array((np.ones(n_cells), cells), (n_cells, len(frequencies)))


def make_limited_bands(
    frequencies: FloatArray, cutoff: float, n_coefficients: int
) -> tuple[csr_array, FloatArray]:
    """Return bands and cepstral weights for a spectrum held constant above `cutoff`.

    The constant is the mean log power of an equally wide band just below `cutoff`.
    """
    bands = select_low_cells(frequencies, cutoff)
    weights, upper_weights = np.hsplit(
        make_cosine_weights(n_coefficients + 1, len(frequencies)), [bands.shape[0]]
    )
    if n_above := upper_weights.shape[1]:
        weights[:, -n_above:] += upper_weights.mean(axis=1, keepdims=True)
    return bands, np.ascontiguousarray(weights)


def make_split_bands(
    frequencies: FloatArray, split: float, n_coefficients: int, n_high_bands: int
) -> tuple[csr_array, FloatArray]:
    """Return bands, and the weights that turn their logs into the coefficients.

    Below `split` they give the cepstrum that a signal of only that band would have.
    Each of the last `n_high_bands` is a wide band's log power minus that of the band
    below, so a change in the high-frequency noise floor affects few coefficients.
    """
    low = select_low_cells(frequencies, split)
    n_cells = low.shape[0]
    n_low = n_coefficients + 1 - n_high_bands
    weights = block_diag(
        make_cosine_weights(n_low, n_cells), np.eye(n_high_bands) - np.eye(n_high_bands, k=-1)
    )
    weights[n_low] -= weights[0]
    high = make_triangular_bands(frequencies, compute_high_band_edges(split, np.pi, n_high_bands))
    high = csr_array(high / high.sum(axis=1)[:, None])  # the last band exceeds Nyquist
    return csr_array(vstack([low, high])), weights


def compute_high_band_edges(split: float, nyquist: float, n_high_bands: int) -> FloatArray:
    """Return the frequencies of the bands above `split`: band k spans k to k + 2."""
    exponents = (np.arange(n_high_bands + 2) - 0.5) / n_high_bands
    return split * (nyquist / split) ** exponents


def make_triangular_bands(frequencies: FloatArray, edges: FloatArray) -> csr_array:
    """Return the weights of triangular bands: band k spans edges k to k + 2.

    `frequencies` are the centres of equal cells from 0 to pi, in any order. A weight is
    the triangle's area over the cell, so even the narrowest band has a nonzero weight.
    """
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]

    def integrate_up_to(limits: FloatArray) -> FloatArray:
        rising = (np.clip(limits, low, peak) - low) ** 2 / (peak - low)
        falling = (high - np.clip(limits, peak, high)) ** 2 / (high - peak)
        return (rising - falling + (high - peak)) / (high - low)

    half_width = np.pi / (2 * len(frequencies))
    return csr_array(
        integrate_up_to(frequencies + half_width) - integrate_up_to(frequencies - half_width)
    )
