"""Estimate the label n-gram: a bigram, or a trigram that backs off to it."""

import numpy as np
lazy from scipy.special import gammaln

from ..._data.counts import count_pairs, normalize_rows
from ..._typing import BoolArray, FloatArray
from .label_graph import LabelNgram
from .segments import Segments

CONCENTRATIONS = 2.0 ** np.arange(-1, 11)  # candidate back-off priors, in segments


def fit_ngram(segments: Segments, allowed: BoolArray, order: int) -> LabelNgram:
    """Estimate the label n-gram, over the changes of label that are `allowed`."""
    n_labels = len(allowed)
    labels, weights = segments.labels, segments.weights
    changes = np.flatnonzero(~segments.is_last)
    current, following = labels[changes], labels[changes + 1]
    counts = count_pairs(current, following, weights[changes], n_labels, n_labels)
    # A label follows itself only if a transcript repeats it.
    is_possible = (allowed & ~np.eye(n_labels, dtype=bool)) | (counts > 0)
    bigram = smooth_counts(counts, normalize_rows(1.0 * is_possible), CONCENTRATIONS[1:2])
    starts = np.bincount(labels, weights * segments.is_first, n_labels)
    starts = (starts + 1 / n_labels) / (starts.sum() + 1)
    bigram_contexts = np.arange(n_labels)
    if order == 2:
        return LabelNgram(bigram_contexts, starts, bigram, np.tile(bigram_contexts, (n_labels, 1)))

    # Label pairs that have no observed successor use the label's bigram context.
    previous = np.where(segments.is_first[changes], n_labels, labels[changes - 1])
    pairs, pair_indices = np.unique(previous * n_labels + current, return_inverse=True)
    trigram = smooth_counts(
        count_pairs(pair_indices, following, weights[changes], len(pairs), n_labels),
        bigram[pairs % n_labels],
        CONCENTRATIONS,
    )
    context_indices = np.tile(bigram_contexts, (n_labels + 1, 1))  # rows: previous label, or start
    context_indices.flat[pairs] = n_labels + np.arange(len(pairs))
    context_labels = np.concatenate([bigram_contexts, pairs % n_labels])
    start = np.bincount(context_indices[n_labels], starts, len(context_labels))
    ngram = LabelNgram(
        context_labels, start, np.vstack([bigram, trigram]), context_indices[context_labels]
    )
    return drop_unreachable_contexts(ngram)


def count_label_transitions(segments: Segments, allowed: BoolArray, order: int) -> int:
    """Return a lower bound on the number of label transitions in the n-gram."""
    n_successors, contexts = allowed.sum(axis=1) - 1, np.arange(len(allowed))
    if order == 3:
        interior = np.flatnonzero(~segments.is_last & ~segments.is_first)
        pairs = segments.labels[interior - 1] * len(allowed) + segments.labels[interior]
        contexts = np.unique(pairs) % len(allowed)
    return int(n_successors[contexts].sum())


def smooth_counts(
    counts: FloatArray, prior_probabilities: FloatArray, concentrations: FloatArray
) -> FloatArray:
    """Smooth `counts` with the Dirichlet prior of maximum marginal likelihood."""
    is_observed = counts > 0
    totals = counts.sum(axis=1)

    def compute_log_evidence(concentration: float) -> float:
        prior = concentration * prior_probabilities[is_observed]
        cell_terms = gammaln(counts[is_observed] + prior) - gammaln(prior)
        return cell_terms.sum() - (gammaln(totals + concentration) - gammaln(concentration)).sum()

    # Ties go to the strongest prior, as when each context occurs only once.
    best_concentration = max(
        concentrations[::-1],
        key=lambda concentration: round(compute_log_evidence(concentration), 6),
    )
    return normalize_rows(counts + best_concentration * prior_probabilities)


def drop_unreachable_contexts(ngram: LabelNgram) -> LabelNgram:
    """Remove the unreachable contexts, and sort the others by label."""
    is_reachable = ngram.start > 0
    is_reachable[ngram.successors[ngram.next_probabilities > 0]] = True
    contexts = np.flatnonzero(is_reachable)
    contexts = contexts[np.argsort(ngram.labels[contexts], kind="stable")]
    new_indices = np.zeros(len(is_reachable), np.intp)
    new_indices[contexts] = np.arange(len(contexts))
    ngram = LabelNgram._make(values[contexts] for values in ngram)
    return ngram._replace(successors=new_indices[ngram.successors])
