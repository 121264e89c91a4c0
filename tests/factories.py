"""Factories for random models and datasets."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from sklearn_seqhmm import GaussianHMM

TRANSITION_PATTERNS = ["dense", "left-right", "scattered", "high in-degree"]
GAUSSIAN_CONFIGS = {
    "diag": {},
    "mixture": {"n_mix": 2},
    "full": {"covariance_type": "full"},
    "full mixture": {"n_mix": 2, "covariance_type": "full"},
}
GRAPH_CONFIGS = [
    {},
    {"duration": "explicit"},
    {"syntax_order": 3},
    {"syntax_order": 3, "duration": "explicit"},
]
# In radians per sample.
TONE_FREQUENCIES = {"bus": 0.4, "car": 1.2, "tram": 2.0, "van": 2.7}


def make_random_chain(rng, n_states, pattern="dense"):
    identity = np.eye(n_states)
    mask = np.ones((n_states, n_states))
    startprob = rng.dirichlet(np.full(n_states, 5.0))
    if pattern == "left-right":
        mask, startprob = identity + np.eye(n_states, k=1), identity[0]
    elif pattern == "scattered":
        mask = np.roll(identity, 1, axis=1) + (rng.random(mask.shape) < 2 / n_states)
    elif pattern == "high in-degree":
        mask = identity + np.eye(n_states, k=3)
        mask[:, rng.integers(n_states, size=2)] = 1
        mask[rng.integers(n_states)] = 1
    transmat = (mask > 0) * rng.uniform(0.2, 1, mask.shape)
    return startprob, transmat / transmat.sum(axis=1, keepdims=True)


def make_random_model(
    rng, n_states, n_features, pattern="dense", n_mix=1, covariance_type="diag", separation=1.0
):
    shape = (n_states, n_mix, n_features)
    covariances = rng.uniform(0.5, 2, shape)
    if covariance_type == "full":
        factors = rng.normal(size=(*shape, n_features)) / np.sqrt(n_features)
        diagonal = covariances[..., None] * np.eye(n_features)
        covariances = factors @ factors.swapaxes(2, 3) + diagonal
    return GaussianHMM.from_parameters(
        *make_random_chain(rng, n_states, pattern),
        separation * rng.normal(size=shape),
        covariances,
        rng.dirichlet(np.full(n_mix, 9.0), n_states),
    )


def sample_sequences(model, lengths, seed=0):
    return [model.sample(n, random_state=seed + i)[0] for i, n in enumerate(lengths)]


def make_labelled_sequences(rng, n_per_class=12, labels=("a", "b", "c"), n_features=3):
    """Return ragged sequences from one random model per label."""
    X = []
    for _ in labels:
        model = make_random_model(rng, 2, n_features, separation=2.0)
        X += sample_sequences(model, rng.integers(15, 40, n_per_class), seed=int(rng.integers(1e6)))
    return X, np.repeat(labels, n_per_class)


def make_sticky_model(means, covariances=None, self_transition=0.9):
    n_states = len(means)
    transmat = np.where(np.eye(n_states), self_transition, (1 - self_transition) / (n_states - 1))
    covariances = np.ones(np.shape(means)) if covariances is None else covariances
    return GaussianHMM.from_parameters(np.ones(n_states) / n_states, transmat, means, covariances)


def compute_matched_accuracy(predicted, y_true):
    """Return the accuracy of a path, under the best matching of states."""
    confusion = np.zeros((predicted.max() + 1, y_true.max() + 1))
    np.add.at(confusion, (predicted, y_true), 1)
    return confusion[linear_sum_assignment(-confusion)].sum() / len(y_true)


def make_tone_signals(n_per_class, seed, length=3000):
    """Return noisy sinusoids of unequal length, with one frequency per class."""
    rng = np.random.default_rng(seed)
    y = np.array(list(TONE_FREQUENCIES) * n_per_class)
    lengths = rng.integers(length, 1.3 * length, len(y))
    X = [
        np.sin(TONE_FREQUENCIES[label] * np.arange(n)) + rng.normal(0, 0.2, n)
        for label, n in zip(y, lengths, strict=True)
    ]
    return X, y


def make_activity_tables(rng):
    """Return tables of continuous and categorical columns, and their frame labels."""
    y = [np.array(["sit", "walk", "run"])[rng.integers(3, size=20).repeat(9)] for _ in range(4)]
    X = [
        pd.DataFrame(
            {
                "look": np.where(labels == "sit", "down", "ahead"),
                "speed": rng.normal(4.0 * (labels == "run")),
                "arm": rng.normal(10.0 * (labels == "walk")),
                "seated": (labels == "sit") ^ (rng.random(len(labels)) < 0.05),
            }
        )
        for labels in y
    ]
    return X, y
