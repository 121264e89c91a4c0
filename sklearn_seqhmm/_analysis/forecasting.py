"""Forecast the state probabilities, means and quantiles of future frames."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from .._data.factors import stack_regressors
from .._model.model import Model
from .._typing import FloatArray, IntArray
from ..emissions._base import compute_quantiles
from ..emissions._point_masses import draw_values, get_column_marginal
from ..inference._sampling import draw_paths
from .conditioning import History, Regressors, build_group_frames, encode_draws
from .fitted_model import FittedModel, iter_batches, predict_next_states

MAX_HORIZON_FRAMES = 10**6  # the states are propagated in a Python loop
MAX_OUTPUT_VALUES = 10**8  # bounds a forecast, or the draws for one, to 800 MB


class StateForecast(NamedTuple):
    """The future states of one sequence, as the distributions' forecasts take them."""

    states: FloatArray  # (horizon, S) probabilities
    matrices: FloatArray  # (horizon, S, S) transitions into each frame
    n_draws: int
    rng: np.random.Generator

    def draw_paths(self) -> IntArray:
        """Draw (horizon, n_draws) states."""
        return draw_paths(self.states[0], self.matrices[1:], self.n_draws, self.rng)


def check_output_size(n_values: int, subject: str, remedy: str) -> None:
    """Raise if `n_values` exceeds `MAX_OUTPUT_VALUES`."""
    if n_values > MAX_OUTPUT_VALUES:
        raise ValueError(
            f"{subject} would hold {n_values:,} values, past the limit of "
            f"{MAX_OUTPUT_VALUES:,}. {remedy}"
        )


def check_forecast_size(
    fitted: FittedModel, n_sequences: int, horizon: int, levels: FloatArray
) -> None:
    """Raise if the arrays of a forecast would exceed `MAX_OUTPUT_VALUES`."""
    n_features = fitted.reader.layout.n_features
    values_per_frame = fitted.model.n_states + n_features * (1 + len(levels))
    remedy = "Lower horizon, or pass fewer sequences at once."
    check_output_size(n_sequences * horizon * values_per_frame, "The forecast", remedy)


def validate_quantiles(quantiles: ArrayLike) -> FloatArray:
    """Return the quantile levels as a 1-D array."""
    levels = np.atleast_1d(quantiles)
    is_numeric = levels.ndim == 1 and levels.dtype.kind in "iuf"
    if not (is_numeric and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(
            f"quantiles must be numbers between 0 and 1, exclusive, not {quantiles!r}."
        )
    return levels.astype(float)


def compute_forecast(
    fitted: FittedModel,
    history: History,
    horizon: int,
    levels: FloatArray,
    regressors: Regressors,
    n_draws: int,
    seed: int,
) -> Bunch:
    """Return the result of `HMM.forecast`."""
    model, column_groups, reader = fitted
    probabilities = history.state_probabilities
    shape = len(probabilities), horizon
    covariates = stack_regressors(regressors, column_groups.covariates, column_groups.levels, shape)
    states = np.empty((*shape, model.n_states))
    for t in range(horizon):
        probabilities = predict_next_states(model, probabilities, covariates[:, t])
        states[:, t] = probabilities
    means = np.full((*shape, reader.layout.n_features), np.nan)
    quantiles = np.full((*means.shape, len(levels)), np.nan)
    simulated_groups = []
    for k, distribution in enumerate(model.families):
        columns = column_groups[k].columns
        frames = build_group_frames(fitted, k, regressors, None, shape)
        if distribution.n_lags or fitted.find_ancestors(k):
            simulated_groups.append(k)
        elif distribution.get_marginal(0, frames[0]) is not None:
            means[:, :, columns], quantiles[:, :, columns] = _forecast_exactly(
                model, k, states, frames, levels
            )
        elif distribution.can_sample and not distribution.n_categories:
            simulated_groups.append(k)
    for k in simulated_groups:
        columns = column_groups[k].columns
        distributions = [model.emissions[j] for j in [k, *fitted.find_ancestors(k)]]
        values_per_draw = horizon * max(d.n_features * d.n_outputs for d in distributions)
        remedy = "Lower horizon or n_draws."
        check_output_size(n_draws * values_per_draw, "The simulation", remedy)
        for i, last_frame in enumerate(history.last_frames):
            matrices = model.compute_transmats(covariates[i])
            # Each sequence uses the same seed, so it is independent of the others in X.
            rng = np.random.default_rng(seed)
            state_forecast = StateForecast(states[i], matrices, n_draws, rng)
            inputs = {column: values[i] for column, values in regressors.items()}
            means[i][:, columns], quantiles[i][:, columns] = _forecast_by_simulation(
                fitted, k, state_forecast, inputs, last_frame, levels
            )
    return Bunch(states=states, mean=means, quantiles=quantiles)


def _forecast_exactly(
    model: Model, group_index: int, states: FloatArray, frames: FloatArray, levels: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return a group's means and quantiles: each frame is a mixture over the states."""
    distribution = model.emissions[group_index]
    shape = *states.shape[:2], distribution.n_outputs
    states, frames = np.concatenate(states), np.concatenate(frames)
    means = np.empty((len(states), distribution.n_outputs))
    quantiles = np.empty((*means.shape, len(levels)))
    values_per_row = states.shape[1] * distribution.n_components * (1 + len(levels))
    for rows in iter_batches(len(states), values_per_row):
        for d in range(distribution.n_outputs):
            marginal = get_column_marginal(model, group_index, d, frames[rows])
            assert marginal is not None
            means[rows, d], quantiles[rows, d] = marginal.forecast(states[rows], levels)
    return means.reshape(shape), quantiles.reshape(*shape, len(levels))


def _forecast_by_simulation(
    fitted: FittedModel,
    group_index: int,
    state_forecast: StateForecast,
    regressors: Regressors,
    last_frame: FloatArray,
    levels: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return a group's Monte Carlo means and quantiles after one sequence."""
    model, column_groups, reader = fitted
    ancestors = fitted.find_ancestors(group_index)
    for k in [*ancestors, group_index]:
        group = column_groups[k]
        first_frame = build_group_frames(fitted, k, {}, last_frame, (1,))[0]
        if np.isnan(first_frame[len(group.columns) + len(group.inputs) :]).any():
            labels = list(map(reader.layout.get_label, group.columns))
            raise ValueError(
                f"A forecast needs the last {group.lags} frames of the columns "
                f"{labels}, but some are missing."
            )
    if not (ancestors or model.point_masses):
        shape = (len(state_forecast.states),)
        frames = build_group_frames(fitted, group_index, regressors, last_frame, shape)
        return model.emissions[group_index].forecast(state_forecast, frames, levels)
    paths = state_forecast.draw_paths()
    regressors = {column: values[:, None] for column, values in regressors.items()}
    for k in [*ancestors, group_index]:
        frames = build_group_frames(fitted, k, regressors, last_frame, paths.shape)
        draws = draw_values(model, k, paths, frames, state_forecast.rng)
        regressors = encode_draws(fitted, k, draws) | regressors
    return draws.mean(axis=1), compute_quantiles(draws, levels)
