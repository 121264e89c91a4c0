"""The cost model: every tuned constant, and the decisions that depend on them.

Times are in nanoseconds, fitted on one machine; mainly their ratios matter. No decision
that could change rounding depends on the number of threads.
"""

from typing import NamedTuple

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.core.tile import N_LANES
from .._kernels.recursions.model import Model
from .._typing import IntArray

OPERATION_NS = 0.35  # a multiply-add, in one lane
SEQUENCE_OVERHEAD_FRAMES = 8  # overhead per sequence, when vectorised over states
MAX_DENSE_STATES = 64  # up to this size, a matrix is faster than arcs

MIN_THREADED_NS = 3.5e5  # less work does not amortize starting a thread
MIN_RANGE_NS = 5e4  # a shorter range does not amortize its kernel call
MAX_RANGE_NS = 1e8  # a longer range would delay Ctrl-C
TARGET_RANGE_COUNT = 32  # enough to balance the load across threads

MIN_CHUNKED_NS = 2.5e5  # less work does not amortize the boundary messages
# Target chunk lengths. Longer chunks have fewer boundaries, but the rows that smoothing
# stores should fit in the cache.
MIN_CHUNK_FRAMES, MAX_SMOOTHED_FRAMES, MAX_CHUNK_FRAMES = 1024, 2048, 8192
MAX_SMOOTHED_CELLS = 2**14  # frames times states; a smoothed chunk may grow to this size
MIN_SPEEDUP = 1.45  # of vectorising over chunks, to amortize many boundaries

# A `Trellis` is unrolled for this many states, and is then slower than the SIMD passes
# only on enough frames to fill the lanes.
MAX_UNROLLED_STATES, MAX_UNROLLED_FRAMES = 5, 10_000
CELLS_PER_CALL = 1600  # frames times states that amortize one call of a SIMD pass
MAX_RESCORED_STATES = 16  # up to this size, decode in chunks and rescore the path


class Cost(NamedTuple):
    """A time per frame, or a multiplier of it, for each vectorisation axis."""

    over_states: float
    over_sequences: float


SCORING, DECODING, SMOOTHING = Cost(1, 1), Cost(1.1, 1.2), Cost(1.7, 1.6)
TRAINING, PATH_TRAINING = Cost(2.7, 2.6), Cost(2, 2.1)


def estimate_frame_cost(models: list[Model], multiplier: Cost = SCORING) -> Cost:
    """Estimate the time per frame of a pass over all the `models`."""
    over_states = over_sequences = 0.0
    for model in models:
        n_states, n_arc_blocks = model.n_states, model.n_arc_blocks
        exponentials = (1 if model.is_normalised else 3.5) * model.n_emissions
        common = 1.5 + 0.15 * model.n_features + 0.17 * n_arc_blocks
        common += (OPERATION_NS * model.emission_work + exponentials) / N_LANES
        over_states += common + 5 + 0.15 * n_states
        if n_arc_blocks * N_LANES > 5000:  # the transitions no longer fit in the L1 cache
            over_states += 0.05 * n_arc_blocks * N_LANES
        if n_states > 96:  # the rows of a batch no longer fit in the L1 cache
            common += 0.3 * n_states
        over_sequences += np.inf if model.has_high_in_degree or N_LANES == 1 else common
    return Cost(multiplier[0] * over_states, multiplier[1] * over_sequences)


def estimate_min_range_work(model: Model) -> float:
    """Return the minimum time of a range that amortizes a separate accumulator."""
    return 20 * (12_000 + 10 * (model.n_sums + model.n_arc_blocks))


def estimate_trellis_work(logs: Sequences) -> float:
    """Estimate the time of a `Trellis` pass over some log-likelihoods."""
    return logs.n_frames * (8 + logs.n_features**2 * OPERATION_NS)


def is_trellis_faster(logs: Sequences, needs_counts: bool) -> bool:
    """Return whether a `Trellis` is faster than the SIMD passes for a dense matrix.

    The SIMD passes have more overhead, and with `needs_counts` take one call per
    sequence.
    """
    n_calls = len(logs) if needs_counts else 1
    if logs.n_features <= MAX_UNROLLED_STATES:
        return logs.n_frames <= MAX_UNROLLED_FRAMES * n_calls
    return logs.n_frames * logs.n_features <= CELLS_PER_CALL * n_calls


def is_worth_threading(work: float) -> bool:
    """Return whether `work`, in nanoseconds, amortizes starting threads."""
    return work >= MIN_THREADED_NS


def is_over_sequences(sequences: Sequences, cost: Cost) -> bool:
    """Return whether vectorising over sequences is faster than over states."""
    work = cost.over_states * (sequences.n_frames + SEQUENCE_OVERHEAD_FRAMES * len(sequences))
    # Batches divide unevenly among threads, which costs about half a batch.
    imbalance = 1 + 0.5 * is_worth_threading(work) / -(-len(sequences) // N_LANES)
    utilization = sequences.compute_lane_utilization(N_LANES)
    return cost.over_sequences * sequences.n_frames * imbalance < work * utilization


def split_work(
    lengths: IntArray, work: float, min_work: float = MIN_RANGE_NS, size: int = 1
) -> list[tuple[int, int]]:
    """Split items of the given lengths into ``(start, stop)`` ranges of equal work.

    `work` is the total time, and `min_work` the minimum time of a range. Items are
    grouped by `size`, and each group counts as long as its first item.
    """
    count: float = 1
    while count < TARGET_RANGE_COUNT and 2 * count * min_work <= work:
        count *= 2
    count = max(count, work / MAX_RANGE_NS)
    if count == 1 or not is_worth_threading(work):
        return [(0, len(lengths))]
    ends = lengths[::size].cumsum()
    ranges = (ends - lengths[::size] / 2) * (count / ends[-1]) // 1
    starts = (size * ((ranges[1:] != ranges[:-1]).nonzero()[0] + 1)).tolist()
    return list(zip([0, *starts], [*starts, len(lengths)], strict=True))


def is_worth_chunking(
    model: Model, sequences: Sequences, multiplier: Cost, for_threads: bool = True
) -> bool:
    """Return whether the sequences are few and long enough for chunking to be faster.

    Without `for_threads`, only the speed-up from vectorising over chunks counts.
    """
    if sequences.max_length < 2 * MIN_CHUNK_FRAMES:
        return False
    cost = estimate_frame_cost([model], multiplier)
    is_imbalanced = for_threads and 4 * sequences.max_length > sequences.n_frames
    return (
        sequences.n_frames * cost.over_states >= MIN_CHUNKED_NS
        and (is_imbalanced or cost.over_states > MIN_SPEEDUP * cost.over_sequences)
        and not is_over_sequences(sequences, cost)
    )


def choose_chunks(model: Model, n_frames: int, is_smoothing: bool) -> tuple[float, bool]:
    """Return the target chunk length, and whether to use threads."""
    cost = estimate_frame_cost([model])
    is_vectorizable = cost.over_states > MIN_SPEEDUP * cost.over_sequences
    step = 2 * (N_LANES if is_vectorizable else 1)  # full batches, for two threads
    max_length = MAX_CHUNK_FRAMES
    if is_smoothing:
        max_length = min(max(MAX_SMOOTHED_CELLS // model.n_states, MAX_SMOOTHED_FRAMES), max_length)
    count = step * -(-n_frames // (step * max_length))
    # Chunks form few batches, so threading needs twice the usual work.
    uses_threads = is_worth_threading(n_frames * min(cost) / 2)
    return max(n_frames / count, MIN_CHUNK_FRAMES), uses_threads
