"""The record of a fitted model, and the one-step prediction of its states."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._data.readers import Reader
from .._model.model import Model
from .._training.column_groups import ColumnGroups
from .._typing import FloatArray

MAX_BATCH_VALUES = 2**20  # bounds each temporary array to 8 MiB


class FittedModel(NamedTuple):
    """A model, and the mapping from the user's columns to its frames."""

    model: Model
    column_groups: ColumnGroups
    reader: Reader

    def find_ancestors(self, group_index: int) -> list[int]:
        """List a group's dependencies within a frame, in sampling order."""
        inputs, ancestors = set(self.column_groups[group_index].inputs), []
        for index in reversed(self.column_groups.sampling_order):
            group = self.column_groups[index]
            if index != group_index and inputs & set(group.columns):
                inputs.update(group.inputs)
                ancestors.append(index)
        return ancestors[::-1]

    def get_covariates(self, frames: FloatArray) -> FloatArray:
        """Return the transition covariates, which are the last columns of `frames`."""
        return frames[..., self.model.columns[-1].stop :]


def iter_batches(n_rows: int, values_per_row: int) -> Iterator[slice]:
    """Split rows into batches of at most `MAX_BATCH_VALUES` values, or of one row."""
    batch_size = max(1, MAX_BATCH_VALUES // values_per_row)
    return (slice(start, start + batch_size) for start in range(0, n_rows, batch_size))


def predict_next_states(
    model: Model, probabilities: FloatArray, covariates: FloatArray
) -> FloatArray:
    """Propagate (n, S) state probabilities into frames with (n, K) covariates."""
    if not model.n_covariates:
        return probabilities @ model.transmat
    predicted = np.empty_like(probabilities)
    for rows in iter_batches(len(probabilities), model.n_states**2):
        matrices = model.compute_transmats(covariates[rows])
        predicted[rows] = (probabilities[rows, None] @ matrices)[:, 0]
    return predicted
