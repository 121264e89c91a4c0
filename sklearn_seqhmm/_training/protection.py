"""The parameters `outliers` and `point_masses`, and their fitted attributes."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from .._data.columns import resolve_columns
from .._data.sequences import Layout
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import BoolArray, FloatArray
from .._validation import check_option, is_auto, make_attribute_error, validate_finite
from .._warnings import warn_user
from ..emissions._point_masses import PointMass, PointMasses, PointMassType
from ..inference import _passes as passes
from .survey import ColumnRole, Survey, profile_columns

# Outliers get a warning if they exceed both this fraction of the frames and this count.
MAX_SILENT_OUTLIER_FRACTION, MAX_SILENT_OUTLIER_COUNT = 0.01, 10


class PointMassRecord(TypedDict):
    """An item of `point_masses_`."""

    column: object
    value: float
    type: PointMassType
    probabilities: FloatArray


def profile_training_data(
    sequences: Sequences,
    weights: FloatArray,
    roles: Sequence[ColumnRole],
    layout: Layout,
    outliers: object,
    point_masses: object,
    threads: Threads,
    known_masses: Sequence[PointMass] | None = None,
) -> Survey:
    """Validate both parameters and survey the data; `known_masses` stop detection."""
    check_option("outliers", outliers, ["auto", None])
    declared = {}
    if isinstance(point_masses, Mapping):
        outputs = [role.source for role in roles if role.is_output]
        for key, values in point_masses.items():
            (column,) = resolve_columns("point_masses", [key], layout, True)
            if column not in outputs:
                raise ValueError(
                    f"point_masses names the column {key!r}, which no numeric family models."
                )
            declared[column] = np.unique(validate_finite("point_masses", values)).tolist()
    else:
        check_option("point_masses, unless it is a dict,", point_masses, ["auto", None])
    if point_masses is None or (known_masses is None and not is_auto(point_masses)):
        known_masses = ()
    return profile_columns(
        sequences, weights, roles, threads, outliers is not None, known_masses, declared
    )


def export_point_masses(model: Model, labels: Sequence[object]) -> list[PointMassRecord]:
    """Return the value of `point_masses_`, given the labels of a frame's columns."""
    if not (distribution := model.point_masses):
        return []
    probabilities = distribution.compute_probabilities(model)[:, distribution.is_mass]
    return [
        PointMassRecord(
            column=labels[mass.column], value=mass.value, type=mass.type, probabilities=p.copy()
        )
        for mass, p in zip(distribution.masses, probabilities.T, strict=True)
    ]


def import_point_masses(
    records: Sequence[PointMassRecord], roles: Sequence[ColumnRole], layout: Layout
) -> PointMasses:
    """Invert `export_point_masses`, for frames whose columns have the given `roles`."""
    columns = {layout.get_label(role.source): d for d, role in enumerate(roles) if role.is_output}
    masses = []
    for record in records:
        d = columns[record["column"]]
        masses.append(PointMass(d, record["value"], record["type"], roles[d].regressor_columns))
    distribution = PointMasses.from_masses(masses, [r["probabilities"] for r in records])
    if not all((table >= 0).all() for table in distribution.arrays):
        raise make_attribute_error(
            "point_masses_", "probabilities that sum to at most 1 in each column"
        )
    return distribution


def mark_outliers(models: Sequence[Model], sequences: Sequences, threads: Threads) -> BoolArray:
    """Mark the frames that are outliers, or contain a sentinel, under all `models`."""
    is_outlier = np.ones(sequences.n_frames, bool)
    for model in models:
        is_marked = passes.find_outliers(model, sequences, threads)
        for mass in model.point_masses.find_sentinels() if model.point_masses else ():
            values = np.concatenate([x[:, mass.column] for x in sequences.arrays], dtype=float)
            is_marked |= values == mass.value
        is_outlier &= is_marked
    return is_outlier


def warn_of_contamination(
    point_masses: Sequence[PointMasses],
    labels: Sequence[object],
    outlier_count: int,
    frame_count: int,
) -> None:
    """Warn once of any sentinels, and of a high outlier fraction in training data."""
    sentinels = dict.fromkeys(mass for each in point_masses for mass in each.find_sentinels())
    messages = [
        f"Column {labels[mass.column]!r} repeats {mass.value:.10g}, far from all its "
        "other values. It is treated as a sentinel, which forecasts and samples omit."
        for mass in sentinels
    ]
    if outlier_count > max(MAX_SILENT_OUTLIER_FRACTION * frame_count, MAX_SILENT_OUTLIER_COUNT):
        messages.append(
            f"{outlier_count:,} of {frame_count:,} training frames are outliers, "
            "which no state explains; predict_outliers marks them. More states or "
            "another family may fit them."
        )
    if messages:
        warn_user(" ".join([*messages, "Use NaN for a value that is not real."]))
