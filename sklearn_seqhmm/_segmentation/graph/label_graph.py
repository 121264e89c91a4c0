"""Compile per-label HMMs into one decoding graph (behaviour paper, section 3.1).

Labels are integer codes here. Durations and trigrams only add states, so the standard
recursions handle them, offline and in streams.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._data.counts import normalize_rows
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...inference._arcs import Arcs

MAX_ARCS = 10**7  # bounds the memory of a graph, and the decoding time per frame
SUM_TOLERANCE = 1e-5  # on each state's total probability; allows float32 rounding


class LabelHMM(NamedTuple):
    """The HMM of one label. Each row of `transitions` plus its exit sums to 1."""

    entry: FloatArray  # (n,) initial distribution of a segment
    start: FloatArray  # (n,) that of a sequence, which may start in mid-segment
    transitions: Arcs
    exits: FloatArray  # (n,)
    emissions: IntArray  # (n,)


class LabelNgram(NamedTuple):
    """An n-gram of labels. A context is a label and, in a trigram, its predecessor."""

    labels: IntArray  # (n_contexts,)
    start: FloatArray  # (n_contexts,)
    next_probabilities: FloatArray  # (n_contexts, n_labels); a terminal row is zero
    successors: IntArray  # (n_contexts, n_labels) the context after each label


class DecodingGraph(NamedTuple):
    """The compiled states and transitions, without emission densities."""

    startprob: FloatArray
    arcs: Arcs
    labels: IntArray  # (n_states,)
    emissions: IntArray  # (n_states,)


def make_label_hmm(
    entry: FloatArray,
    conditional_transitions: FloatArray,
    exits: FloatArray,
    occupancy: FloatArray,
    emissions: IntArray,
) -> LabelHMM:
    """Build a label's HMM from transitions that are conditional on not exiting."""
    continuation = 1 - exits[:, None]
    transitions = Arcs.from_matrix(conditional_transitions * continuation)
    return LabelHMM(entry, (entry + occupancy / occupancy.sum()) / 2, transitions, exits, emissions)


def mark_exitable_labels(allowed: BoolArray) -> BoolArray:
    """Return a mask of the labels that `allowed` lets a different label follow."""
    return allowed.sum(axis=1) > 1


def make_one_state_hmms(exits: FloatArray) -> list[LabelHMM]:
    """Build a one-state HMM for each label, given its exit probability."""
    one = np.ones(1)
    return [
        make_label_hmm(one, one[None], exits[k, None], one, np.array([k]))
        for k in range(len(exits))
    ]


def check_arc_count(n_arcs: int) -> None:
    """Raise ValueError if `n_arcs` exceeds `MAX_ARCS`."""
    if n_arcs > MAX_ARCS:
        raise ValueError(
            f"The decoding graph would have at least {n_arcs:,} transitions, past "
            f"the limit of {MAX_ARCS:,}. Use fewer labels or states, or pass syntax."
        )


def compile_graph(label_hmms: list[LabelHMM], ngram: LabelNgram) -> DecodingGraph:
    """Give each context a copy of its label's HMM, and a non-emitting exit state."""
    copies = [label_hmms[label] for label in ngram.labels]
    sizes = [len(hmm.entry) for hmm in copies]
    offsets = np.cumsum([0, *sizes])
    n_entries = np.array([np.count_nonzero(hmm.entry) for hmm in label_hmms])
    n_arcs = int(((ngram.next_probabilities > 0) @ n_entries).sum())
    n_arcs += sum(len(hmm.transitions.sources) + len(hmm.exits) for hmm in copies)
    check_arc_count(n_arcs)
    exit_nodes, arc_blocks = offsets[-1] + np.arange(len(copies)), []
    for hmm, offset, exit_node in zip(copies, offsets, exit_nodes, strict=False):
        transitions, states = hmm.transitions, np.arange(len(hmm.exits))
        arc_blocks.append(
            (offset + transitions.sources, offset + transitions.targets, transitions.probabilities)
        )
        arc_blocks.append((offset + states, np.full_like(states, exit_node), hmm.exits))
    for label, hmm in enumerate(label_hmms):
        contexts = ngram.next_probabilities[:, label].nonzero()[0]
        states = hmm.entry.nonzero()[0]
        entries = offsets[ngram.successors[contexts, label], None] + states
        probabilities = ngram.next_probabilities[contexts, label, None] * hmm.entry[states]
        arc_blocks.append(
            (exit_nodes[contexts].repeat(len(states)), entries.ravel(), probabilities.ravel())
        )
    sources, targets, probabilities = map(np.concatenate, zip(*arc_blocks, strict=True))
    starts = [p * hmm.start for p, hmm in zip(ngram.start, copies, strict=True)]
    return DecodingGraph(
        np.concatenate(starts),
        Arcs.sort(sources, targets, probabilities, int(offsets[-1])),
        ngram.labels.repeat(sizes),
        np.concatenate([hmm.emissions for hmm in copies]),
    )


def get_node_labels(graph: DecodingGraph) -> IntArray:
    """Return the label of each emitting state, then of each non-emitting state."""
    sources, targets, _, n_states = graph.arcs
    labels = np.zeros(graph.arcs.n_nodes, np.intp)
    labels[:n_states], is_exit = graph.labels, targets >= n_states
    labels[targets[is_exit]] = labels[sources[is_exit]]
    return labels


def extract_label_hmms(graph: DecodingGraph) -> list[LabelHMM]:
    """Invert `compile_graph`: return each label's HMM, from its first copy."""
    sources, targets, probabilities, n_states = graph.arcs
    is_exit, is_entry = targets >= n_states, sources >= n_states
    exit_nodes, exits = np.zeros(n_states, np.intp), np.zeros(n_states)
    exit_nodes[sources[is_exit]] = targets[is_exit]
    exits[sources[is_exit]] = probabilities[is_exit]
    entry_mass = np.bincount(targets[is_entry], probabilities[is_entry], n_states)
    internal_arcs: list[Array] = [
        column[~is_exit & ~is_entry] for column in (sources, targets, probabilities)
    ]
    bounds = graph.labels.searchsorted(np.arange(graph.labels[-1] + 2))
    label_hmms = []
    for offset, stop in pairwise(bounds.tolist()):
        size = int((exit_nodes[offset:stop] == exit_nodes[offset]).sum())
        entry, start = (
            normalize_rows(values[offset:stop].reshape(-1, size).sum(axis=0))
            for values in (entry_mass, graph.startprob)
        )
        states = slice(offset, offset + size)
        arc_range = slice(*internal_arcs[1].searchsorted([offset, offset + size]))
        arcs = Arcs(
            internal_arcs[0][arc_range] - offset,
            internal_arcs[1][arc_range] - offset,
            internal_arcs[2][arc_range],
            size,
        )
        label_hmms.append(LabelHMM(entry, start, arcs, exits[states], graph.emissions[states]))
    return label_hmms


def compile_transcript_graph(label_hmms: list[LabelHMM]) -> DecodingGraph:
    """Compile the linear graph of a transcript, with positions in it as labels.

    The n-gram is omitted, since its probability is the same for every path.
    """
    sizes = [len(hmm.entry) for hmm in label_hmms]
    offsets, arc_blocks = np.cumsum([0, *sizes]).tolist(), []
    for hmm, offset in zip(label_hmms, offsets, strict=False):
        sources, targets, probabilities, _ = hmm.transitions
        arc_blocks.append((offset + sources, offset + targets, probabilities))
    for (hmm, successor), offset in zip(pairwise(label_hmms), offsets, strict=False):
        entries = successor.entry.nonzero()[0]
        crossing = hmm.exits[:, None] * successor.entry[entries]
        sources, columns = crossing.nonzero()
        targets = offset + len(hmm.exits) + entries[columns]
        arc_blocks.append((offset + sources, targets, crossing[sources, columns]))
    sources, targets, probabilities = map(np.concatenate, zip(*arc_blocks, strict=True))
    startprob = np.zeros(offsets[-1])
    startprob[: sizes[0]] = label_hmms[0].start
    return DecodingGraph(
        startprob,
        Arcs.sort(sources, targets, probabilities, offsets[-1]),
        np.arange(len(label_hmms)).repeat(sizes),
        np.concatenate([hmm.emissions for hmm in label_hmms]),
    )


def check_arcs(arcs: Arcs) -> None:
    """Raise ValueError unless each state's arc probabilities are a distribution."""
    sources, _, probabilities, n_states = arcs
    is_valid = probabilities.shape == sources.shape and probabilities.min() >= 0
    if not (
        is_valid and abs(np.bincount(sources, probabilities)[:n_states] - 1).max() < SUM_TOLERANCE
    ):
        raise ValueError("edge_probabilities_ must sum to 1 over each state's arcs.")
