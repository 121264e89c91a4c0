"""Schedule a kernel: choose the vectorisation axis, and assign ranges to threads."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.core.tile import N_LANES
from .._kernels.recursions import model as kernels
from .._kernels.recursions.boundaries import Boundaries
from .._kernels.recursions.forward import score as score_range
from .._kernels.recursions.smoothing import Smoother
from .._kernels.recursions.statistics import ModelAccumulator
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._typing import FloatArray, IntArray
from . import _costs as costs


def schedule_ranges(
    models: list[kernels.Model], sequences: Sequences, multiplier: costs.Cost, min_work: float
) -> tuple[bool, list[tuple[int, int]]]:
    """Return whether to vectorise over sequences, and ranges of at least `min_work`."""
    cost = costs.estimate_frame_cost(models, multiplier)
    over_sequences = costs.is_over_sequences(sequences, cost)
    size = N_LANES if over_sequences else 1
    work = cost[over_sequences] * sequences.n_frames
    return over_sequences, costs.split_work(sequences.sorted_lengths, work, min_work, size)


def run_ranges(
    models: list[kernels.Model],
    sequences: Sequences,
    multiplier: costs.Cost,
    threads: Threads,
    run: Callable[[bool, int, int], None],
) -> None:
    """Run a kernel whose results do not depend on where the ranges are split."""
    if len(sequences) == 1:
        run(False, 0, 1)
        return
    min_work = np.inf if threads.is_single else costs.MIN_RANGE_NS
    over_sequences, ranges = schedule_ranges(models, sequences, multiplier, min_work)
    list(threads.map(lambda bounds: run(over_sequences, *bounds), ranges))


def reduce_statistics(
    run: Callable[..., Any],
    model: Model,
    packed: kernels.Model,
    sequences: Sequences,
    threads: Threads,
    multiplier: costs.Cost,
    *args: Any,
) -> Statistics:
    """Accumulate statistics per range with `run`, and sum them in a fixed order."""
    over_sequences, ranges = False, [(0, 1)]
    if len(sequences) > 1:
        min_work = costs.estimate_min_range_work(packed)
        over_sequences, ranges = schedule_ranges([packed], sequences, multiplier, min_work)
    arguments = packed, sequences, over_sequences, threads.check_cancelled
    if len(ranges) == 1:  # fast path: a small fit makes thousands of calls
        threads.check_cancelled()
        return model.build_statistics(run(*arguments, 0, len(sequences), *args))
    parts = threads.map(lambda bounds: run(*arguments, *bounds, *args), ranges)
    return reduce(Statistics.add, map(model.build_statistics, parts))


def score(
    models: list[kernels.Model],
    sequences: Sequences,
    threads: Threads,
    boundaries: Boundaries | None = None,
) -> FloatArray:
    """Return the (n_sequences, n_models) log-likelihoods."""
    scores = np.empty((len(sequences), len(models)))

    def run(over_sequences: bool, start: int, stop: int) -> None:
        score_range(
            models,
            sequences,
            start,
            stop,
            over_sequences,
            threads.check_cancelled,
            scores,
            boundaries,
        )

    run_ranges(models, sequences, costs.SCORING, threads, run)
    return scores


def smooth(
    model: kernels.Model,
    sequences: Sequences,
    threads: Threads,
    boundaries: Boundaries | None = None,
    posteriors: FloatArray | None = None,
    columns: IntArray | None = None,
) -> None:
    """Fill `posteriors` with one column per state, or summed into `columns`."""

    def run(over_sequences: bool, start: int, stop: int) -> None:
        Smoother(
            model,
            sequences,
            over_sequences,
            threads.check_cancelled,
            posteriors,
            None,
            columns,
            boundaries,
        ).run(start, stop)

    run_ranges([model], sequences, costs.SMOOTHING, threads, run)


def accumulate_per_sequence(
    model: kernels.Model,
    sequences: Sequences,
    threads: Threads,
    callback: Callable[[list[int], list[Any]], None],
    posteriors: FloatArray | None = None,
) -> None:
    """Pass batches of sequence indices and per-sequence statistics to `callback`."""
    size = 2 * model.n_sums + model.n_arc_blocks * N_LANES
    batch = 2**16 // size + 1  # sequences whose statistics fit in the cache

    def run(bounds: tuple[int, int]) -> None:
        accumulator = ModelAccumulator(model)
        smoother = Smoother(
            model, sequences, False, threads.check_cancelled, posteriors, accumulator
        )
        for start in range(*bounds, batch):
            stop, statistics = min(start + batch, bounds[1]), []
            for index in range(start, stop):
                smoother.run(index, index + 1)
                statistics.append(accumulator.read_and_reset())
            callback(sequences.get_indices(start, stop), statistics)

    cost = costs.estimate_frame_cost([model], costs.TRAINING).over_states
    work = cost * sequences.sorted_lengths + 10 * size
    list(threads.map(run, costs.split_work(work, work.sum())))
