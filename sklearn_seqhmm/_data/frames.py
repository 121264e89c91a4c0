"""Concatenate the frames of all sequences into one table, and repeat them by weight."""

from importlib.util import find_spec
from typing import Any

import numpy as np
lazy import pandas as pd

from .._typing import FloatArray, IntArray
from .categories import join_tables
from .data_frames import is_data_frame, is_pandas
from .pandas_conversion import convert_to_pandas
from .sequences import (
    CHUNK_DESCRIPTION,
    Layout,
    RawSequences,
    check_not_empty,
    convert_to_layout,
    find_layout,
    prepare_table,
)

# Repetition may grow a table by this factor, or to this many frames if that is more.
MAX_GROWTH_FACTOR = 10
MAX_REPEATED_FRAMES = 2**20
MIN_RELATIVE_WEIGHT = 1e-12  # of the largest weight; keeps their ratio finite


def concatenate_frames(items: RawSequences, layout: Layout) -> tuple[Any, IntArray]:
    """Return a new table of all the frames, and the length of each sequence.

    If the layout has string names, it is a DataFrame whose columns keep their dtypes.
    """
    if not _has_data_frames(layout):
        inferred_layout = find_layout(items)  # the tables must have consistent columns
        if not layout.names and inferred_layout.n_features == layout.n_features:
            layout = inferred_layout
        table, lengths = join_tables(items, layout, list(range(layout.n_features)))
        return table.copy() if isinstance(items, np.ndarray) else table, lengths
    tables: list[Any] = [
        check_not_empty(_convert_to_data_frame(item, layout, f"Sequence {i}"), i)
        for i, item in enumerate(items)
    ]
    concatenated = pd.concat(tables, ignore_index=True)
    # pandas drops this dtype if the sequences' categories differ.
    categorical = tables[0].select_dtypes("category").columns
    concatenated = concatenated.astype(dict.fromkeys(categorical, "category"))
    return concatenated, np.array(list(map(len, tables)))


def copy_chunk(chunk: Any, layout: Layout) -> Any:
    """Copy a stream's chunk to a table of the type that `concatenate_frames` gives."""
    convert = _convert_to_data_frame if _has_data_frames(layout) else convert_to_layout
    return convert(chunk, layout, CHUNK_DESCRIPTION).copy()


def _has_data_frames(layout: Layout) -> bool:
    return layout.has_text_names and find_spec("pandas") is not None


def _convert_to_data_frame(item: Any, layout: Layout, description: str) -> Any:
    item = prepare_table(item, layout, description, layout.n_features)
    names = layout.get_matching_labels(item)
    if not (names and is_data_frame(item)):
        table = convert_to_layout(item, layout, description, True)
        return pd.DataFrame(table, columns=layout.names).infer_objects()
    item = item if is_pandas(item) else convert_to_pandas(item)
    if names == layout.names:
        return item
    convert_to_layout(item, layout, description, True)  # raises if the columns differ
    return item[layout.names]


def count_repeats(weights: FloatArray) -> IntArray:
    """Return a repeat count for each frame, proportional to its positive weight.

    The rounding error carries over to the next frame. Each count is at least 1, so no
    frame or category is lost.
    """
    if (weights % 1).any():
        weights = weights / max(weights.min(), MIN_RELATIVE_WEIGHT * weights.max())
    max_frames = max(MAX_GROWTH_FACTOR * len(weights), MAX_REPEATED_FRAMES)
    weights = weights * min(1, max_frames / float(weights.sum()))
    ends = np.floor(np.cumsum(weights) + 0.5)
    return np.maximum(np.diff(ends, prepend=0), 1).astype(np.intp)
