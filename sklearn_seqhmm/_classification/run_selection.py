"""Select the handling of constant runs: masked, cut as padding, or kept as data."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from .._kernels.core.sequences import Sequences
from .._training.initialization.subsample import sample_stratified
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import check_option, is_auto
from .constant_runs import ConstantRuns, RunStatistics
from .padding import Padding

# The validation sample bounds the cost of the selection.
MAX_VALIDATION_SEQUENCES, MIN_VALIDATION_SEQUENCES_PER_CLASS = 200, 4
# The prior for the default handling, in standard errors of a paired sign test.
MIN_Z_SCORE = 2.5


class RunAttributes(Protocol):
    """The fitted attributes in which an estimator stores its `RunHandling`."""

    rest_features_: IntArray
    rest_values_: FloatArray
    cuts_padding_: BoolArray
    cuts_end_runs_: BoolArray


class RunHandling(NamedTuple):
    """The features whose constant runs are masked, and the padding that is cut."""

    constant_runs: ConstantRuns
    padding: Padding

    @classmethod
    def from_estimator(cls, estimator: RunAttributes) -> Self:
        """Read the fitted attributes of `estimator`."""
        constant_runs = ConstantRuns(estimator.rest_features_, estimator.rest_values_)
        cuts_flats, cuts_repeats = estimator.cuts_padding_.tolist()
        end_runs = tuple(estimator.cuts_end_runs_.tolist())
        return cls(constant_runs, Padding(cuts_flats, cuts_repeats, end_runs))

    def set_attributes(self, estimator: RunAttributes) -> None:
        """Write the fitted attributes of `estimator`."""
        estimator.rest_features_, estimator.rest_values_ = self.constant_runs
        estimator.cuts_padding_ = np.array(self.padding[:2])
        estimator.cuts_end_runs_ = np.array(self.padding.end_runs)

    def mask_and_count(self, sequences: Sequences) -> tuple[Sequences, Array]:
        """Apply `ConstantRuns.mask` to training data, and mask its end runs too."""
        return self.constant_runs.mask(self.padding.mask_end_runs(sequences))

    def mask_runs(self, sequences: Sequences) -> Sequences:
        """Return the sequences of `mask_and_count`."""
        return self.mask_and_count(sequences)[0]


def list_candidates(
    ignore_rests: bool | str, sequences: Sequences, weights: FloatArray, is_real: BoolArray
) -> list[RunHandling]:
    """Return the handlings that `ignore_rests` allows, with the default first.

    Only continuous features are searched: `is_real` marks the leading columns.
    """
    check_option("ignore_rests", ignore_rests, ["auto", True, False])
    empty_mask, padding = ConstantRuns.make_empty(), Padding(False, False)
    is_searched = np.append(is_real, np.zeros(sequences.n_features - len(is_real), bool))
    if not (ignore_rests and is_searched.any()):
        return [RunHandling(empty_mask, padding)]
    runs = RunStatistics.measure(sequences, weights)
    constant_runs = runs.build_mask(is_searched & runs.is_changing & runs.has_frequent_runs)
    can_cut = bool(is_searched.all())
    if can_cut:
        padding = Padding.find_unseen(sequences, weights, is_auto(ignore_rests))
    if not is_auto(ignore_rests):
        return [RunHandling(constant_runs, padding)]

    end_run_padding = padding._replace(end_runs=(can_cut, can_cut))
    # Every candidate cuts at an end where no training sequence has a constant run.
    has_end_runs = end_run_padding.measure_end_runs(sequences)[:, weights > 0].any(axis=1)
    padding = padding._replace(end_runs=tuple((can_cut & ~has_end_runs).tolist()))
    candidates = [RunHandling(empty_mask, padding)]
    if end_run_padding != padding:
        # The end runs of a switch or a sparse signal are more probably data.
        index = 0 if runs.is_changing.any() else 1
        candidates.insert(index, RunHandling(empty_mask, end_run_padding))
    if len(constant_runs.features):
        candidates.insert(0, RunHandling(constant_runs, padding))
    full_mask = runs.build_mask(is_searched & (runs.n_constant > 0))
    if len(full_mask.features) > len(constant_runs.features):
        candidates.append(RunHandling(full_mask, padding))
    return candidates


def select_handling(
    candidates: list[RunHandling],
    class_indices: list[IntArray],
    find_errors: Callable[[RunHandling, list[IntArray]], BoolArray],
) -> RunHandling:
    """Return the first candidate, unless another has significantly fewer errors.

    `class_indices` has the sequence indices of each class. `find_errors` receives a
    sample of them, and returns whether each is misclassified when it is held out.
    """
    selected, *alternatives = candidates
    class_indices = [indices for indices in class_indices if len(indices) > 1]
    if not alternatives or len(class_indices) < 2:
        return selected
    max_count = max(
        MAX_VALIDATION_SEQUENCES // len(class_indices), MIN_VALIDATION_SEQUENCES_PER_CLASS
    )
    sample = [
        indices[sample_stratified(min(len(indices), max_count), len(indices))]
        for indices in class_indices
    ]
    errors = find_errors(selected, sample)
    for candidate in alternatives:
        if errors.sum() < MIN_Z_SCORE**2:  # even no errors would not be significant
            break
        candidate_errors = find_errors(candidate, sample)
        # McNemar's test: z = (corrected - introduced) / sqrt(corrected + introduced)
        n_discordant = max(int(np.count_nonzero(errors != candidate_errors)), 1)
        if errors.sum() - candidate_errors.sum() >= MIN_Z_SCORE * n_discordant**0.5:
            selected, errors = candidate, candidate_errors
    return selected
