"""What forecasts and samples are conditioned on: the history, and future regressors."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._data.categories import select_columns
from .._data.factors import encode_levels, encode_regressors, stack_regressors
from .._data.sequences import RawSequences, collect_sequences
from .._data.time_order import select_later_rows
from .._kernels.core.sequences import Sequences
from .._parallel import Threads
from .._typing import Array, FloatArray
from ..emissions._point_masses import mask_point_masses
from ..inference import _passes as passes
from .fitted_model import FittedModel

# Future values or level codes, by the index of the user's column.
type Regressors = dict[int, Array]


class History(NamedTuple):
    """The end of each of n sequences, on which alone the later frames depend."""

    state_probabilities: FloatArray  # (n, S) filtered, at the last frame
    last_frames: FloatArray  # (n, n_columns) with the earlier frames in their lags

    @classmethod
    def from_sequences(cls, fitted: FittedModel, sequences: Sequences, threads: Threads) -> Self:
        """Run the forward filter to the end of each sequence."""
        filtered = passes.filter_states(fitted.model, sequences, threads)[1]
        last_frames = np.array([frames[-1] for frames in sequences.arrays], float)
        if point_masses := fitted.model.point_masses:
            sentinels = [mass for mass in point_masses.masses if mass.type == "sentinel"]
            last_frames = mask_point_masses(last_frames, sentinels)
        return cls(filtered[sequences.lengths.cumsum() - 1], last_frames)


def validate_future(
    fitted: FittedModel, table: Any, history: Any, n_frames: int, name: str
) -> Regressors:
    """Encode the exogenous columns of `table` for the `n_frames` after `history`."""
    layout, columns = fitted.reader.layout, list(fitted.column_groups.exogenous_columns)
    if not columns:
        return {}
    if table is None:
        raise ValueError(
            f"future must give the columns {list(map(layout.get_label, columns))} for "
            f"{n_frames} frames, since they are regressors that no family models."
        )
    table = select_later_rows(table, history, n_frames, name)
    table = select_columns(table, layout, columns, name)
    if len(table) < n_frames:
        raise ValueError(f"{name} has {len(table)} frames, but {n_frames} are needed.")
    return encode_regressors(table[:n_frames], columns, fitted.column_groups.levels, layout, name)


def validate_future_list(
    fitted: FittedModel, future: Any, sequences: RawSequences, horizon: int
) -> Regressors:
    """Apply `validate_future` to each sequence; a column is (n_sequences, horizon)."""
    if future is None or not fitted.column_groups.exogenous_columns:
        return validate_future(fitted, None, None, horizon, "future")
    n_sequences = len(sequences)
    is_one_table = len(getattr(future, "shape", ())) == 2
    if is_one_table or len(tables := collect_sequences(future)) != n_sequences:
        raise ValueError(
            f"future must be a list with a table for each sequence of X, which has "
            f"{n_sequences}. For one sequence, pass [future]."
        )
    encoded = [
        validate_future(fitted, table, sequences[i], horizon, f"future[{i}]")
        for i, table in enumerate(tables)
    ]
    return {
        column: np.array([regressors[column] for regressors in encoded]) for column in encoded[0]
    }


def build_group_frames(
    fitted: FittedModel,
    group_index: int,
    regressors: Regressors,
    last_frame: FloatArray | None,
    shape: tuple[int, ...],
) -> FloatArray:
    """Return a group's future frames: NaN, except the inputs and the first lags."""
    group = fitted.column_groups[group_index]
    n_outputs = len(group.columns)
    n_lagged = group.lags * n_outputs
    frames = np.full((*shape, len(group.source_columns)), np.nan)
    frames[..., n_outputs : n_outputs + len(group.inputs)] = stack_regressors(
        regressors, group.inputs, fitted.column_groups.levels, shape
    )
    if n_lagged and last_frame is not None:
        last_values = last_frame[fitted.model.columns[group_index]]
        shifted = np.append(last_values[:n_outputs], last_values[-n_lagged:])
        frames[0, ..., -n_lagged:] = shifted[:n_lagged]
    return frames


def encode_draws(fitted: FittedModel, group_index: int, draws: Array) -> Regressors:
    """Encode the columns of a group's draws that are inputs of other groups."""
    group, regressors = fitted.column_groups[group_index], {}
    inputs = {column for other in fitted.column_groups for column in other.inputs}
    categories = getattr(group.family, "categories_", None)
    for output, column in enumerate(group.columns):
        if column in inputs:
            values = draws[..., output]
            if categories:
                values = categories[output][values]
            if (levels := fitted.column_groups.levels.get(column)) is not None:
                description = fitted.reader.layout.describe(column)
                values = encode_levels(values, levels, description)
            regressors[column] = values
    return regressors
