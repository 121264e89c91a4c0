"""The rank of a design matrix."""

import numpy as np

from .._typing import FloatArray

# An eigenvalue of the correlation matrix below this is rounding error in its sums.
MIN_EIGENVALUE = 1e-12


def compute_rank(gram_matrix: FloatArray) -> int:
    """Return the rank of Z, given Z' W Z for positive weights W, in any units."""
    is_nonzero = gram_matrix.diagonal() > 0
    gram_matrix = gram_matrix[np.ix_(is_nonzero, is_nonzero)]
    norms = np.sqrt(gram_matrix.diagonal())
    eigenvalues = np.linalg.eigvalsh(gram_matrix / norms / norms[:, None])
    return int(np.count_nonzero(eigenvalues > MIN_EIGENVALUE))
