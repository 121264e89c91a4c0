import sys
from itertools import groupby, pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import silhouette_score
from sklearn.tree import DecisionTreeClassifier

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import cross_group_scores


@pytest.fixture(scope="module")
def dyads():
    return make_dyad_interactions(random_state=0)


def measure_run_lengths(values, label=None):
    return [len(list(run)) for value, run in groupby(values) if label in (None, value)]


def test_dyads_have_expected_shapes_and_values(dyads):
    assert dyads.groups.tolist() == list(range(10))
    for frames, labels in zip(dyads.data, dyads.target, strict=True):
        assert frames.shape == (len(labels), 4)
        assert frames.dtype.kind == "i"
        assert [len(set(column)) for column in frames.T] == [2, 2, 5, 5]
        assert set(labels) == set(dyads.target_names)


def test_syntax_equals_observed_label_pairs(dyads):
    pairs = {p for y in dyads.target for p in pairwise(y.tolist()) if p[0] != p[1]}
    assert pairs == set(dyads.syntax)


def test_speech_and_fixation_durations_are_realistic(dyads):
    sentences = measure_run_lengths(np.concatenate(dyads.target), "speaking")
    assert 2 < np.mean(sentences) / dyads.frame_rate < 3.5
    assert np.std(sentences) < 0.5 * np.mean(sentences)
    fixations = measure_run_lengths(np.concatenate(dyads.data)[:, 2])
    assert 0.25 < np.mean(fixations) / dyads.frame_rate < 0.8


def test_hmm_outperforms_decision_tree(dyads):
    X, y = dyads.data, dyads.target
    frame_tables = [
        (np.concatenate(X[rows])[:, [0, 1, 3]], np.concatenate(y[rows]))
        for rows in (slice(7), slice(7, None))
    ]
    tree_accuracy = DecisionTreeClassifier().fit(*frame_tables[0]).score(*frame_tables[1])
    assert 0.75 < tree_accuracy < 0.85
    model = SensoryMotorHMM(motor_features=[2]).fit(X[:7], y[:7])
    assert model.score(X[7:], y[7:]) > tree_accuracy + 0.08


def test_cross_group_scores_separate_social_groups():
    dyads = make_dyad_interactions(6, random_state=1)
    scores = cross_group_scores(
        SensoryMotorHMM(motor_features=[2]), dyads.data, dyads.target, groups=dyads.groups
    )
    loss = np.abs(np.diag(scores) - scores)
    distances = loss + loss.T
    assert silhouette_score(distances, dyads.social_groups, metric="precomputed") > 0.4


def test_likelihood_identifies_group_of_new_interlocutor(dyads):
    models = {
        group: SensoryMotorHMM(motor_features=[2]).fit(dyads.data[rows], dyads.target[rows])
        for group in set(dyads.social_groups)
        for rows in [dyads.social_groups == group]
    }
    test_dyads = make_dyad_interactions(20, n_sentences=3, random_state=1)
    predicted = [
        max(models, key=lambda group: models[group].score_samples([frames[:750]])[0])
        for frames in test_dyads.data
    ]
    assert np.mean(test_dyads.social_groups == predicted) >= 0.9


def test_output_options_preserve_interactions():
    pytest.importorskip("pandas")
    options = {"n_interactions": 2, "n_sentences": 1, "random_state": 3}
    dyads = make_dyad_interactions(2, **options)
    X, y = make_dyad_interactions(2, as_frame=True, return_X_y=True, **options)
    assert dyads.groups.tolist() == [0, 0, 1, 1]
    assert dyads.social_groups.tolist() == ["colleagues"] * 2 + ["friends"] * 2
    for i in range(4):
        assert list(X[i].columns) == dyads.feature_names
        assert_array_equal(X[i], dyads.data[i])
        assert_array_equal(y[i], dyads.target[i])


def test_only_as_frame_requires_pandas(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert len(make_dyad_interactions(1, n_sentences=1).data) == 1
    with pytest.raises(ImportError, match="pandas"):
        make_dyad_interactions(1, n_sentences=1, as_frame=True)


@pytest.mark.parametrize("options", [{"n_interlocutors": 0}, {"n_sentences": 1.5}, {"noise": 2}])
def test_invalid_parameter_is_named_in_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_dyad_interactions(**options)
