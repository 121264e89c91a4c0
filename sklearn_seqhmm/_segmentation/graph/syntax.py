"""Parse the `syntax` parameter: the allowed label transitions."""

from collections.abc import Hashable, Iterable

import numpy as np

from ..._typing import Array, BoolArray
from ..._warnings import warn_user


def parse_syntax(syntax: object, classes: Array) -> BoolArray:
    """Return a matrix whose entry (i, j) is whether label j may follow label i."""
    if syntax is None:
        return np.ones((len(classes), len(classes)), bool)
    if isinstance(syntax, str | dict) or not isinstance(syntax, Iterable):
        raise ValueError(f"syntax must list (from_label, to_label) pairs, got {syntax!r}.")
    index = {label: i for i, label in enumerate(classes.tolist())}
    allowed = np.eye(len(classes), dtype=bool)
    absent: dict[Hashable, None] = {}
    for pair in syntax:
        if isinstance(pair, str) or np.shape(pair) != (2,):
            raise ValueError(f"syntax must list (from_label, to_label) pairs, got {pair!r}.")
        unknown = [label for label in pair if label not in index]
        absent.update(dict.fromkeys(unknown))
        if not unknown:
            allowed[index[pair[0]], index[pair[1]]] = True
    if absent:
        warn_user(
            f"syntax names labels that are not in y: {list(absent)}. Their pairs are ignored."
        )
    return allowed
