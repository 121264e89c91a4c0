"""Composite models, trained on mixtures of recordings (vehicle paper, section 6)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._parallel import Threads
from .._training.em.loop import TrainingResult
from .._training.jobs import Job
from .._typing import FloatArray, IntArray
from .recordings import FrontEnd, Source, mix_recordings

# A composite trains on this many mixtures, or more if a class has more recordings.
# Long recordings need fewer to reach TARGET_SAMPLES, down to the number that still
# covers the range of levels.
DEFAULT_MIXTURES = 48
MIN_MIXTURES = 8
TARGET_SAMPLES = 2**21
# Bounds on the cost of validation, for each number of sources.
MAX_VALIDATION_MIXTURES, MAX_VALIDATION_SAMPLES = 200, 2**24


@dataclass(frozen=True)
class CompositeTask:
    """Trains one source set's model. It generates its data, and can be pickled."""

    sources: list[Source]
    front_end: FrontEnd
    job: Job  # without data
    n_init: int | None
    level_spread: float
    seed: list[int]

    def generate_mixtures(self) -> Iterator[FloatArray]:
        """Yield the signals on which a model of several sources trains."""
        rng = np.random.default_rng(self.seed)
        max_recordings = max(len(source.signals) for source in self.sources)
        target_count = TARGET_SAMPLES // min(source.mean_length for source in self.sources)
        count = max(int(np.clip(target_count, MIN_MIXTURES, DEFAULT_MIXTURES)), max_recordings)
        draws = [source.draw(count, rng) for source in self.sources]
        for index, recordings in enumerate(zip(*draws, strict=True)):
            if index >= max_recordings:  # reused recordings get a new alignment
                recordings = tuple(np.roll(r, rng.integers(len(r))) for r in recordings)
            yield mix_recordings(recordings, self.level_spread, rng)

    def __call__(self, threads: Threads) -> TrainingResult:
        """Train the model."""
        if len(self.sources) == 1:
            signals, weights = self.sources[0]
            arrays = self.front_end.compute_sequences(signals)
        else:
            arrays = self.front_end.compute_sequences(self.generate_mixtures())
            weights = np.ones(len(arrays))
        job = replace(self.job, arrays=arrays, weights=weights / weights.mean())
        results = [replace(job, restart=i)(threads) for i in job.list_restarts(self.n_init)]
        return job.select_best(results)._replace(statistics=None)


def draw_validation_mixtures(
    sources: list[Source], max_sources: int, level_spread: float, rng: np.random.Generator
) -> tuple[Iterator[FloatArray], IntArray]:
    """Mix 1 to `max_sources` random sources equally often; also return the counts."""
    target_count = MAX_VALIDATION_SAMPLES // np.mean([source.mean_length for source in sources])
    counts = np.arange(1, max_sources + 1).repeat(
        int(np.clip(target_count, MIN_MIXTURES, MAX_VALIDATION_MIXTURES))
    )

    def draw_mixture(count: int) -> FloatArray:
        selected = rng.choice(len(sources), count, replace=False)
        return mix_recordings([sources[i].draw(1, rng)[0] for i in selected], level_spread, rng)

    return map(draw_mixture, counts.tolist()), counts
