"""Resolve parameters that specify columns."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .sequences import Layout
from .text import find_matches


def to_column_list(selection: Any) -> list[Any]:
    """Convert None, one column or an iterable of columns to a list."""
    if selection is None:
        return []
    return (
        [selection] if isinstance(selection, str) or not np.iterable(selection) else list(selection)
    )


def resolve_columns(name: str, selection: Any, layout: Layout, by_label: bool = False) -> list[int]:
    """Return the indices of the columns in `selection`, the value of parameter `name`.

    An integer is an index if it is in range, and otherwise a label; `by_label` reverses
    that precedence. A string that equals no label is compared ignoring letter case and
    outer whitespace.
    """
    n_features = layout.n_features
    if selection is None:
        return []
    if isinstance(selection, str) and selection == "all" and "all" not in (layout.names or ()):
        return list(range(n_features))
    selection = to_column_list(selection)
    if len(selection) == n_features and all(
        isinstance(entry, bool | np.bool_) for entry in selection
    ):
        return np.flatnonzero(selection).tolist()
    indices = []
    for column in selection:
        if isinstance(column, str):
            column = _resolve_label(name, column, layout)
        is_integer = isinstance(column, int | np.integer) and type(column) is not bool
        is_label = column in (layout.names or ())
        is_index = is_integer and -n_features <= column < n_features
        if is_index and not (by_label and is_label):
            indices.append(int(column) % n_features)
        elif is_label:
            indices.append((layout.names or []).index(column))
        elif not is_integer:
            available = f"the columns {layout.names}" if layout.names else "no column names"
            raise ValueError(f"{name} names the column {column!r}, but sequence 0 has {available}.")
        else:
            raise ValueError(f"{name} holds {column!r}, but sequence 0 has {n_features} columns.")
    if len(set(indices)) < len(indices):
        raise ValueError(f"{name} names a column twice: {selection}.")
    return indices


def _resolve_label(parameter: str, column: str, layout: Layout) -> Hashable:
    """Return the text label that `column` matches, or `column` if there is none."""
    if not layout.names or column in layout.names:
        return column
    text_labels = [label for label in layout.names if isinstance(label, str)]
    matches = find_matches(column, text_labels)
    if len(matches) > 1:
        raise ValueError(
            f"{parameter} names the column {column!r}, which matches several columns: "
            f"{matches}. Give the exact name."
        )
    return matches[0] if matches else column
