import copy
import itertools
import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from factories import TONE_FREQUENCIES, make_tone_signals
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_seqhmm import (
    CepstrumTransformer,
    ForneyListClassifier,
    GaussianHMM,
    GaussianHMMClassifier,
    MultiSourceClassifier,
    split_sequences,
)
from sklearn_seqhmm._audio.recordings import Source
from sklearn_seqhmm._audio.source_sets import fit_source_size, list_sets
from sklearn_seqhmm._audio.training_mixtures import draw_mixtures, split_source
from sklearn_seqhmm._classification.fisher.ridge import solve_ridge
from sklearn_seqhmm._data.audio.silence import remove_silence
from sklearn_seqhmm.datasets import Signal, make_vehicle_signals, mix_signals
from sklearn_seqhmm.metrics import make_detection_rate_scorer


def make_composite_classifier(**params):
    cepstra = CepstrumTransformer(10, frame_length=100)
    return MultiSourceClassifier(cepstra, estimator=GaussianHMM(1)).set_params(**params)


X, y = make_tone_signals(4, 0)
MIXTURES, MIXTURE_LABELS = mix_signals(
    *make_tone_signals(6, 1), n_sources=(1, 2), level_spread=10, random_state=0
)


@pytest.fixture(scope="module")
def model():
    return make_composite_classifier().fit(X, y)


def assert_same_decisions(first, second):
    actual, expected = (model.decision_function(MIXTURES) for model in (first, second))
    assert_array_equal(actual, expected)


def test_composites_identify_sources_of_unequal_level(model):
    assert model.classes_.tolist() == list(TONE_FREQUENCIES)
    assert_array_equal(model.predict(MIXTURES), MIXTURE_LABELS)
    assert_array_equal(model.predict_count(MIXTURES), MIXTURE_LABELS.sum(axis=1))
    assert model.score(MIXTURES, MIXTURE_LABELS) == model.score(X, y) == 1
    assert model.score([X[0] + np.resize(X[1], len(X[0]))], ["bus"]) == 0.5


@pytest.mark.parametrize(
    ("criterion", "cost"), [("bic", lambda T: np.log(T) / 2), ("aic", lambda T: 1)]
)
def test_decisions_match_penalized_likelihood(criterion, cost):
    model = make_composite_classifier(criterion=criterion, max_sources=3).fit(X, y)
    initial_counts = model.predict_count(MIXTURES)
    model.source_size_ = 5000.0
    sets = model.source_sets_
    assert len(sets) == len(np.unique(sets, axis=0)) == 4 + 6 + 4
    for signal in MIXTURES:
        (frames,) = model.transformer_.transform([signal])
        scores = np.array([m.score_samples([frames])[0] for m in model.estimators_])
        T, typical_length = len(frames), model.usual_frames_
        penalty = cost(T) if typical_length <= T else cost(typical_length) * T / typical_length
        scores -= sets.sum(axis=1) * 5000 * penalty
        for evidence, effective_length in [(None, T), (1e6, T), (2.0, 2)]:
            tempered = scores * effective_length / T
            log_odds = [
                logsumexp(tempered[has_source]) - logsumexp(tempered[~has_source])
                for has_source in sets.T
            ]
            model.set_params(max_evidence=evidence)
            assert_allclose(model.decision_function([signal])[0] * effective_length, log_odds, 1e-7)
        assert_array_equal(model.predict([signal])[0], sets[scores.argmax()])
    assert (model.predict_count(MIXTURES) < initial_counts).any()


@given(st.integers(0, 1000), st.integers(2, 4))
def test_balanced_penalty_matches_total_source_count(seed, max_sources):
    rng = np.random.default_rng(seed)
    sets = list_sets(5, max_sources)
    sizes, counts = sets.sum(axis=1), np.arange(1, max_sources + 1).repeat(20)
    costs = rng.uniform(1, 3, len(counts))
    scores = rng.normal(4 * sizes, 3, (len(counts), len(sets)))
    size = fit_source_size(scores, sets, costs, counts)
    actual = sizes[(scores - size * np.outer(costs, sizes)).argmax(axis=1)]
    # One signal's count may jump by several at once.
    assert abs(actual.sum() - counts.sum()) <= max_sources - 2
    assert fit_source_size(scores - 100 * sizes, sets, costs, counts) == 0


def test_source_count_generalizes_to_short_clips():
    train = make_vehicle_signals(9, n_classes=3, duration=200, random_state=0)
    test = make_vehicle_signals(90, n_classes=3, duration=5, random_state=1)
    mixtures, y_true = mix_signals(*test, n_sources=(1, 2), random_state=0)
    model = MultiSourceClassifier(method="composites").fit(*train)
    accuracy = np.mean(model.predict_count(mixtures) == y_true.sum(axis=1))
    model.usual_frames_ = 1.0  # the full penalty at every length
    assert accuracy > np.mean(model.predict_count(mixtures) == y_true.sum(axis=1)) + 0.1


def test_composites_count_three_sources():
    train = make_vehicle_signals(80, n_classes=4, random_state=0)
    test = make_vehicle_signals(80, n_classes=4, random_state=1)
    mixtures, y_true = mix_signals(*test, n_sources=(1, 3), n_mixtures=240, random_state=0)
    model = MultiSourceClassifier(method="composites", max_sources=3).fit(*train)
    assert model.source_size_ > 0
    assert np.mean(model.predict_count(mixtures) == y_true.sum(axis=1)) >= 0.8


def test_composites_outperform_list_classifier_on_real_pairs(data_directory):
    data = np.load(data_directory / "esc10.npz")
    signals = split_sequences(data["audio"], data["lengths"])
    labels, test = data["labels"], data["fold"] == 1
    pairs = mix_signals(signals[test], labels[test], n_mixtures=240, random_state=0)
    baseline = make_pipeline(CepstrumTransformer(), ForneyListClassifier())
    rates = [
        make_detection_rate_scorer(0.5)(m.fit(signals[~test], labels[~test]), *pairs)
        for m in (baseline, MultiSourceClassifier(method="composites"))
    ]
    assert rates[1] >= max(0.55, rates[0] + 0.15)


def test_composites_depend_only_on_random_state(model):
    assert_same_decisions(make_composite_classifier().fit(X, y), model)
    other = make_composite_classifier(random_state=1).fit(X, y)
    assert (other.estimators_[-1].means_ != model.estimators_[-1].means_).all()


def test_composites_are_invariant_to_gain_and_padding(model):
    expected = model.decision_function(MIXTURES)
    for gain in (1e-6, 1e6):
        padded = [np.pad(gain * signal, (700, 5000)) for signal in MIXTURES]
        assert_allclose(model.decision_function(padded), expected, 1e-6)


def test_training_silence_does_not_predict_class():
    padded = [np.pad(x, (0, 4000 * (k == "bus"))) for x, k in zip(X, y, strict=True)]
    model = make_composite_classifier(estimator__n_states=3).fit(padded, y)
    assert_array_equal(model.predict([np.pad(X[1], (0, 9000))]), [[0, 1, 0, 0]])


def test_silent_signal_has_no_source(model):
    click = np.r_[np.zeros(500), 1, np.zeros(500)]
    step = np.repeat([0.0, 1.0], 500)
    signals = [np.zeros(500), X[0], np.full(500, 7, np.int16), click, step]
    assert (model.predict_count(signals) > 0).tolist() == [0, 1, 0, 1, 1]
    values = model.decision_function(signals)
    assert np.isfinite(values).all()
    assert values[[0, 2]].max() < values[1].min()
    assert not model.predict(signals[:1]).any()
    assert_array_equal(model.decision_function(signals[:1]), values[:1])


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(1, 7)), min_size=1))
def test_cut_silence_removes_long_constant_runs(runs):
    signal = np.r_[9, np.repeat(*zip(*runs, strict=True)), 9]
    groups = [list(group) for _, group in itertools.groupby(signal.tolist())]
    expected = [value for group in groups if len(group) < 3 for value in group]
    assert remove_silence(signal, 3).tolist() == expected + [0] * (3 - len(expected))


def test_fit_ignores_silent_multilabel_and_zero_weight_rows(model):
    silent, mixture = np.zeros(900), MIXTURES[0]
    assert_same_decisions(make_composite_classifier().fit([*X, silent], [*y, "bus"]), model)
    weighted = make_composite_classifier().fit(
        [*X, mixture, mixture], [*y, "bus", "jet"], [1] * len(X) + [0, 0]
    )
    assert_same_decisions(weighted, model)
    matrix = np.vstack([y[:, None] == model.classes_, [1, 1, 0, 0], [0, 0, 0, 0]])
    named = make_composite_classifier().fit(
        [*X, mixture, mixture], pd.DataFrame(matrix, columns=list(TONE_FREQUENCIES))
    )
    assert named.classes_.tolist() == list(TONE_FREQUENCIES)
    assert_same_decisions(named, model)


def test_composites_never_predict_silent_class(model):
    with pytest.warns(UserWarning, match=r"\['cab'\] have no recording"):
        extended = make_composite_classifier().fit([*X, np.zeros(900)], [*y, "cab"])
    assert_array_equal(extended.predict(MIXTURES), np.insert(MIXTURE_LABELS, 1, 0, axis=1))
    values = extended.decision_function(MIXTURES)
    assert_array_equal(np.delete(values, 1, 1), model.decision_function(MIXTURES))
    assert (values.argmin(axis=1) == 1).all()


def test_sample_weights_are_relative(model, rng):
    sampled = Source(["a", "b", "c"], np.array([1, 3, 2])).draw(12, rng)
    assert "".join(sorted(sampled)) == "aabbbbbbcccc"
    assert_same_decisions(make_composite_classifier().fit(X, y, np.full(len(X), 0.25)), model)
    # A mislabelled recording affects the fit in proportion to its weight.
    downweighted = make_composite_classifier().fit([*X, X[1]], [*y, "bus"], [1] * len(X) + [1e-9])
    assert_allclose(downweighted.estimators_[0].means_, model.estimators_[0].means_, atol=1e-6)


@pytest.mark.parametrize("n_per_class", [1, 2])
@pytest.mark.parametrize("method", ["discriminative", "composites"])
def test_fit_supports_tiny_classes(n_per_class, method):
    model = MultiSourceClassifier(method=method).fit(
        *make_tone_signals(n_per_class, 0, length=12000)
    )
    assert model.score(MIXTURES, MIXTURE_LABELS) > 0.9


def test_fit_supports_single_frame_recordings():
    model = make_composite_classifier().fit([x[:100] for x in X[:4]], y[:4])
    assert np.isfinite(model.decision_function(MIXTURES)).all()


def test_composites_support_extreme_max_sources():
    assert (make_composite_classifier(max_sources=1).fit(X, y).predict_count(MIXTURES) == 1).all()
    two_class_model = make_composite_classifier(max_sources=9).fit(X[:2], y[:2])
    assert two_class_model.source_sets_.tolist() == [[1, 0], [0, 1], [1, 1]]
    assert two_class_model.decision_function(X[:3]).shape == (3, 2)


def test_peak_memory_is_independent_of_class_count():
    def measure_peak_bytes(n_classes):
        data = make_vehicle_signals(2 * n_classes, n_classes=n_classes, random_state=0)
        tracemalloc.start()
        make_composite_classifier().fit(*data)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(7) < 1.3 * measure_peak_bytes(3)


def test_classifier_estimator_supplies_hmm_parameters(model):
    assert_same_decisions(
        make_composite_classifier(estimator=GaussianHMMClassifier(1, mmi_iter=3)).fit(X, y), model
    )


def test_custom_transformer_is_invariant_to_gain():
    def compute_log_spectra(signals):
        frames = (x[: len(x) // 16 * 16].reshape(-1, 16) for x in signals)
        return [np.log(np.abs(np.fft.rfft(signal_frames))) for signal_frames in frames]

    model = make_composite_classifier(transformer=FunctionTransformer(compute_log_spectra)).fit(
        X, y
    )
    assert model.score([1000 * signal for signal in MIXTURES], MIXTURE_LABELS) > 0.9


def test_pipeline_search_joblib_round_trip(tmp_path):
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), make_composite_classifier()),
        {"multisourceclassifier__transformer__max_lag": [1, 30]},
        cv=2,
        error_score="raise",
    ).fit(X, y)
    assert list(search.best_params_.values()) == [30]
    joblib.dump(search, tmp_path / "search")
    assert_same_decisions(joblib.load(tmp_path / "search", mmap_mode="r"), search)
    saved = pickle.dumps(search.best_estimator_)
    assert b"sklearn_seqhmm._" not in saved


def test_non_convergence_warns_once():
    with pytest.warns(ConvergenceWarning, match="of the 10 models") as caught:
        make_composite_classifier(estimator=GaussianHMM(3, max_iter=1, tol=1e-12)).fit(X, y)
    assert len(caught) == 1


def test_too_many_source_sets_raises():
    with pytest.raises(ValueError, match=r"174,436 composite models.*5,000"):
        make_composite_classifier(max_sources=5).fit(X[:1] * 30, np.arange(30))


@pytest.mark.parametrize(
    ("params", "signals", "labels", "message"),
    [
        ({"max_sources": 0}, X, y, "max_sources"),
        ({"method": "ridge"}, X, y, "method"),
        ({"criterion": "mdl"}, X, y, "criterion"),
        ({"max_evidence": 0}, X, y, "max_evidence"),
        ({"level_spread": -1}, X, y, "level_spread"),
        ({"estimator": ForneyListClassifier()}, X, y, "must be a GaussianHMM"),
        ({"estimator__n_states": 0}, X, y, "n_states"),
        ({"transformer": GaussianHMM()}, X, y, "signals into sequences"),
        ({}, X, y[1:], "inconsistent"),
        ({}, X, ["bus"] * len(X), "at least 2 classes"),
        ({}, [np.ones((200, 3))] * 2, [0, 1], "1-D run of samples"),
        ({}, [X[0], X[1][:50]], [0, 1], "Signal 1 has 50 samples"),
        ({}, [X[0], X[1] * np.nan], [0, 1], "Signal 1 holds NaN"),
    ],
)
def test_invalid_fit_arguments_raise_and_preserve_model(model, params, signals, labels, message):
    model_copy = copy.deepcopy(model).set_params(**params)
    with pytest.raises(ValueError, match=message):
        model_copy.fit(signals, labels)
    assert_same_decisions(model_copy.set_params(max_evidence=model.max_evidence), model)


def test_invalid_prediction_input_raises(model):
    with pytest.raises(ValueError, match="Signal 2 has 99 samples"):
        model.predict([np.zeros(200), X[0], X[0][:99]])
    with pytest.raises(ValueError, match=r"pass \[X\]"):
        model.predict(X[0])


@pytest.fixture(scope="module")
def detectors():
    return MultiSourceClassifier().fit(X, y)


def make_discriminative_classifier(**params):
    return make_composite_classifier(estimator=None, **params)


@pytest.mark.parametrize(
    ("params", "method"),
    [
        ({}, "discriminative"),
        ({"criterion": "bic"}, "composites"),
        ({"max_evidence": 2}, "composites"),
        ({"method": "composites"}, "composites"),
        ({"method": "discriminative", "criterion": "aic"}, "discriminative"),
    ],
)
def test_auto_method_depends_on_composite_parameters(params, method):
    model = make_discriminative_classifier(**params).fit(X[:4], y[:4])
    assert model.method_ == method
    assert hasattr(model, "source_sets_") == (method == "composites")


def test_detectors_identify_sources(detectors):
    assert_array_equal(detectors.predict(MIXTURES), MIXTURE_LABELS)
    assert_array_equal(detectors.predict_count(MIXTURES), MIXTURE_LABELS.sum(axis=1))
    assert_array_equal(detectors.decision_function(MIXTURES) > 0, MIXTURE_LABELS)


def test_detectors_are_invariant_to_gain_padding_and_unknown_rate(detectors):
    changed = [Signal(np.pad(1e-6 * x, (700, 5000)), 44100) for x in MIXTURES]
    with pytest.warns(UserWarning, match="44100 Hz.*sample_rate"):
        log_odds = detectors.decision_function(changed)
    assert_allclose(log_odds, detectors.decision_function(MIXTURES), 1e-6)


def test_detectors_support_silence_and_single_frames(detectors):
    signals = [np.zeros(500), X[0][:256], np.r_[np.zeros(500), 1, np.zeros(500)]]
    assert (detectors.predict_count(signals) > 0).tolist() == [0, 1, 1]
    assert np.isfinite(detectors.decision_function(signals)).all()
    assert not detectors.predict(signals[:1]).any()
    one_frame = MultiSourceClassifier().fit([x[:256] for x in X[:4]], y[:4])
    assert np.isfinite(one_frame.decision_function(MIXTURES)).all()


def test_detectors_depend_on_random_state():
    model = make_discriminative_classifier().fit(X, y)
    other = make_discriminative_classifier(random_state=1).fit(X, y)
    assert (other.decision_function(X) != model.decision_function(X)).all()


def test_detectors_never_predict_silent_class():
    with pytest.warns(UserWarning, match=r"\['cab'\] have no recording"):
        extended = make_discriminative_classifier().fit([*X, np.zeros(900)], [*y, "cab"])
    assert_array_equal(extended.predict(MIXTURES), np.insert(MIXTURE_LABELS, 1, 0, axis=1))


def test_detectors_support_extreme_max_sources():
    assert (
        make_discriminative_classifier(max_sources=1).fit(X, y).predict_count(MIXTURES) == 1
    ).all()
    two_class_model = make_discriminative_classifier(max_sources=9).fit(X[:2], y[:2])
    mixture = X[4][:3000] + X[5][:3000]
    assert two_class_model.predict([X[4], X[5], mixture]).tolist() == [[1, 0], [0, 1], [1, 1]]


def test_detectors_skops_round_trip(detectors):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(detectors)
    untrusted = skops.get_untrusted_types(data=data)
    assert all(name.startswith("sklearn_seqhmm.") for name in untrusted)
    assert_same_decisions(skops.loads(data, trusted=untrusted), detectors)


def test_ridge_held_out_errors_match_refits(rng):
    rows, targets = rng.normal(size=(30, 8)), rng.normal(size=(30, 2))
    kernel, folds = rows @ rows.T, rng.integers(3, size=30)
    _, errors = solve_ridge(kernel.copy(), 0.7, targets, folds)
    for is_held_out in folds == np.c_[:3]:
        train_kernel = kernel[~is_held_out][:, ~is_held_out] + 0.7 * np.eye(np.sum(~is_held_out))
        actual = kernel[is_held_out][:, ~is_held_out] @ np.linalg.solve(
            train_kernel, targets[~is_held_out]
        )
        assert_allclose(errors[is_held_out], targets[is_held_out] - actual)


@pytest.mark.parametrize("weights", [[1], [1, 1e-9, 3], [1] * 7, [1, 2] * 9])
def test_folds_preserve_weights_and_are_disjoint_if_possible(weights, rng):
    source = Source(list(range(len(weights))), np.array(weights, dtype=float))
    folds = split_source(source, rng)
    rows, fold_weights = (np.concatenate(field) for field in zip(*folds, strict=True))
    assert_allclose(np.bincount(rows, fold_weights), source.weights / sum(weights), atol=1e-12)
    assert len(rows) == len(weights) or len(weights) < 4


def test_detectors_discount_low_weight_recordings():
    mislabelled = [x for x, label in zip(X, y, strict=True) if label == "car"] * 3
    data = [*X, *mislabelled], [*y, *["bus"] * len(mislabelled)]
    downweighted = make_discriminative_classifier().fit(
        *data, [1] * len(X) + [1e-9] * len(mislabelled)
    )
    assert downweighted.decision_function(mislabelled)[:, 0].max() < -3
    assert (
        make_discriminative_classifier().fit(*data).decision_function(mislabelled)[:, 0].max() > -3
    )


def test_mixture_count_and_length_are_bounded():
    padded = np.r_[np.zeros(50_000), X[0]]
    plan = draw_mixtures([Source([padded] * 40, np.ones(40))] * 50, 5, 1000, 10, 0)
    counts = np.concatenate([part.present.sum(axis=1) for part in plan])
    assert (len(counts), set(counts)) == (6000, {1, 2, 3, 4, 5})
    assert all(125 <= len(x) <= 1000 and x.std() > 0 for x in plan[0].generate_signals())


def test_detector_probabilities_are_calibrated():
    train = make_vehicle_signals(60, n_classes=5, random_state=0)
    test = make_vehicle_signals(80, n_classes=5, random_state=1)
    mixtures, y_true = mix_signals(
        *test, n_sources=(1, 3), n_mixtures=240, level_spread=10, random_state=0
    )
    model = MultiSourceClassifier(max_sources=3).fit(*train)
    assert np.mean(model.predict_count(mixtures) == y_true.sum(axis=1)) >= 0.8
    probabilities = expit(model.decision_function(mixtures))
    accuracy = np.mean((probabilities > 0.5) == y_true)
    assert accuracy > 0.85
    assert abs(np.maximum(probabilities, 1 - probabilities).mean() - accuracy) < 0.04
