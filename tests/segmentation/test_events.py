"""`EventDetector`, its stream, and the event F1."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import (
    CepstrumTransformer,
    EventDetector,
    FisherHMMClassifier,
    GaussianHMMClassifier,
    LagTransformer,
    find_segments,
    start_stream,
)
from sklearn_seqhmm._segmentation.events import windows as event_windows
from sklearn_seqhmm._segmentation.events.window_statistics import (
    RIDGE_PENALTY,
    fit_statistics_regression,
)
from sklearn_seqhmm.datasets import make_vehicle_signals
from sklearn_seqhmm.metrics import event_f1_score, make_event_scorer

MEANS = {"bus": [3, 0], "quiet": [0, 0], "tram": [0, 3], "other": [1.5, 1.5]}
CLASSES = ["bus", "quiet", "tram"]


def make_recording(runs, seed=1, noise=1.0):
    labels = np.repeat([label for label, _ in runs], [n for _, n in runs])
    means = np.array([MEANS[label] for label in labels])
    return np.random.default_rng(seed).normal(means, noise), labels


CLIP_LABELS = CLASSES * 8
CLIPS = [make_recording([(label, 50)], seed)[0] for seed, label in enumerate(CLIP_LABELS, 10)]
RECORDING, FRAME_LABELS = make_recording([("quiet", 130), ("bus", 70), ("quiet", 90), ("tram", 63)])


class SpyClassifier(BaseEstimator):
    """Nearest-mean classifier that records its fit arguments and batch sizes."""

    def fit(self, X, y, sample_weight=None, groups=None):
        self.classes_, self.batch_sizes_ = np.unique(y), []
        self.fit_arguments_ = X, y, sample_weight, groups
        return self

    def predict_proba(self, X):
        self.batch_sizes_.append(len(X))
        means = np.array([frames.mean(axis=0) for frames in X])
        class_means = np.array([MEANS[label] for label in self.classes_])
        likelihoods = np.exp(-((means[:, None] - class_means) ** 2).sum(axis=2))
        return likelihoods / likelihoods.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def detector():
    return EventDetector().fit(CLIPS, CLIP_LABELS)


def run_stream(stream, frames, chunk_size):
    outputs = [stream.update(frames[i : i + chunk_size]) for i in range(0, len(frames), chunk_size)]
    outputs.append(stream.flush())
    labels = np.concatenate([output.labels for output in outputs])
    return labels, np.concatenate([output.latency for output in outputs]), outputs


def test_default_detector_recovers_events(detector):
    assert (detector.window_, detector.hop_) == (20, 5)
    (labels,) = detector.predict([RECORDING])
    assert event_f1_score([FRAME_LABELS], [labels], min_overlap=0.8) == 1
    assert detector.score([RECORDING], [FRAME_LABELS]) == np.mean(labels == FRAME_LABELS)
    (posteriors,) = detector.predict_proba([RECORDING])
    assert_allclose(posteriors.sum(axis=1), 1)
    assert np.mean(detector.classes_[posteriors.argmax(axis=1)] == FRAME_LABELS) > 0.95


def test_detector_is_invariant_to_scale_and_offset(detector):
    X = [frames * [1e4, 1e-3] + [5, -2] for frames in [RECORDING, *CLIPS]]
    model = EventDetector().fit(X[1:], CLIP_LABELS)
    for method in ("predict_proba", "score_frames"):
        expected = getattr(detector, method)([RECORDING])[0]
        assert_allclose(getattr(model, method)(X[:1])[0], expected, atol=1e-5)


def test_fit_supports_missing_values_and_constant_column():
    rng = np.random.default_rng(0)
    X = [np.c_[frames, np.full(len(frames), 0.1)] for frames in [RECORDING, *CLIPS]]
    X = [np.where(rng.random(frames.shape) < 0.2, np.nan, frames) for frames in X]
    X[0][30:70] = np.nan
    model = EventDetector().fit(X[1:], CLIP_LABELS)
    assert np.isfinite(model.score_frames(X[:1])[0]).all()
    assert np.mean(model.predict(X[:1])[0][80:] == FRAME_LABELS[80:]) > 0.9


def test_window_statistics_held_out_scores_match_refit():
    codes, groups = np.arange(24) % 3, np.arange(24) // 4
    weights = np.linspace(1, 2, 24)
    window_model, held_out = fit_statistics_regression(CLIPS, codes, weights, groups)
    gram = rbf_kernel(window_model.centres, window_model.centres)
    penalised = gram[4:, 4:] + np.diag(RIDGE_PENALTY / weights[4:])
    outputs = gram[:4, 4:] @ np.linalg.solve(penalised, np.eye(3)[codes[4:]])
    assert_allclose(held_out[:4], outputs)


def test_predict_supports_sequences_shorter_than_window(detector):
    X = [RECORDING[140:141], RECORDING[140:152], RECORDING]
    labels = detector.predict(X)
    assert [len(values) for values in labels] == [1, 12, len(RECORDING)]
    assert set(labels[1]) == {"bus"}
    assert_array_equal(labels[2], detector.predict([RECORDING])[0])
    assert len(detector.start_stream().flush().labels) == 0


@pytest.mark.parametrize(("window", "hop"), [(20, 5), (7, 7), (9, 2), (1, 1)])
@pytest.mark.parametrize("n_frames", [3, 20, 140, 353])
def test_unbounded_stream_matches_predict(window, hop, n_frames):
    model = EventDetector(SpyClassifier(), window=window, hop=hop, unknown_label="?")
    frames = RECORDING[-n_frames:] + np.random.default_rng(0).normal(0, 4, (n_frames, 2))
    (expected,) = model.fit(CLIPS, CLIP_LABELS).predict([frames])
    stream = model.start_stream(max_latency=None)
    for chunk_size in (1, 13, 1000):  # flush resets the stream
        assert_array_equal(run_stream(stream, frames, chunk_size)[0], expected)


@pytest.mark.parametrize(("bound", "expected_max_latency"), [(0, 19), (32, 32), ("auto", 27)])
def test_reported_latency_is_exact_and_bounded(bound, expected_max_latency):
    model = EventDetector(SpyClassifier(), max_latency=bound, scale=0.02).fit(CLIPS, CLIP_LABELS)
    _, latency, outputs = run_stream(model.start_stream(), RECORDING, 1)
    decision_times = np.arange(len(outputs)).clip(max=len(RECORDING) - 1)
    decision_times = decision_times.repeat([len(output.labels) for output in outputs])
    assert_array_equal(latency, decision_times - np.arange(len(RECORDING)))
    assert latency.max() == expected_max_latency
    assert_array_equal(run_stream(model.start_stream(), RECORDING, 50)[1], latency)


def test_stream_tracks_label_change_in_constant_memory(detector):
    stream, sizes = detector.start_stream(), []
    for seed in range(3):
        stream.update(make_recording([("quiet", 5000)], seed)[0])
        sizes.append(len(pickle.dumps(stream._save_state())))
    assert sizes[2] < sizes[0] + 100
    assert stream.n_frames == 15000
    assert stream.update(make_recording([("tram", 2 * detector.window_)])[0]).labels[-1] == "tram"
    assert detector.classes_[stream.posterior.argmax()] == "tram"


def test_invalid_chunk_leaves_stream_unchanged(detector):
    expected = run_stream(detector.start_stream(), RECORDING, 1000)[0]
    first = detector.predict_partial(RECORDING[:150])
    with pytest.raises(ValueError, match="infinity"):
        detector.predict_partial([[np.inf, 0]])
    remaining = detector.predict_partial(RECORDING[150:], final=True)
    assert_array_equal(np.concatenate([first, remaining]), expected)


def test_audio_pipeline_stream_matches_predict():
    X, y = make_vehicle_signals(8, n_classes=2, duration=10, random_state=0)
    model = make_pipeline(CepstrumTransformer(), EventDetector(GaussianHMMClassifier(1)))
    signal = np.concatenate(X[:5])
    (expected,) = model.fit(X, y).predict([signal])
    assert set(expected) == {0, 1}
    stream = start_stream(model, max_latency=None)
    assert_array_equal(run_stream(stream, signal, 3000)[0], expected)


def test_training_windows_are_grouped_by_segment():
    frames = np.arange(len(FRAME_LABELS))[:, None] * [1.0, 1.0]
    model = EventDetector(SpyClassifier(), window=80, hop=10)
    model.fit([frames, CLIPS[0], CLIPS[1]], [FRAME_LABELS, "bus", "quiet"], [2, 1, 0])
    windows, labels, weights, groups = model.estimator_.fit_arguments_
    assert np.bincount(groups).tolist() == [6, 1, 2, 1, 1]
    assert weights.tolist() == [2] * 10 + [1]
    for window, label in zip(windows[:-1], labels[:-1], strict=True):
        assert set(FRAME_LABELS[window[:, 0].astype(int)]) == {label}


def test_training_and_batch_window_counts_are_bounded(monkeypatch):
    monkeypatch.setattr(event_windows, "MAX_TRAINING_WINDOWS", 60)
    monkeypatch.setattr(event_windows, "MAX_BATCH_WINDOWS", 16)
    model = EventDetector(SpyClassifier()).fit(CLIPS, CLIP_LABELS)
    assert len(model.estimator_.fit_arguments_[0]) == 48
    model.predict([RECORDING])
    assert model.estimator_.batch_sizes_ == [16, 16, 16, 16, 7]


def predict_offline_and_streamed(model, frames):
    return model.predict([frames])[0], run_stream(model.start_stream(), frames, 500)[0]


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        FisherHMMClassifier(()),
        make_pipeline(LagTransformer(()), FisherHMMClassifier(())),
        GaussianHMMClassifier(1),
        GaussianHMMClassifier(1, priors="uniform"),
    ],
)
@pytest.mark.parametrize("rare_count", [1, 3])
def test_rare_class_neither_dominates_nor_vanishes(estimator, rare_count):
    rng, means = np.random.default_rng(0), np.array([[0, 0], [0.7, 0.7], [2, -2]])
    y = [0, 1] * 30 + [2] * rare_count
    model = EventDetector(estimator).fit([rng.normal(means[k], 1, (40, 2)) for k in y], y)
    y_true = np.repeat([0, 1, 0, 2, 1] * 2, 120)
    for labels in predict_offline_and_streamed(model, rng.normal(means[y_true])):
        assert min(np.mean(labels[y_true == k] == k) for k in range(3)) > 0.8


def test_probability_floor_is_not_magnified_by_small_prior():
    weights = np.where(np.array(CLIP_LABELS) == "tram", 1e-6, 1)
    model = EventDetector(GaussianHMMClassifier(1)).fit(CLIPS, CLIP_LABELS, weights)
    frames, y_true = make_recording([("quiet", 100), ("bus", 100)])
    assert model.score([frames], [y_true]) > 0.9


@pytest.mark.parametrize(
    ("gap_length", "event_length", "event_count", "shift"),
    [(150, 10, 4, 4), (500, 25, 3, 2), (700, 40, 1, 2)],
)
def test_short_events_in_long_background(gap_length, event_length, event_count, shift):
    rng = np.random.default_rng(0)
    period = np.repeat([0, 1], [gap_length, event_length])
    y, y_true = (np.r_[np.tile(period, n), [0] * gap_length] for n in (event_count, 3))
    train, test = (rng.normal(np.outer(values, [shift, shift, 0])) for values in (y, y_true))
    model = EventDetector().fit([train], [y])
    assert model.window_ == event_length // 2
    for labels in predict_offline_and_streamed(model, test):
        assert event_f1_score([y_true], [labels], background=0) == 1


def test_window_budget_subsamples_only_frequent_classes(monkeypatch):
    monkeypatch.setattr(event_windows, "MAX_TRAINING_WINDOWS", 60)
    frames, labels = make_recording([("quiet", 5000), ("bus", 50), ("quiet", 5000)])
    window_labels = (
        EventDetector(SpyClassifier(), window=20)
        .fit([frames], [labels])
        .estimator_.fit_arguments_[1]
    )
    assert np.sum(window_labels == "bus") == 7
    assert 45 < len(window_labels) <= 60


@pytest.mark.parametrize("label", CLASSES)
@pytest.mark.parametrize("gap", [slice(70), slice(101, 133), slice(60, 900), slice(-90, None)])
def test_missing_frames_create_no_event(detector, label, gap):
    frames = make_recording([(label, 1000)])[0]
    frames[gap] = np.nan
    offline, streamed = predict_offline_and_streamed(detector, frames)
    assert set(offline) == {label}
    # A stream decides a leading gap before it has observed anything.
    assert set(streamed[0 if gap.start else gap.stop :]) == {label}
    assert_array_equal(run_stream(detector.start_stream(max_latency=None), frames, 77)[0], offline)


@pytest.mark.parametrize("unknown_label", [None, "?"])
def test_long_gap_does_not_drift_to_longest_lasting_label(unknown_label):
    y = ["quiet", "tram"] * 6
    clips = [make_recording([(k, 40 if k == "quiet" else 120)], i)[0] for i, k in enumerate(y)]
    model = EventDetector(unknown_label=unknown_label).fit(clips, y)
    frames = make_recording([("quiet", 2000)], 99)[0]
    frames[60:-60] = np.nan
    for labels in predict_offline_and_streamed(model, frames):
        assert set(labels) == {"quiet"}
    # Far from any observation, the posterior is the stationary distribution.
    assert_allclose(model.predict_proba([frames])[0][1000], model.startprob_, atol=1e-4)


@pytest.mark.parametrize(
    ("label", "column"), [("bus", 0), ("tram", 1), ("quiet", 0), ("quiet", 1), ("bus", 1)]
)
def test_missing_column_creates_no_event(detector, label, column):
    frames = make_recording([(label, 400)])[0]
    frames[150:250, column] = np.nan
    for labels in predict_offline_and_streamed(detector, frames):
        assert set(labels) == {label}


@pytest.mark.parametrize("marker", [None, np.nan, "masked"])
def test_unlabelled_frames_are_neither_trained_on_nor_scored(marker):
    is_unlabelled = np.isin(np.arange(len(FRAME_LABELS)), np.r_[40:60, 180:220])
    if marker == "masked":
        y = np.ma.array(FRAME_LABELS, mask=is_unlabelled)
    else:
        y = np.where(is_unlabelled, marker, FRAME_LABELS.astype(object))
    frames = np.where(is_unlabelled[:, None], 99, RECORDING)
    model = EventDetector(SpyClassifier()).fit([frames, CLIPS[0] + 99], [y, None])
    assert model.classes_.tolist() == CLASSES
    assert np.max(np.concatenate(model.estimator_.fit_arguments_[0])) < 50
    # The first run of "quiet" lasts 130 frames despite its gap, and the second 70.
    assert_allclose(1 - model.transmat_[1, 1], model.hop_ / 100)
    is_correct = model.predict([RECORDING])[0] == FRAME_LABELS
    assert model.score([RECORDING], [y]) == pytest.approx(is_correct[~is_unlabelled].mean())


def test_unlabelled_clip_is_left_out():
    expected = (
        EventDetector(SpyClassifier()).fit(CLIPS[1:], CLIP_LABELS[1:]).predict_proba([RECORDING])[0]
    )
    model = EventDetector(SpyClassifier()).fit(CLIPS, [None, *CLIP_LABELS[1:]])
    assert_array_equal(model.predict_proba([RECORDING])[0], expected)


def test_global_configuration_does_not_change_result(detector):
    expected = detector.predict_proba([RECORDING])[0]
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True):
        assert_array_equal(
            EventDetector().fit(CLIPS, CLIP_LABELS).predict_proba([RECORDING])[0], expected
        )


@pytest.mark.parametrize(
    ("estimator", "shift"), [(None, 4.5), (FisherHMMClassifier(()), 0), (SpyClassifier(), 0)]
)
def test_out_of_distribution_segment_is_unknown(estimator, shift):
    model = EventDetector(estimator, unknown_label="other").fit(CLIPS, CLIP_LABELS)
    assert model.classes_.tolist() == ["bus", "other", "quiet", "tram"]
    frames, y_true = make_recording([("bus", 100), ("other", 100), ("tram", 100)])
    frames[y_true == "other"] += shift  # far from the classes, or else between them
    events = find_segments(model.predict([frames])[0])
    assert [event.label for event in events] == ["bus", "other", "tram"]
    assert "other" not in model.predict([RECORDING])[0]  # including at transitions
    (scores,) = model.score_frames([frames])
    assert np.median(scores[y_true == "other"]) < model.unknown_threshold_
    assert np.median(scores[y_true != "other"]) > model.unknown_threshold_


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"window": 0}, CLIP_LABELS, "window must"),
        ({"window": 4, "hop": 5}, CLIP_LABELS, "skip frames"),
        ({"max_latency": -1}, CLIP_LABELS, "max_latency must"),
        ({"scale": 0}, CLIP_LABELS, "scale must"),
        ({"unknown_label": "bus"}, CLIP_LABELS, "is a class"),
        ({"unknown_label": -1}, CLIP_LABELS, "different kinds"),
        ({"estimator": BaseEstimator()}, CLIP_LABELS, "predict_proba"),
        ({}, ["bus"] * 24, "one class"),
        ({}, CLIP_LABELS[1:], "inconsistent"),
        ({}, [None] * 24, "no label"),
        ({}, [["bus", "tram"]] * 24, "50 frames"),
    ],
)
def test_invalid_fit_arguments_raise(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        EventDetector(**parameters).fit(CLIPS, y)


def test_event_scorer_supports_grid_search():
    search = GridSearchCV(
        EventDetector(SpyClassifier()),
        {"scale": [1e-6, 0.25]},
        scoring=make_event_scorer(background="quiet"),
        cv=2,
    )
    search.fit([RECORDING, RECORDING], [FRAME_LABELS, FRAME_LABELS])
    assert search.cv_results_["mean_test_score"].tolist() == [0, 1]
