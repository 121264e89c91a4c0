"""One-step-ahead forecast pseudo-residuals."""

import numpy as np

from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import FloatArray
from ..emissions._point_masses import get_column_marginal, mask_point_masses
from ..inference import _passes as passes
from .fitted_model import FittedModel, iter_batches, predict_next_states

MIN_LIKELIHOOD = 1e-300  # avoids 0 / 0 where every state's likelihood underflows


def compute_pseudo_residuals(
    fitted: FittedModel, sequences: Sequences, threads: Threads, rng: np.random.Generator
) -> FloatArray:
    """Return the forecast pseudo-residuals, concatenated over the sequences.

    z[t] = ndtri(P(X[t] <= x[t] | x[:t])), as in Zucchini and MacDonald, *Hidden Markov
    Models for Time Series*.
    """
    model, lengths = fitted.model, sequences.lengths
    filtered = passes.filter_states(model, sequences, threads)[1]
    frames = np.concatenate(sequences.arrays, dtype=float)
    if model.point_masses:
        frames = mask_point_masses(frames, model.point_masses.find_sentinels())
    covariates, start_indices = (fitted.get_covariates(frames), lengths.cumsum() - lengths)
    predicted = predict_next_states(model, np.roll(filtered, 1, axis=0), covariates)
    predicted[start_indices] = model.compute_startprobs(covariates[start_indices])
    residuals = np.full((len(frames), fitted.reader.layout.n_features), np.nan)
    uniforms = rng.random(residuals.shape)
    for k, distribution in enumerate(model.families):
        probabilities = _condition_on_ancestors(fitted, k, predicted, frames, threads)
        for rows in iter_batches(len(frames), model.n_states * distribution.n_components):
            values = frames[rows, model.columns[k]]
            for d, column in enumerate(fitted.column_groups[k].columns):
                if (marginal := get_column_marginal(model, k, d, values)) is not None:
                    residuals[rows, column] = marginal.compute_residuals(
                        values[:, d], probabilities[rows], uniforms[rows, column]
                    )
    return residuals


def _condition_on_ancestors(
    fitted: FittedModel, k: int, probabilities: FloatArray, frames: FloatArray, threads: Threads
) -> FloatArray:
    """Condition state probabilities on the inputs of group k that others model."""
    if not (ancestors := fitted.find_ancestors(k)):
        return probabilities
    model, n_states = fitted.model, fitted.model.n_states
    emissions = tuple(model.emissions[j] for j in ancestors)
    memoryless = Model(
        np.full(n_states, 1 / n_states), np.full((n_states, n_states), 1 / n_states), emissions
    )
    values = np.hstack([frames[:, model.columns[j]] for j in ancestors])
    # With uniform transitions, the filter gives each frame's relative likelihoods.
    likelihoods = passes.filter_states(memoryless, Sequences([values]), threads)[1]
    joint = probabilities * (likelihoods + MIN_LIKELIHOOD)
    return joint / joint.sum(axis=1, keepdims=True)
