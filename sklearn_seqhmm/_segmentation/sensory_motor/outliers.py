"""Detect the outliers to exclude when training the per-label HMMs."""

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._parallel import Threads
from ..._training.robust import find_suspects
from ..._training.survey import Histogram, Survey
from ..._typing import BoolArray
from ...emissions._point_masses import mask_point_masses
from ..supervision.base import Supervision
from ..supervision.frame_labels import FrameSupervision


def mark_training_outliers(
    sequences: Sequences, survey: Survey, supervision: Supervision
) -> BoolArray | None:
    """Mark the numeric values that are far from the others of their label.

    A whole label may be far from the others, so among unlabelled frames only isolated
    spikes are marked. Returns an (n_frames, n_numeric) mask, or None if no value is
    suspect.
    """
    is_suspect = find_suspects(sequences, survey, Threads()) if survey.outliers else None
    if is_suspect is None:
        return None
    frames = mask_point_masses(np.concatenate(sequences.arrays), survey.masses)
    n_labels = len(supervision.allowed)
    codes = np.full(len(frames), n_labels)
    if isinstance(supervision, FrameSupervision):
        codes[: len(supervision.codes)] = supervision.codes
    is_isolated = ~(np.roll(is_suspect, 1, axis=0) & np.roll(is_suspect, -1, axis=0))
    is_suspect[codes == n_labels] &= is_isolated[codes == n_labels]
    for code in np.unique(codes[is_suspect.any(axis=1)]).tolist():
        rows = np.flatnonzero(codes == code)
        for column in is_suspect[rows].any(axis=0).nonzero()[0].tolist():
            values = frames[rows, column].astype(float)
            low, high = Histogram(values).find_fences()
            is_suspect[rows, column] &= (values < low) | (values > high)
    return is_suspect
