"""Properties of the Markov chain: occupancy, durations and matrices at covariates."""

from typing import Any

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from .._data.categories import select_columns
from .._data.containers import normalize_table
from .._data.counts import normalize_rows
from .._data.data_frames import get_column_labels
from .._data.factors import encode_regressors, stack_regressors
from .._data.sequences import to_table
from .._model.model import Model
from .._typing import FloatArray
from ..transitions._stationary import solve_stationary
from .fitted_model import FittedModel

MAX_SQUARINGS = 64  # of the transition matrix: 2**64 frames exceed any sequence


def compute_stationary_distribution(model: Model, implied_counts: FloatArray | None) -> FloatArray:
    """Return the long-run occupancy, from any `implied_counts` or else the model."""
    if implied_counts is not None and implied_counts.any():
        return implied_counts.sum(axis=1) / implied_counts.sum()
    if connected_components(model.transmat > 0, connection="strong")[0] == 1:
        return solve_stationary(model.transmat)
    # The lazy chain (A + I) / 2 has the same long-run occupancy, and is aperiodic.
    limit = (model.transmat + np.eye(model.n_states)) / 2
    for _ in range(MAX_SQUARINGS):
        previous, limit = limit, limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
        if (limit == previous).all():
            break
    return model.startprob @ limit


def compute_mean_durations(model: Model, implied_counts: FloatArray | None) -> FloatArray:
    """Return each state's mean duration in frames: 1 / sum(A[i, j] for j != i)."""
    transmat = model.transmat
    if implied_counts is not None:
        is_visited = implied_counts.any(axis=1)[:, None]
        transmat = np.where(is_visited, normalize_rows(implied_counts), transmat)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (transmat - np.diag(transmat.diagonal())).sum(axis=1)


def compute_transition_matrices(fitted: FittedModel, covariates: Any) -> FloatArray:
    """Validate `covariates`, and return the transition matrix at each row."""
    model, column_groups, reader = fitted
    if not model.n_covariates:
        raise ValueError("This model has no transition_covariates; see transmat_.")
    columns, levels = (list(dict.fromkeys(column_groups.covariates)), column_groups.levels)
    covariates = normalize_table(covariates)
    has_names = get_column_labels(covariates) is not None
    if not has_names and np.ndim(covariates) < 2:
        covariates = np.reshape(covariates, (-1, 1) if len(columns) == 1 else (1, -1))
    if has_names or np.shape(covariates)[1] != len(columns):
        covariates = select_columns(covariates, reader.layout, columns, "covariates")
    table = to_table(covariates, "covariates")
    values = encode_regressors(table, columns, levels, reader.layout, "covariates")
    return model.compute_transmats(stack_regressors(values, columns, levels, table.shape[:1]))
