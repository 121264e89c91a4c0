"""Split long sequences into chunks, to parallelize over SIMD lanes and threads.

The recursions are sequential, but a mixing Markov chain forgets its initial
distribution quickly. A short window on each side of a split point therefore estimates
the forward and backward messages there. The pass over the chunks recomputes those
messages, and its result is accepted only if they match the estimates.
"""

from dataclasses import dataclass

import numpy as np

from .._kernels.core.sequences import Sequences
from .._kernels.core.tile import TILE_SIZE
from .._kernels.recursions import model as kernels
from .._kernels.recursions.boundaries import Boundaries, find_split_points
from .._kernels.recursions.viterbi import Checkpoints, Viterbi
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._typing import FloatArray, IntArray
from . import _costs as costs
from . import _schedule as schedule

WINDOW_FRAMES = 32, 96, 256, 640  # tried in order; all shorter than any chunk
# Relative tolerances per state: between consecutive windows, and of the final check.
WINDOW_RTOL, BOUNDARY_RTOL = 1e-8, 1e-12


def choose_splits(
    packed: kernels.Model, sequences: Sequences, threads: Threads, is_smoothing: bool
) -> tuple[np.ndarray, np.ndarray, Threads]:
    """Return each chunk's sequence index and first frame, and the threads to use."""
    length, uses_threads = costs.choose_chunks(packed, sequences.n_frames, is_smoothing)
    # Split points are aligned to the Viterbi checkpoints.
    sequence_indices, begins = find_split_points(sequences, length, TILE_SIZE)
    return sequence_indices, begins, threads if uses_threads else threads.make_serial()


def split_at(sequences: Sequences, sequence_indices: IntArray, begins: IntArray) -> Sequences:
    """Return the chunks from each of `begins` to the next, or to the sequence's end."""
    ends = sequences.lengths[sequence_indices]
    np.copyto(ends[:-1], begins[1:], where=begins[1:] > 0)
    return sequences.select_chunks(sequence_indices, begins, ends)


def estimate_messages(
    model: Model,
    packed: kernels.Model,
    sequences: Sequences,
    sequence_indices: IntArray,
    points: IntArray,
    is_backward: bool,
    threads: Threads,
) -> FloatArray:
    """Estimate the prior after each point, or if `is_backward` the beta before.

    The window grows until two consecutive estimates match within `WINDOW_RTOL`, so that
    the error of the second is far smaller. Each window has a different initial
    distribution, or uninformative frames would make them match. A row that does not
    converge is NaN.
    """
    rows, previous = np.full((2, len(points), model.n_states), np.nan)
    ranks, pending = np.arange(model.n_states), np.arange(len(points))
    for width in WINDOW_FRAMES:
        ends = points[pending] + width if is_backward else points[pending]
        windows = sequences.select_chunks(sequence_indices[pending], ends - width, ends)
        initial = (0.5 ** (WINDOW_FRAMES[0] / width / model.n_states)) ** ranks
        boundaries = Boundaries(len(pending), initial, initial)
        if is_backward:
            schedule.smooth(packed, windows, threads, boundaries)
        else:
            schedule.score([packed], windows, threads, boundaries)
        pending = boundaries.update_messages(
            model.transmat, is_backward, WINDOW_RTOL, pending, previous, rows
        )
        if not len(pending):
            break
    return rows


@dataclass
class Chunks:
    """Sequences in chunks, with the messages at their boundaries."""

    model: Model
    sequences: Sequences
    sequence_indices: IntArray  # (n_chunks,)
    continuations: IntArray  # the indices of the chunks that continue a sequence
    boundaries: Boundaries
    threads: Threads
    is_smoothing: bool

    @classmethod
    def split(
        cls,
        model: Model,
        packed: kernels.Model,
        sequences: Sequences,
        threads: Threads,
        is_smoothing: bool,
    ) -> Chunks | None:
        """Split where the messages converge; return None if that is not faster."""
        multiplier = costs.SMOOTHING if is_smoothing else costs.SCORING
        if not (costs.is_worth_chunking(packed, sequences, multiplier) and model.is_mixing):
            return None
        if model.penalty:  # the boundary messages would omit the penalty
            return None
        sequence_indices, begins, threads = choose_splits(packed, sequences, threads, is_smoothing)
        priors, betas = np.ones((2, len(sequence_indices), model.n_states))
        priors *= model.startprob
        continuations = begins.nonzero()[0]
        for is_backward in [False, True][: 1 + is_smoothing]:
            if not len(continuations):
                break
            points = sequence_indices[continuations], begins[continuations]
            rows = estimate_messages(model, packed, sequences, *points, is_backward, threads)
            if is_backward:
                betas[continuations - 1] = rows
            else:
                priors[continuations] = rows
            if len(
                unconverged := continuations[np.isnan(rows[:, 0])]
            ):  # merge each with its predecessor
                sequence_indices, begins, priors = (
                    np.delete(values, unconverged, 0)
                    for values in (sequence_indices, begins, priors)
                )
                betas, continuations = (np.delete(betas, unconverged - 1, 0), begins.nonzero()[0])
        if not len(continuations):
            return None
        boundaries = Boundaries(len(sequence_indices), priors, betas)
        chunks = split_at(sequences, sequence_indices, begins)
        return cls(
            model, chunks, sequence_indices, continuations, boundaries, threads, is_smoothing
        )

    def is_consistent(self) -> bool:
        """After a pass, return whether the messages match their estimates."""
        transmat = self.model.transmat
        return self.boundaries.is_consistent(
            transmat, self.continuations, self.is_smoothing, BOUNDARY_RTOL
        )

    def stitch(self, statistics: Statistics, weights: FloatArray) -> Statistics:
        """Count the first frame of each continuation as a transition, not a start."""
        starts, counts = self.boundaries.count_transitions(
            self.continuations, weights[self.sequence_indices]
        )
        transitions = statistics.transitions + counts * self.model.transmat
        return statistics._replace(starts=starts, transitions=transitions)


def decode_in_chunks(
    model: Model, packed: kernels.Model, sequence: Sequences, states: IntArray, threads: Threads
) -> None:
    """Fill `states` with exactly the path of an unchunked pass over one `sequence`."""
    sequence_indices, begins, threads = choose_splits(packed, sequence, threads, False)
    chunks = split_at(sequence, sequence_indices, begins)
    priors = np.ones((len(chunks), model.n_states))  # continuations start in any state
    priors[0] = model.startprob
    boundaries = Boundaries(len(chunks), priors, np.ones(model.n_states))
    checkpoints = Checkpoints(packed, len(states))

    def run(over_sequences: bool, start: int, stop: int) -> None:
        viterbi = Viterbi(packed, chunks, over_sequences, threads.check_cancelled, states)
        viterbi.run_chunks(start, stop, boundaries, checkpoints)

    schedule.run_ranges([packed], chunks, costs.DECODING, threads, run)
    decoder = Viterbi(packed, sequence, False, threads.check_cancelled, states, None, checkpoints)
    decoder.stitch(begins[1:].tolist())
