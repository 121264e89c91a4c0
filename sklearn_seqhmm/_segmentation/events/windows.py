"""Sliding windows for a sequence classifier, and their emission log-likelihoods."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import softmax

from ..._data.infinity import check_no_infinity
from ..._data.readers import Reader
from ..._data.sequences import Layout
from ..._kernels.core.sequences import Sequences
from ..._typing import Array, FloatArray, IntArray
from ..graph.segments import Segments
from .missing_values import Coverage
from .window_statistics import StatisticsRegression

PROBABILITY_FLOOR = 1e-4  # so that no single window can force an event
# The maximum log odds of the unknown label per window. Windows that straddle a label
# change also match no class, and must not produce an unknown event.
MAX_UNKNOWN_NATS = 1.5
MAX_TRAINING_WINDOWS = 3000  # bounds the cost of the kernel classifiers
# The fraction of the self-transition cost that is cancelled in all-missing windows.
# Below 1, so that missing frames between two labels get the label of longer duration.
MISSING_COMPENSATION_FRACTION = 0.999
MAX_BATCH_WINDOWS, MAX_BATCH_VALUES = 512, 2**23  # bound the memory of one batch


def check_no_infinite_frames(sequences: Sequences) -> Sequences:
    """Raise on infinity here, since the classifier's error would name a window."""
    if any(np.isinf(frames).any() for frames in sequences.arrays):
        check_no_infinity(np.concatenate(sequences.arrays), sequences.lengths)
    return sequences


class WindowGrid(NamedTuple):
    """Step k labels frames ``k * hop`` to ``(k + 1) * hop``, from a centred window.

    A window that would cross an end of the sequence is shifted inside it.
    """

    window: int
    hop: int

    @property
    def left_context(self) -> int:
        """The number of frames in a window that precede its step."""
        return (self.window - self.hop) // 2

    def count_steps[Count: (int, IntArray)](self, n_frames: Count) -> Count:
        """Count the steps of a whole sequence."""
        return -(-n_frames // self.hop)

    def count_complete_steps(self, n_frames: int) -> int:
        """Count the steps whose windows no later frame can change."""
        if n_frames < self.window:
            return 0
        return (n_frames - self.window + self.left_context) // self.hop + 1

    def get_window_starts(self, steps: IntArray, n_frames: int) -> IntArray:
        """Return the first frame of each step's window."""
        return (steps * self.hop - self.left_context).clip(0, max(n_frames - self.window, 0))

    def convert_latency_to_steps(self, max_latency: int) -> int:
        """Return how many later steps a decision may wait for."""
        # A step's first frame waits window - behind - 1 + n * hop frames for n more.
        return max((max_latency + 1 - self.window + self.left_context) // self.hop, 0)

    def repeat_per_frame(self, values: Array, lengths: IntArray) -> Array:
        """Repeat each step's value for its frames, over concatenated sequences."""
        n_steps = self.count_steps(lengths)
        repeats = np.full(len(values), self.hop)
        repeats[n_steps.cumsum() - 1] -= n_steps * self.hop - lengths
        return values.repeat(repeats, axis=0)

    def extract_training_windows(
        self, sequences: Sequences, segments: Segments
    ) -> tuple[list[Array], IntArray]:
        """Return evenly spaced training windows, and the segment index of each."""
        ranges = (segments.lengths - self.window).clip(0)
        strides = self._choose_strides(ranges, segments.labels)
        counts = ranges // strides + 1
        segment_indices = np.arange(len(ranges)).repeat(counts)
        ranks = np.arange(len(segment_indices)) - (counts.cumsum() - counts)[segment_indices]
        offsets = sequences.lengths.cumsum() - sequences.lengths
        first_starts = segments.begins - offsets[segments.sequences] + ranges % strides // 2
        starts = first_starts[segment_indices] + ranks * strides[segment_indices]
        stops = starts + segments.lengths.clip(max=self.window)[segment_indices]
        bounds = zip(segments.sequences[segment_indices], starts, stops, strict=True)
        return [sequences.arrays[i][start:stop] for i, start, stop in bounds], segment_indices

    def _choose_strides(self, ranges: IntArray, labels: IntArray) -> IntArray:
        """Return each segment's stride, given the range of its windows' starts.

        Each class gets an equal quota of the window budget, and any unused quota goes
        to the larger classes. So only the frequent classes are subsampled.
        """
        codes = np.unique(labels, return_inverse=True)[1]
        demands = np.bincount(codes, ranges // self.hop)
        budget = max(MAX_TRAINING_WINDOWS - len(ranges), 0)
        strides = np.empty_like(ranges)
        for rank, code in enumerate(demands.argsort()):
            quota = min(int(demands[code]), budget // (len(demands) - rank))
            budget -= quota
            class_ranges, stride = ranges[codes == code], self.hop
            while (class_ranges // stride).sum() > quota:
                stride += 1 + stride // 16
            strides[codes == code] = stride
        return strides


def has_novelty_score(classifier: object) -> bool:
    """Return whether `classifier` has a `score_samples` for novelty detection."""
    return hasattr(classifier, "held_out_scores_")


class UnknownLabel(NamedTuple):
    """The unknown label's column, and the map from a window's score to its log odds."""

    column: int
    threshold: float
    score_per_nat: float


class EventReader(Reader):
    """Reads frames as each label's scaled log-likelihood at each step."""

    def __init__(
        self,
        layout: Layout,
        grid: WindowGrid,
        classifier: Any,
        statistics_regression: StatisticsRegression | None,
        temperature: float,
        intercepts: FloatArray,
        prior: FloatArray,
        scale: float,
        unknown: UnknownLabel | None,
        coverage: Coverage,
        self_transitions: FloatArray,
    ) -> None:
        super().__init__(layout)
        self.grid, self.classifier, self.statistics_regression = (
            grid,
            classifier,
            statistics_regression,
        )
        self.temperature, self.intercepts, self.prior = temperature, intercepts, prior
        self.scale, self.unknown = scale, unknown
        self.coverage, self.self_transitions = coverage, self_transitions

    def validate_frames(self, X: Any) -> Sequences:
        """Validate a collection of sequences, and return their raw frames."""
        return check_no_infinite_frames(self.read_sequences(X))

    def iterate_windows(self, sequences: Sequences) -> Iterable[Array]:
        """Yield a view of each step's window."""
        grid = self.grid
        for frames in sequences.arrays:
            for start in grid.get_window_starts(
                np.arange(grid.count_steps(len(frames))), len(frames)
            ):
                yield frames[start : start + grid.window]

    def apply_in_batches(
        self, function: Callable[[list[Array]], FloatArray], windows: Iterable[Array]
    ) -> FloatArray:
        """Apply a function to a bounded number of windows at a time."""
        size = MAX_BATCH_VALUES // (self.grid.window * self.layout.n_features)
        windows, results = iter(windows), []
        while batch := list(islice(windows, min(max(size, 1), MAX_BATCH_WINDOWS))):
            results.append(function(batch))
        return np.concatenate(results)

    def score_familiarity(self, windows: list[Array]) -> FloatArray:
        """Return each window's similarity to its closest known class."""
        if self.statistics_regression:
            return self.statistics_regression.predict_outputs(windows).max(axis=1)
        if has_novelty_score(self.classifier):
            return self.classifier.score_samples(windows)
        return np.max(self.classifier.predict_proba(windows), axis=1)

    def _classify(self, windows: list[Array]) -> tuple[FloatArray, FloatArray]:
        """Return the class probabilities, and the scores for the unknown label."""
        classifier = self.classifier
        if self.statistics_regression:
            # The softmax of the mean of the two regressions' outputs.
            outputs = self.statistics_regression.predict_outputs(windows)
            logs = classifier.predict_log_proba(windows)
            logs = (logs + outputs / classifier.temperature_) / 2
            return softmax(logs, axis=1), outputs.max(axis=1)
        probabilities = np.asarray(classifier.predict_proba(windows), float)
        if self.unknown and has_novelty_score(classifier):
            return probabilities, self.score_familiarity(windows)
        return probabilities, probabilities.max(axis=1)

    def compute_log_likelihoods(
        self, windows: list[Array], *, for_viterbi: bool = True
    ) -> FloatArray:
        """Return the emission log-likelihoods, of shape (n_windows, n_labels).

        Over a long run of missing frames, the Viterbi path would switch to the label
        with the highest self-transition probability. `for_viterbi` cancels that bias.
        """
        # Bayes' rule: p(window | label) is proportional to p(label | window) / p(label)
        # Calibrate to equal priors first, since a small prior would amplify the floor.
        probabilities, scores = self._classify(windows)
        log_likelihoods = np.log(probabilities.clip(np.finfo(float).tiny)) / self.temperature
        calibrated = softmax(log_likelihoods + self.intercepts, axis=1)
        log_likelihoods = np.log((calibrated + PROBABILITY_FLOOR) / self.prior)
        ratios = self.coverage.measure_ratios(windows)
        maxima = log_likelihoods.max(axis=1, keepdims=True)
        discounts = self.coverage.compute_discounts(ratios, log_likelihoods.argmax(axis=1))
        observed = ratios.mean(axis=1)
        log_likelihoods = observed[:, None] * maxima + discounts * (log_likelihoods - maxima)
        if self.unknown:
            # At the threshold, the unknown label ties with the best class.
            column, threshold, score_per_nat = self.unknown
            max_log_odds = -np.log(PROBABILITY_FLOOR)
            log_odds = ((threshold - scores) / score_per_nat).clip(-max_log_odds, MAX_UNKNOWN_NATS)
            # One missing feature suffices to give a window a low score for every class.
            log_odds *= np.where(log_odds > 0, ratios.min(axis=1), observed)
            log_likelihoods = np.insert(
                log_likelihoods, column, log_likelihoods.max(axis=1) + log_odds, axis=1
            )
        log_likelihoods *= self.scale
        if for_viterbi and (is_empty := observed == 0).any():
            log_likelihoods[is_empty] -= MISSING_COMPENSATION_FRACTION * np.log(
                self.self_transitions
            )
        return np.ascontiguousarray(log_likelihoods)
