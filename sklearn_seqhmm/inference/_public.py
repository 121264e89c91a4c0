"""Forward, forward-backward and Viterbi on precomputed log-likelihoods."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from .._kernels.core.sequences import Sequences, wrap_without_copy
from .._kernels.recursions import transitions, varying
from .._model.model import Model
from .._parallel import Threads
from .._typing import FloatArray
from .._validation import validate_probabilities
from . import _costs as costs
from . import _passes as passes
from ._arcs import Arcs
from ._packing import PrecomputedDensity, pack
from ._schedule import accumulate_per_sequence
from ._varying import Trellis


class Filtered(NamedTuple):
    """The result of :func:`forward`."""

    log_likelihood: Any
    filtered: Any


class Smoothed(NamedTuple):
    """The result of :func:`forward_backward`."""

    log_likelihood: Any
    posteriors: Any
    transitions: Any


class BestPath(NamedTuple):
    """The result of :func:`viterbi`."""

    log_probability: Any
    states: Any


def forward(
    startprob: Any, transmat: Any, log_likelihoods: Any, *, n_jobs: int | None = None
) -> Filtered:
    """Return the log-likelihood, and the filtered state probabilities.

    This is the forward recursion (Rabiner 1989, equations 19 to 21)::

        alpha[t, j] = b[t, j] * sum_i alpha[t - 1, i] * A[i, j]

    Parameters
    ----------
    startprob : array-like of shape (n_states,)
        The start probabilities.
    transmat : array-like or sparse array of shape (n_states, n_states)
        The transition probabilities, from row to column. Time-varying transitions
        have shape (n_frames - 1, n_states, n_states), or are a list of such arrays.
    log_likelihoods : array-like of shape (n_frames, n_states), or a list of them
        log p(frame | state). Minus infinity is allowed, and 0 stands for a frame that
        was not observed. For a list, each result has an entry for each sequence.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result.

    Returns
    -------
    log_likelihood : float
        log sum_j alpha[-1, j].
    filtered : ndarray of shape (n_frames, n_states)
        The rows of alpha, scaled to sum to 1. From an impossible frame on they are 0.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm.inference import forward
    >>> logs = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])
    >>> result = forward([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], logs)
    >>> result.filtered[:, 0].round(3)
    array([0.818, 0.883, 0.191])
    """
    inputs = InferenceInput(startprob, transmat, log_likelihoods, n_jobs)
    if trellis := inputs.build_trellis():
        scores, filtered = trellis.totals, trellis.filter()
    else:
        scores, filtered = passes.filter_states(*inputs.get_pass_arguments())
    return Filtered(*inputs.format_results(scores, filtered))


def forward_backward(
    startprob: Any, transmat: Any, log_likelihoods: Any, *, n_jobs: int | None = None
) -> Smoothed:
    """Return the likelihood, the posteriors and the expected transitions.

    These are the expectation step of Baum-Welch (Rabiner 1989, equations 27 and 37)::

        gamma[t, j] = alpha[t, j] * beta[t, j] / P
        xi[t, i, j] = alpha[t, i] * A[i, j] * b[t + 1, j] * beta[t + 1, j] / P

    Parameters
    ----------
    startprob, transmat, log_likelihoods, n_jobs
        As for :func:`forward`. A sequence of probability zero raises ValueError.

    Returns
    -------
    log_likelihood : float
        log P.
    posteriors : ndarray of shape (n_frames, n_states)
        gamma: each state's probability given the whole sequence.
    transitions : array of the shape of `transmat`, sparse if that is
        xi summed over the frames; or, if the transitions vary, at each frame.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm.inference import forward_backward
    >>> logs = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])
    >>> result = forward_backward([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], logs)
    >>> result.posteriors[:, 0].round(3)
    array([0.862, 0.799, 0.191])
    """
    inputs = InferenceInput(startprob, transmat, log_likelihoods, n_jobs)
    if trellis := inputs.build_trellis(needs_counts=True):
        sums, counts = trellis.source.allocate_statistics()
        return Smoothed(*inputs.format_results(trellis.totals, trellis.smooth(sums), counts))
    model, sequences, threads = inputs.get_pass_arguments()
    posteriors = np.empty((sequences.n_frames, model.n_states))
    scores, counts = np.empty(len(sequences)), np.empty(len(sequences), object)

    def store_statistics(indices: list[int], statistics: list[Any]) -> None:
        for i, sums in zip(indices, statistics, strict=True):
            scores[i], counts[i] = sums[0], inputs.format_counts(sums[2])

    if len(sequences) == 1:  # a single sequence may be chunked
        store_statistics(
            [0], [passes.run_e_step(model, sequences, np.ones(1), threads, posteriors)]
        )
    else:
        accumulate_per_sequence(
            pack([model], sequences)[0][0], sequences, threads, store_statistics, posteriors
        )
    return Smoothed(*inputs.format_results(scores, posteriors, counts))


def viterbi(
    startprob: Any, transmat: Any, log_likelihoods: Any, *, n_jobs: int | None = None
) -> BestPath:
    """Return the most likely path of states.

    This is Viterbi's recursion (Rabiner 1989, equations 32 to 35)::

        delta[t, j] = log b[t, j] + max_i (delta[t - 1, i] + log A[i, j])

    Parameters
    ----------
    startprob, transmat, log_likelihoods, n_jobs
        As for :func:`forward`. A sequence of probability zero raises ValueError.

    Returns
    -------
    log_probability : float
        The joint log probability of the path and the frames: max_j delta[-1, j].
    states : ndarray of shape (n_frames,)
        The path. Ties go to the self-transition, then to the lowest state.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm.inference import viterbi
    >>> logs = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])
    >>> result = viterbi([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], logs)
    >>> result.states
    array([0, 0, 1])
    """
    inputs = InferenceInput(startprob, transmat, log_likelihoods, n_jobs)
    if trellis := inputs.build_trellis():
        return BestPath(*inputs.format_results(trellis.totals, trellis.decode()))
    model, sequences, _ = arguments = inputs.get_pass_arguments()
    if len(sequences) == 1 and model.n_states <= costs.MAX_RESCORED_STATES:
        states = passes.decode_states(*arguments)
        scores = varying.score_paths(sequences, model.startprob, model.transmat, states)
    else:
        states = passes.decode_states(*arguments, scores := np.empty(len(sequences)))
    return BestPath(*inputs.format_results(scores, states))


class InferenceInput:
    """The validated arguments of a public inference function."""

    def __init__(
        self, startprob: Any, transmat: Any, log_likelihoods: Any, n_jobs: int | None
    ) -> None:
        n = startprob.size if type(startprob) is np.ndarray else np.size(startprob)
        self.startprob = _validate_probabilities("startprob", startprob, (n,))
        self.is_list = _has_matrices(log_likelihoods)
        self.sequences = _validate_log_likelihoods(
            log_likelihoods if self.is_list else [log_likelihoods], n
        )
        self.is_sparse = type(transmat) is not np.ndarray and sparse.issparse(transmat)
        self.is_varying = not self.is_sparse and _has_matrices(transmat)
        if self.is_sparse:
            transmat = _validate_sparse(transmat, n)
        elif self.is_varying:
            transmat = _broadcast_transitions(transmat, len(self.sequences))
        else:
            transmat = _validate_probabilities("transmat", transmat, (n, n))
        self.transmat, self.threads = transmat, Threads(n_jobs)

    def build_trellis(self, needs_counts: bool = False) -> Trellis | None:
        """Return a `Trellis` if the transitions vary or it is faster, else None."""
        logs = self.sequences
        if not self.is_varying and (
            self.is_sparse or not costs.is_trellis_faster(logs, needs_counts)
        ):
            return None
        source: transitions.TransitionSource
        if self.is_varying:
            source = transitions.VaryingTransitions(logs, self.transmat)
        else:
            source = transitions.ConstantTransitions(logs, self.transmat)
        return Trellis(source, self.startprob, logs, self.threads)

    def get_pass_arguments(self) -> tuple[Model, Sequences, Threads]:
        """Return the arguments for a pass under constant transitions."""
        model = Model(self.startprob, self.transmat, (PrecomputedDensity(len(self.startprob)),))
        return model, self.sequences, self.threads

    def format_counts(self, counts: FloatArray) -> Any:
        """Return per-arc `counts` in the format of the input `transmat`."""
        arcs = self.transmat
        if isinstance(arcs, Arcs):
            return sparse.csr_array((counts, (arcs.sources, arcs.targets)), arcs.shape)
        return sparse.csr_array(counts) if self.is_sparse else counts

    def format_results(self, scores: FloatArray, joined: np.ndarray, *others: Any) -> Any:
        """Split the results by sequence, or unwrap them if the input was not a list."""
        if self.is_list:
            return scores, self.sequences.split(joined), *others
        return (scores[0], joined, others[0][0]) if others else (scores[0], joined)


def _validate_probabilities(name: str, values: Any, shape: tuple[int, ...]) -> FloatArray:
    exact = transitions.as_exact_probabilities(values, shape)
    return validate_probabilities(name, values, shape) if exact is None else exact


def _broadcast_transitions(transmats: Any, count: int) -> Any:
    """Return `count` arrays of transitions, broadcasting one shared array."""
    if getattr(transmats, "ndim", 0) == 3 or not (len(transmats) and np.ndim(transmats[0]) == 3):
        return [np.ascontiguousarray(transmats, float)] * count
    if len(transmats) != count:
        raise ValueError(
            f"transmat must have {count} arrays, one per sequence, got {len(transmats)}."
        )
    return transmats


def _has_matrices(values: Any) -> bool:
    if getattr(values, "ndim", 1) != 1:
        return values.ndim > 2
    return hasattr(values, "__len__") and len(values) > 0 and np.ndim(values[0]) > 1


def _validate_log_likelihoods(items: Any, n_states: int) -> Sequences:
    if getattr(items, "ndim", 0) != 3:
        items = list(items)
    if len(items) and (sequences := wrap_without_copy(items, n_states)):
        return sequences
    arrays = [np.asarray(item, float) for item in items]
    for i, logs in enumerate(arrays):
        if logs.shape[1:] != (n_states,) or not len(logs):
            raise ValueError(
                f"The log-likelihoods of sequence {i} must have shape (n_frames, "
                f"{n_states}), with at least one frame, got {logs.shape}."
            )
    return Sequences(arrays)


def _validate_sparse(transmat: Any, n_states: int) -> Arcs | np.ndarray:
    matrix = sparse.csr_array(transmat, dtype=float, copy=True)
    matrix.sum_duplicates()
    sums_to_one = abs(matrix.sum(axis=1) - 1) <= 1e-5
    if matrix.shape != (n_states,) * 2 or not sums_to_one.all() or matrix.min() < 0:
        raise ValueError(
            f"transmat must have shape {(n_states,) * 2}, and hold probabilities, none "
            f"negative, that sum to 1 in each row; got shape {matrix.shape}."
        )
    entries = matrix.tocoo()
    return Arcs.sort(entries.row, entries.col, entries.data, n_states).to_fastest_format()
