"""Distinguish a text column of categories from a numeric column stored as text."""

import re
from collections import Counter
from collections.abc import Callable
from math import isfinite
from numbers import Real

from .._typing import Array, IntArray
from .labels import is_missing
from .sequences import NotANumberError

# Fraction of cells. Text among integers that is at least this frequent is a category,
# such as "3+" beside "1" and "2"; rarer text is treated as a data entry error.
MIN_TEXT_CATEGORY_FRACTION = 0.05
SPREADSHEET_ERROR_PATTERN = re.compile(r"#[\w/]+[!?]|#N/A|#{2,}|Err:\d+")
# Decimal commas, thousands separators, currencies and percentages, which float rejects.
FORMATTED_NUMBER_PATTERN = re.compile(r"[-+]?[$€£]?\d+(,\d+)*(\.\d+)?(,\d+)? ?[%€]?")


def parse_number(value: object) -> float | None:
    """Return `value` as a float, or None if it is not a number."""
    try:
        return float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None


def describe_cell(lengths: IntArray, rows: IntArray, index: int) -> str:
    """Name the frame at `rows[index]` of concatenated sequences, for a message."""
    starts, row = lengths.cumsum() - lengths, rows[index]
    sequence_index = starts.searchsorted(row, side="right") - 1
    return f"Frame {row - starts[sequence_index]} of sequence {sequence_index}"


def check_numeric_text(values: Array, description: str, locate: Callable[[int], str]) -> bool:
    """Return whether an undeclared column holds fractional numbers stored as text.

    Raise NotANumberError if it is numeric except for some cells, since each number
    would otherwise become a category. `locate` names the frame at an index of `values`.
    """
    if values.dtype.kind not in "OU":
        return False
    cells = values[~is_missing(values)].tolist()
    if not any(issubclass(cell_type, str) for cell_type in set(map(type, cells))):
        return False
    counts = Counter(cell for cell in cells if isinstance(cell, str | Real))
    parsed = {cell: parse_number(cell) for cell in counts}
    numbers = [number for number in parsed.values() if number is not None]
    texts = [str(cell) for cell, number in parsed.items() if number is None]
    has_fractions = any(isfinite(number) and number % 1 for number in numbers)
    if not texts:
        return has_fractions
    if len(numbers) > len(texts):
        is_numeric = (
            has_fractions
            or sum(counts[text] for text in texts) < MIN_TEXT_CATEGORY_FRACTION * len(cells)
            or any(SPREADSHEET_ERROR_PATTERN.fullmatch(text.strip()) for text in texts)
        )
    else:  # categories recur, whereas most measurements are distinct
        formatted = filter(FORMATTED_NUMBER_PATTERN.fullmatch, map(str.strip, texts))
        is_numeric = 2 * len(list(formatted)) > len(cells)
    if is_numeric:
        index = next(
            i for i, cell in enumerate(values) if isinstance(cell, str) and cell == texts[0]
        )
        raise NotANumberError(
            f"{locate(index)} holds a value that is not a number. {description}: "
            f"{texts[0]!r}. Correct it, or use NaN for a missing value. If the column "
            "holds categories, give it a categorical dtype."
        )
    return False
