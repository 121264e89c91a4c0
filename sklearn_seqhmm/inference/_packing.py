"""Convert models and frames to the inputs of the kernels.

A density is passed as its family's kernel or, if it has none, as columns of
log-likelihoods that Python computes and appends to the frames.
"""

import sys
from collections.abc import Sequence

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.emissions.base import Emission
from .._kernels.emissions.precomputed import Precomputed
from .._kernels.recursions import model as kernels
from .._model.model import Model
from .._model.statistics import EmissionStatistics
from .._typing import FloatArray

UNBOUNDED_FRAMES = sys.maxsize  # an `n_frames` for which every family returns a kernel


class Density:
    """The interface that inference requires of the emissions of a group of columns."""

    is_point_masses = False  # if so, its kernel comes from `build_kernel`
    needs_all_columns = False  # whether scoring in Python needs every column

    @property
    def n_features(self) -> int:
        """The number of columns."""
        raise NotImplementedError

    @property
    def n_emissions(self) -> int:
        """The number of states, or of emissions that they share."""
        raise NotImplementedError

    def pack_parameters(self, n_frames: int) -> Emission | None:
        """Return the kernel, or None to score `n_frames` frames in Python."""
        raise NotImplementedError

    def compute_log_likelihoods(self, values: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return (n_frames, n_emissions) logs, and whether a category was unseen."""
        raise NotImplementedError

    def build_statistics(self, arrays: tuple[np.ndarray, ...]) -> EmissionStatistics:
        """Wrap the `arrays` that the kernel accumulated as statistics."""
        return EmissionStatistics(arrays)


class PrecomputedDensity(Density):
    """A density whose frames are precomputed log-likelihoods."""

    n_features = n_emissions = 0

    def __init__(self, n_emissions: int) -> None:
        self.n_emissions = n_emissions

    def pack_parameters(self, n_frames: int) -> Emission:
        """Pack the parameters."""
        return Precomputed(self.n_emissions, 0, 0)


PythonDensities = list[tuple[Density, slice]]  # densities scored in Python, with columns


def pack_models(
    models: Sequence[Model], n_frames: int = UNBOUNDED_FRAMES
) -> tuple[list[kernels.Model], PythonDensities]:
    """Pack `models` of the same columns. Statistics and streams use the default."""
    packed = []
    python_densities: PythonDensities = []
    for model in models:
        emissions: list[Emission] = []
        for density in model.emissions:
            if density.is_point_masses:
                emission = density.build_kernel(model)
            elif (emission := density.pack_parameters(n_frames)) is None:
                columns = model.columns
                first = columns[-1].stop + sum([d.n_emissions for d, _ in python_densities])
                emission = Precomputed(
                    density.n_emissions, density.n_features, first, density.needs_all_columns
                )
                python_densities.append((density, columns[len(emissions)]))
            emissions.append(emission)
        packed.append(
            kernels.Model(
                model.startprob,
                model.transmat,
                emissions,
                model.emission_of,
                model.labels,
                model.penalty,
                model.outliers,
            )
        )
    return packed, python_densities


def append_log_likelihoods(
    frames: np.ndarray, python_densities: PythonDensities
) -> tuple[np.ndarray, bool]:
    """Append the log-likelihoods from Python; also return if a category was unseen."""
    blocks, has_unseen = [frames], False
    for density, columns in python_densities:
        logs, unseen = density.compute_log_likelihoods(frames[:, columns])
        blocks.append(logs)
        has_unseen |= unseen
    return np.concatenate(blocks, axis=1), has_unseen


def split_chunk(
    chunk: np.ndarray, models: Sequence[Model], python_densities: PythonDensities
) -> tuple[np.ndarray, list[tuple[FloatArray, FloatArray]] | None]:
    """Return a chunk's frames, and each model's transitions if they vary by frame."""
    transitions = None
    if models[0].transition_model and (count := models[0].n_covariates):
        chunk, covariates = chunk[:, :-count], chunk[:, -count:]
        if len(chunk):
            transitions = [
                (m.compute_startprobs(covariates[:1])[0], m.compute_transmats(covariates))
                for m in models
            ]
    return append_log_likelihoods(chunk, python_densities)[
        0
    ] if python_densities else chunk, transitions


def pack(
    models: Sequence[Model], sequences: Sequences, for_statistics: bool = False
) -> tuple[list[kernels.Model], Sequences]:
    """Return the packed models, and the sequences that they read."""
    n_frames = UNBOUNDED_FRAMES if for_statistics else sequences.n_frames
    packed, python_densities = pack_models(models, n_frames)
    if not python_densities:
        return packed, sequences
    frames, has_unseen = append_log_likelihoods(np.concatenate(sequences.arrays), python_densities)
    extended = Sequences(sequences.split(frames))
    extended.source = sequences
    extended.has_unseen = has_unseen
    return packed, extended
