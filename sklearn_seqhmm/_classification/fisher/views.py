"""The views of `FisherHMMClassifier`: derived frames, and one HMM of all classes."""

from typing import Any

import numpy as np
from sklearn.base import clone

from ..._data.sequences import infer_training_layout
from ..._hmm.gaussian_hmm import GaussianHMM
from ..._kernels.core.sequences import Sequences
from ..._parallel import Threads
from ..._preprocessing.lags import append_lags, convert_lags_to_frames
from ..._training.survey import ColumnRole, profile_columns
from ..._typing import FloatArray, IntArray, SequenceList
from ..._validation import is_auto
from ..run_selection import RunHandling
from .transformer import FisherScoreTransformer

type LagSpec = tuple[list[int], bool]  # lags, and whether the position is appended

DEFAULT_LAG_FRACTIONS = 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4  # of the median length
MAX_FEATURES_FOR_LAGS = 16  # wider frames, such as cepstra, get the position only
# A shorter lag describes local variation, which does not depend on the position.
MIN_POSITION_LAG_FRACTION = 1 / 20
# The multi-state views only quantize the frames, so EM need not converge.
N_STATES, N_ITERATIONS, SELF_TRANSITION_WEIGHT = 16, 12, 0.8
SMALL_MODEL_TOL_NATS = 0.03  # per frame, for the models of one and two states


def select_lag_specs(lags: Any, sequences: Sequences, weights: FloatArray) -> list[LagSpec]:
    """Return the lags and the position flag of each view that is not a base view."""
    if is_auto(lags) and sequences.n_features > MAX_FEATURES_FOR_LAGS:
        return [([], True)]
    frame_lags = convert_lags_to_frames(
        DEFAULT_LAG_FRACTIONS if is_auto(lags) else lags, sequences.lengths, weights
    )
    (median,) = convert_lags_to_frames(1.0, sequences.lengths, weights)
    return [
        ([lag], bool(lag >= MIN_POSITION_LAG_FRACTION * median))
        for lag in np.unique(frame_lags).tolist()
    ]


def build_view_frames(sequences: Sequences, lag_spec: LagSpec | None) -> SequenceList:
    """Return the input sequences of a view; `lag_spec` is None for a base view."""
    if lag_spec is None:
        arrays = sequences.arrays
        return list(arrays) if isinstance(arrays, tuple) else arrays
    frames = np.concatenate(sequences.arrays, dtype=float)
    return sequences.split(append_lags(frames, sequences.lengths, *lag_spec))


def fit_single_state_view(
    sequences: Sequences, weights: FloatArray, template: GaussianHMM, codes: IntArray
) -> FisherScoreTransformer:
    """Fit the view of one state, which selects the handling of constant runs."""
    model = clone(template).set_params(n_states=1, tol=SMALL_MODEL_TOL_NATS)
    return FisherScoreTransformer(model).fit(sequences.arrays, codes, weights)


def fit_two_state_view(
    sequences: Sequences,
    weights: FloatArray,
    handling: RunHandling,
    template: GaussianHMM,
    threads: Threads,
) -> FisherScoreTransformer:
    """Fit a view of two states, which captures the covariance of the features."""
    view = FisherScoreTransformer(clone(template).set_params(n_states=2, tol=SMALL_MODEL_TOL_NATS))
    layout = infer_training_layout(build_view_frames(sequences, None))
    return view._fit_model(sequences, weights, layout, handling)


def fit_multi_state_view(
    sequences: Sequences,
    weights: FloatArray,
    handling: RunHandling,
    lag_spec: LagSpec | None,
    outliers: str | None,
    threads: Threads,
) -> FisherScoreTransformer:
    """Fit a view of `N_STATES` states, with `N_ITERATIONS` iterations of EM."""
    X = build_view_frames(sequences, lag_spec)
    model = GaussianHMM(
        init=_initialize_from_quantiles(Sequences(X), weights),
        outliers=outliers,
        max_iter=N_ITERATIONS,
        tol=0,
    )
    if lag_spec is None:
        view = FisherScoreTransformer(model)
        return view._fit_model(sequences, weights, infer_training_layout(X), handling)
    # A run of zero differences is informative, so lagged views do not mask it.
    ignore_rests = bool(len(handling.constant_runs.features)) and not lag_spec[0]
    view = FisherScoreTransformer(model, ignore_rests=ignore_rests)
    return view.fit(X, sample_weight=weights)


def _initialize_from_quantiles(sequences: Sequences, weights: FloatArray) -> GaussianHMM:
    """Initialize the means at quantiles of a fixed 1-D projection of the frames.

    The result does not depend on the order of the frames.
    """
    roles = [ColumnRole(d, True, False) for d in range(sequences.n_features)]
    survey = profile_columns(sequences, weights, roles, Threads(), True, ())
    sequences, (mean, variance, *_) = survey.mask(sequences), survey.scale
    standardized = (np.concatenate(sequences.arrays) - mean) / np.sqrt(variance)
    is_observed = ~np.isnan(standardized)
    standardized[~is_observed] = 0
    # Without rounding, the units of the features would break ties.
    order = (standardized @ np.sin(1 + np.arange(len(mean)))).round(7).argsort(kind="stable")
    frame_weights = weights.repeat(sequences.lengths) * (is_observed.any(axis=1) + 1e-9)
    cumulative_weights = frame_weights[order].cumsum()
    quantiles = (np.arange(N_STATES) + 0.499) / N_STATES
    frame_indices = order[cumulative_weights.searchsorted(cumulative_weights[-1] * quantiles)]
    return GaussianHMM.from_parameters(
        np.full(N_STATES, 1 / N_STATES),
        SELF_TRANSITION_WEIGHT * np.eye(N_STATES) + (1 - SELF_TRANSITION_WEIGHT) / N_STATES,
        mean + np.sqrt(variance) * standardized[frame_indices],
        np.tile(variance / 2, (N_STATES, 1)),
    )
