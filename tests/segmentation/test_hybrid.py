import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sklearn_seqhmm import HybridHMM


@pytest.fixture
def dataset(rng):
    y = [np.array(["a", "b", "c"])[rng.integers(3, size=30).repeat(12)] for _ in range(6)]
    return [rng.normal(np.c_[labels == "b", labels == "c"] * 1.5) for labels in y], y


def test_predictions_match_enumeration(dataset):
    model = HybridHMM(LogisticRegression(), context=(-1, 0, 2), scale=0.7, prior_weight=0.3)
    frames = dataset[0][0][:5]
    model.fit(*dataset)
    rows = np.hstack([frames[[0, 0, 1, 2, 3]], frames, frames[[2, 3, 4, 4, 4]]])
    emission_scores = 0.7 * (
        model.estimator_.predict_log_proba(rows) - 0.3 * np.log(model.class_prior_)
    )
    paths, joint = reference.enumerate_paths(model.startprob_, model.transmat_, emission_scores)
    X = [dataset[0][1], frames, dataset[0][2]]
    assert_array_equal(model.predict(X)[1], model.classes_[paths[joint.argmax()]])
    expected = (np.eye(3)[paths].T @ np.exp(joint - logsumexp(joint))).T
    assert_allclose(model.predict_proba(X)[1], expected, atol=1e-6)


def test_decoding_improves_frame_classifier(dataset):
    X, y = dataset
    model = HybridHMM().fit(X[:4], y[:4])
    frame_accuracy = model.estimator_.score(np.concatenate(X[4:]), np.concatenate(y[4:]))
    assert model.score(X[4:], y[4:]) > frame_accuracy + 0.2


def test_text_columns_are_matched_by_name(dataset):
    _, y = dataset
    X = [pd.DataFrame({"sign": np.char.upper(labels), "noise": 0.5}) for labels in y]
    model = HybridHMM(LogisticRegression()).fit(X, y)
    assert model.score([x[["noise", "sign"]] for x in X], y) == 1
    with pytest.warns(UserWarning, match="unseen"):
        model.predict([X[0].assign(sign="?")])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": LinearSVC()}, "predict_proba"),
        ({"context": []}, "context"),
        ({"context": [0.5]}, "offset"),
        ({"scale": 0}, "scale"),
    ],
)
def test_invalid_parameters_raise(dataset, params, message):
    with pytest.raises(ValueError, match=message):
        HybridHMM(**params).fit(*dataset)
