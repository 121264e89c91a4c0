"""The mixtures on which the detectors train.

The folds are mixed from disjoint recordings, so each fold is held-out data for
detectors trained on the others.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._data.audio.mixing import find_loudest_span
from .._data.audio.silence import is_silent
from .._parallel import Threads
from .._typing import Array, BoolArray, FloatArray
from .recordings import Source, mix_recordings
from .views import FeatureRows, Views, concatenate_rows

N_FOLDS = 4  # for the held-out outputs that calibrate the detectors
MIXTURES_PER_CLASS = 300
MIXTURES_PER_RECORDING = 20  # more than this add little
MIN_MIXTURES = 240
MAX_MIXTURES = 6000  # the kernel matrix takes their square in memory
MIXTURES_PER_TASK = 100  # bounds the memory of one thread
MAX_EXCERPT_SAMPLES = 2**16  # at 8 kHz; bounds the cost of one mixture
# A short clip's scores are noisier, which must not be taken for an additional source.
# So a fraction of the mixtures is truncated, to a random fraction of their length.
TRUNCATED_FRACTION = 0.25
MIN_LENGTH_FRACTION = 0.125


def split_source(source: Source, rng: np.random.Generator) -> list[Source]:
    """Assign a class's recordings to folds, with weights that sum to 1 over all.

    No recording is in two folds if each fold then gets half of an equal weight.
    Otherwise the folds get equal weights, and share the recordings at their boundaries.
    """
    order = rng.permutation(len(source.signals))
    weights = source.weights[order] / source.weights.sum()
    stops = np.cumsum(weights)
    boundaries = np.arange(N_FOLDS + 1)[:, None] / N_FOLDS
    midpoints = stops - weights / 2
    fold_weights = weights * ((boundaries[:-1] <= midpoints) & (midpoints < boundaries[1:]))
    if fold_weights.sum(axis=1).min() < 0.5 / N_FOLDS:
        fold_weights = np.diff(np.clip(boundaries, stops - weights, stops), axis=0)
    return [
        Source([source.signals[i] for i in order[row > 0]], row[row > 0]) for row in fold_weights
    ]


@dataclass(frozen=True)
class MixtureBatch:
    """A batch of one fold's mixtures. It generates them lazily, and can be pickled."""

    fold: int
    sources: list[Source]
    present: BoolArray  # (n_mixtures, n_classes)
    max_length: int
    level_spread: float
    seed: list[int]

    def generate_signals(self) -> Iterator[FloatArray]:
        """Yield the mixtures."""
        rng = np.random.default_rng(self.seed)
        for row in self.present:
            recordings = [self.sources[i].draw(1, rng)[0] for i in np.flatnonzero(row)]
            excerpts = [self._draw_excerpt(signal, rng) for signal in recordings]
            if rng.random() < TRUNCATED_FRACTION:
                length = min(map(len, excerpts)) * MIN_LENGTH_FRACTION ** rng.random()
                first = excerpts[0] - excerpts[0].mean(dtype=float)
                excerpts[0] = find_loudest_span(first, math.ceil(length))
            # The mixture is as long as the shortest excerpt.
            yield mix_recordings(excerpts, self.level_spread, rng)

    def compute_rows(self, views: Views, threads: Threads) -> FeatureRows:
        """Compute the features of the mixtures, as a task for one thread."""
        return concatenate_rows(list(views.iter_rows(self.generate_signals())))

    def _draw_excerpt(self, signal: Array, rng: np.random.Generator) -> Array:
        """Return a circular excerpt at a random offset, to vary the alignment."""
        start, length = rng.integers(len(signal)), min(len(signal), self.max_length)
        head = signal[start : start + length]
        excerpt = np.concatenate([head, signal[: length - len(head)]])
        if is_silent(excerpt):
            excerpt = find_loudest_span(signal - signal.mean(dtype=float), length)
        return signal if is_silent(excerpt) else excerpt


def draw_mixtures(
    sources: list[Source], max_sources: int, max_length: int, level_spread: float, seed: int
) -> list[MixtureBatch]:
    """Select the classes of every mixture: from 1 to `max_sources` of them."""
    rng = np.random.default_rng(seed)
    n_classes, n_recordings = len(sources), sum(len(s.signals) for s in sources)
    target_count = min(MIXTURES_PER_CLASS * n_classes, MIXTURES_PER_RECORDING * n_recordings)
    n_mixtures = int(np.clip(target_count, MIN_MIXTURES, MAX_MIXTURES))
    # Single sources vary least, so they are half as frequent as each other count.
    count_cycle = np.arange(1, max_sources + 1).repeat(2)[1:]
    counts = np.resize(count_cycle, max(n_mixtures // N_FOLDS, len(count_cycle)))
    folds = zip(*(split_source(source, rng) for source in sources), strict=True)
    plan: list[MixtureBatch] = []
    for fold, fold_sources in enumerate(map(list, folds)):
        probabilities = np.array([source.weights.sum() for source in fold_sources])
        probabilities /= probabilities.sum()
        present = np.zeros((len(counts), n_classes), dtype=bool)
        for row, count in zip(present, counts, strict=True):
            row[rng.choice(n_classes, count, replace=False, p=probabilities)] = True
        for start in range(0, len(counts), MIXTURES_PER_TASK):
            batch_present = present[start : start + MIXTURES_PER_TASK]
            seeds = [seed, fold + 1, start]
            plan.append(
                MixtureBatch(fold, fold_sources, batch_present, max_length, level_spread, seeds)
            )
    return plan
