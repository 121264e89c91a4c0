import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_seqhmm.metrics import (
    list_roc_curve,
    make_detection_rate_scorer,
    make_false_entries_scorer,
)

SCORES = np.array([[3.0, 2.0, -1.0], [1.0, 0.5, -2.0], [-3.0, 0.0, 4.0], [2.5, -4, -5]])
LABELS = ["a", "b", "c", "b"]


class IdentityClassifier:
    """A stub whose decision function returns its input."""

    classes_ = np.array(["a", "b", "c"])

    def decision_function(self, X):
        return X

    def predict(self, X):
        return (X > 0).astype(int)


@given(st.integers(0, 1000), st.integers(1, 8), st.integers(2, 5))
def test_list_roc_curve_matches_equations_17_and_18(seed, n_sequences, n_classes):
    rng = np.random.default_rng(seed)
    scores = rng.choice([-np.inf, -1, 0, 0.5, 2, np.inf], (n_sequences, n_classes))
    is_present = rng.random((n_sequences, n_classes)) < 0.4
    is_present[0, 0] = True
    false_entries, detection_rate, thresholds = list_roc_curve(is_present, scores)
    assert thresholds.tolist() == sorted({*scores.ravel(), -np.inf}, reverse=True)
    is_listed = scores > thresholds[:, None, None]
    assert_allclose(false_entries, (is_listed & ~is_present).sum(axis=(1, 2)) / n_sequences)
    assert_allclose(detection_rate, (is_listed & is_present).sum(axis=(1, 2)) / is_present.sum())


def test_list_roc_curve_accepts_equivalent_input_formats():
    expected = list_roc_curve(np.eye(3)[[0, 1, 2, 1]], SCORES)
    assert_allclose(list_roc_curve(LABELS, SCORES), expected)
    assert_allclose(list_roc_curve(LABELS, SCORES[:, ::-1], ["c", "b", "a"]), expected)
    assert_allclose(list_roc_curve([0, 1], [1.0, 2.0]), list_roc_curve([0, 1], [[-1, 1], [-2, 2]]))


def test_list_roc_curve_weights_equal_repeated_rows():
    rows = [0, 0, 1, 3, 3, 3]
    assert_allclose(
        list_roc_curve(LABELS, SCORES, sample_weight=[2, 1, 0, 3]),
        list_roc_curve(np.take(LABELS, rows), SCORES[rows], IdentityClassifier.classes_),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((list("abab"), SCORES), "Pass the estimator's classes_"),
        ((list("abcd"), SCORES, list("abc")), r"not in labels: \['d'\]"),
        ((LABELS, SCORES, list("aab")), "twice"),
        ((LABELS[:3], SCORES), "inconsistent"),
        ((LABELS, SCORES * [1, 1, np.nan]), "NaN"),
        ((np.zeros((4, 3)), SCORES), "No sequence has a true source"),
    ],
)
def test_list_roc_curve_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        list_roc_curve(*arguments)


@pytest.mark.parametrize("y", [LABELS, np.eye(3)[[0, 1, 2, 1]]])
@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (make_detection_rate_scorer(0), 0.5),
        (make_detection_rate_scorer(0.74), 0.5),
        (make_detection_rate_scorer(0.75), 0.75),
        (make_detection_rate_scorer(9), 1.0),
        (make_false_entries_scorer(), -0.75),
    ],
)
def test_unpickled_list_scorer_returns_expected_score(y, scorer, expected):
    assert pickle.loads(pickle.dumps(scorer))(IdentityClassifier(), SCORES, y) == expected


def test_detection_rate_counts_unseen_label_as_missed():
    assert make_detection_rate_scorer(9)(IdentityClassifier(), SCORES, list("abcz")) == 0.75
