"""The per-class models and priors of a generative classifier."""

from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import Array, FloatArray, IntArray
from ..inference import _passes as passes
from .constant_runs import ConstantRuns, quantize_masked_fractions, score_bins
from .padding import Padding


class ClassModels(NamedTuple):
    """The hypotheses of equation 9 in the vehicle paper."""

    models: list[Model]
    priors: FloatArray  # (n_models,)
    constant_runs: ConstantRuns
    bin_probabilities: FloatArray  # (n_models, n_masked_features, n_bins)
    padding: Padding

    def compute_joint(self, sequences: Sequences, threads: Threads) -> FloatArray:
        """Return log p(sequence | model) + log p(model), as (n_sequences, n_models).

        The sequences' padding must have been cut.
        """
        masked, counts = self.constant_runs.mask(sequences)
        scores = passes.score(self.models, masked, threads)
        sequences.has_missing = masked.has_missing
        return scores + self.score_priors_and_runs(counts, sequences.lengths)

    def score_priors_and_runs(self, masked_counts: Array, lengths: IntArray) -> FloatArray:
        """Return the log priors plus the log-likelihoods of the masked fractions."""
        with np.errstate(divide="ignore"):
            log_priors = np.log(self.priors)
        if not (masked_counts.size and lengths.any()):
            return log_priors[None]
        bins = quantize_masked_fractions(masked_counts, lengths)
        return log_priors + score_bins(bins, self.bin_probabilities)
