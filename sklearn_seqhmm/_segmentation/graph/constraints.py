"""Restrict state paths to those that are consistent with the known labels."""

from typing import NamedTuple, cast

import numpy as np

from ..._data.sequences import split_sequences
from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...emissions._base import Distribution
from ...emissions._categorical import CategoricalDistribution
from ...inference._packing import Density, PrecomputedDensity
from .label_graph import DecodingGraph, LabelHMM
from .segments import Segments


class EmissionModel(NamedTuple):
    """The per-label HMMs, their emission densities, and the frames to score."""

    label_hmms: list[LabelHMM]
    emissions: tuple[Density, ...]
    frames: Array  # of all sequences, concatenated

    @classmethod
    def from_log_likelihoods(
        cls, label_hmms: list[LabelHMM], log_likelihoods: FloatArray
    ) -> EmissionModel:
        """Build an emission model whose frames are precomputed log-likelihoods."""
        return cls(label_hmms, (PrecomputedDensity(log_likelihoods.shape[1]),), log_likelihoods)

    def build_masked_model(
        self,
        graph: DecodingGraph,
        rows: IntArray,
        mask: BoolArray,
        spans: Segments,
        codes: IntArray,
    ) -> tuple[Model, Sequences]:
        """Return a model and sequences for `spans`, with per-frame state constraints.

        Emission e of `graph` is emission ``rows[e]`` of this model. It is possible at
        frame t only if ``mask[e, codes[t]]``, implemented as an extra categorical
        column.
        """
        frame_indices = spans.get_frame_indices()
        frames, codes = self.frames[frame_indices], codes[frame_indices]
        if isinstance(self.emissions[0], PrecomputedDensity):
            frames = np.where(mask.T[codes], frames[:, rows], -np.inf)
            emissions: tuple[Density, ...] = (PrecomputedDensity(len(rows)),)
        else:
            frames = np.column_stack([frames, codes])
            distributions = cast("tuple[Distribution, ...]", self.emissions)
            selected = [distribution.take(rows) for distribution in distributions]
            emissions = (*selected, CategoricalDistribution([1.0 * mask]))
        model = Model(graph.startprob, graph.arcs.to_fastest_format(), emissions, graph.emissions)
        return model, Sequences(split_sequences(frames, spans.lengths))
