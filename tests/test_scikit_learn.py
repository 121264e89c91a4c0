"""Compatibility with scikit-learn's meta-estimators and joblib."""

import joblib
import numpy as np
import pytest
import sklearn
from factories import make_labelled_sequences
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_seqhmm import (
    CepstrumTransformer,
    ForneyListClassifier,
    GaussianHMM,
    GaussianHMMClassifier,
    HybridHMM,
    SensoryMotorHMM,
    start_stream,
)
from sklearn_seqhmm.datasets import make_dyad_interactions, make_vehicle_signals


@pytest.fixture(scope="module")
def signals():
    X, y = make_vehicle_signals(24, n_classes=3, random_state=0)
    return [signal[: len(signal) - 97 * i] for i, signal in enumerate(X)], y


def test_parallel_search_loads_memory_mapped(signals, tmp_path):
    X, y = signals
    pipeline = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier())
    grid = {"gaussianhmmclassifier__n_states": [2, 4]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.7
    joblib.dump(search, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert_array_equal(loaded.decision_function(X), search.decision_function(X))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: StackingClassifier([("hmm", model)], LogisticRegression(), cv=2),
        lambda model: VotingClassifier([("hmm", model)], voting="soft"),
    ],
)
@pytest.mark.parametrize("labels", ["ab", "abc"])
def test_meta_estimators_on_ragged_sequences(rng, wrap, labels):
    X, y = make_labelled_sequences(rng, labels=list(labels))
    model = wrap(GaussianHMMClassifier(2))
    probabilities = cross_val_predict(model, X, y, cv=3, method="predict_proba")
    assert np.mean(np.unique(y)[probabilities.argmax(axis=1)] == y) > 0.9


def test_cross_val_predict_returns_state_paths(rng):
    X, _ = make_labelled_sequences(rng)
    paths = cross_val_predict(GaussianHMM(2), X, cv=3)
    assert list(map(len, paths)) == list(map(len, X))


@pytest.mark.parametrize(
    "model", [SensoryMotorHMM(motor_features=[2]), HybridHMM(LogisticRegression(max_iter=999))]
)
@pytest.mark.parametrize("stop", [None, 600])
def test_cross_validation_accepts_frame_labels(model, stop):
    dyads = make_dyad_interactions(4, n_sentences=2, random_state=0)
    X, y = ([part[:stop] for part in parts] for parts in (dyads.data, dyads.target))
    options = {"groups": dyads.groups, "cv": GroupKFold(4)}
    predicted = cross_val_predict(model, X, y, **options)
    scores = [np.mean(a == b) for a, b in zip(predicted, y, strict=True)]
    assert_allclose(sorted(cross_val_score(model, X, y, **options)), sorted(scores))
    search = GridSearchCV(model, {"syntax_order": [2, 3]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.6


def test_sample_weight_is_routed(signals):
    X, y = signals
    weights = 1.0 * (y != y[0])
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianHMMClassifier(2).set_fit_request(sample_weight=True)
        scoring = get_scorer("accuracy").set_score_request(sample_weight=True)
        search = GridSearchCV(
            make_pipeline(CepstrumTransformer(), model), {}, cv=2, scoring=scoring
        )
        assert y[0] not in search.fit(X, y, sample_weight=weights).classes_


@pytest.mark.parametrize("final_step", [GaussianHMMClassifier(2), GaussianHMM(3), "passthrough"])
def test_pipeline_stream_matches_batch(signals, final_step):
    X, y = signals
    pipeline = make_pipeline(make_pipeline(CepstrumTransformer(deltas=2)), final_step).fit(X, y)
    stream = start_stream(pipeline)
    outputs = [*map(stream.update, np.array_split(X[0], 300)), stream.flush()]
    if isinstance(final_step, GaussianHMMClassifier):
        assert_allclose(outputs[-1], pipeline.predict_proba(X[:1])[0], rtol=1e-8)
    elif isinstance(final_step, GaussianHMM):
        assert_array_equal(np.concatenate([o.states for o in outputs]), pipeline.predict(X[:1])[0])
    else:
        assert_array_equal(np.concatenate(outputs), pipeline[0].transform(X[:1])[0])


@pytest.mark.parametrize("step", [StandardScaler(), ForneyListClassifier()])
def test_non_streaming_step_raises(step):
    with pytest.raises(ValueError, match=f"{type(step).__name__} cannot stream"):
        start_stream(make_pipeline(CepstrumTransformer(), step))
