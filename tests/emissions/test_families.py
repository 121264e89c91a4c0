"""Conformance tests for every emission family, in every estimator."""

import pickle

import numpy as np
import pytest
from factories import compute_matched_accuracy
from families import CASES, CHAIN, Laplace
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm import HMM, ForneyListClassifier, HMMClassifier, SensoryMotorHMM

pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def is_custom(case):
    families = (
        case.unfitted_emissions.values()
        if isinstance(case.unfitted_emissions, dict)
        else [case.unfitted_emissions]
    )
    return any(isinstance(family, Laplace) for family in families)


def add_missing_values(X, rng):
    return [np.where(rng.random(x.shape) < 0.1, np.nan, x) for x in X]


@pytest.mark.parametrize("n_init", ["auto", 1, 2])
def test_fit_reaches_likelihood_of_true_model(rng, case, n_init):
    X = add_missing_values(case.sample_sequences(400, 300), rng)
    model = case.make_model(n_init=n_init).fit(X)
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum())
    assert 0 < model.log_likelihood_ - case.true_model.score_samples(X).sum() < 25
    assert model.n_parameters_ == case.true_model.n_parameters_
    frames, states = case.sample(500, 9)
    assert compute_matched_accuracy(model.predict([frames])[0], states) > 0.88
    assert is_custom(case) or (np.diff(model.history_) > -1e-8).all()


def test_fit_recovers_parameters(case):
    if isinstance(case.true_emissions, dict) or is_custom(case):
        pytest.skip("its families are tested separately")
    frames, states = case.sample(8000, 0)
    model = case.make_model().fit([frames])
    if (model.predict([frames])[0] == states).mean() < 0.5:
        model = model.reorder([1, 0])
    assert_allclose(model.transmat_, CHAIN[1], atol=0.02)
    for name, expected in vars(case.true_emissions).items():
        if name.endswith("_") and isinstance(expected, np.ndarray):
            rtol = 0.3 if name == "df_" else 0.12
            assert_allclose(getattr(model.emissions_, name), expected, rtol, 0.12)


def test_sample_weight_equals_repeated_sequences(case):
    X = case.sample_sequences(90, 60, 70)
    model = HMM(init=case.true_model, max_iter=3, tol=0)
    expected = model.fit([X[0], X[0], X[2]]).score_samples(X)
    assert_allclose(model.fit(X, sample_weight=[2, 0, 1]).score_samples(X), expected)


def test_predict_is_invariant_to_scale(case):
    if not case.has_units:
        pytest.skip("its values have no unit")
    (frames,) = case.sample_sequences(300)
    paths = [case.make_model().fit([x]).predict([x])[0] for x in (frames, frames / 1024)]
    assert_array_equal(*paths)


def test_fit_is_bit_identical_across_n_jobs(case):
    X = case.sample_sequences(*[400] * 70)
    serial, parallel = (
        HMM(init=case.true_model, max_iter=2, tol=0, n_jobs=n).fit(X) for n in (1, 2)
    )
    assert_array_equal(serial.score_samples(X), parallel.score_samples(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("topology", ["ergodic", "left-right"])
@pytest.mark.parametrize("scenario", ["short", "one frame each", "missing", "constant"])
def test_fit_on_degenerate_data_scores_finitely(case, scenario, topology):
    (frames,) = case.sample_sequences(30)
    X = {
        "short": [frames[:6]],
        "one frame each": frames[:, None],
        "missing": [frames[:9], np.nan * frames],
        "constant": [frames[[0] * 30]],
    }[scenario]
    model = HMM(4, emissions=case.unfitted_emissions, topology=topology)
    if scenario == "constant" and is_custom(case):
        with pytest.raises(ValueError, match=r"Laplace\.score_samples must give"):
            model.fit(X)
    elif scenario == "one frame each" and case.lags:
        with pytest.raises(ValueError, match="No sequence is longer than lags"):
            model.fit(X)
    else:
        assert np.isfinite(model.fit(X).score_samples([*X, frames])).all()


def test_model_supports_pickle_reorder_and_fixed(case):
    X = case.sample_sequences(200)
    model = pickle.loads(pickle.dumps(case.make_model(n_init=1).fit(X)))
    assert b"sklearn_seqhmm._" not in pickle.dumps(model)
    assert b"emissions._" not in pickle.dumps(model)
    assert_array_equal(model.reorder([1, 0]).predict(X)[0], 1 - model.predict(X)[0])
    fixed_model = HMM(init=case.true_model, fixed=["emissions", "startprob", "transmat"]).fit(X)
    assert fixed_model.score(X) == case.true_model.score(X)
    assert fixed_model.n_parameters_ == 0


def test_stream_matches_batch_inference(rng, case):
    (frames,), model = (add_missing_values(case.sample_sequences(200), rng), case.true_model)
    stream = model.start_stream()
    states = [stream.update(chunk).states for chunk in np.array_split(frames, 17)]
    with pytest.raises(ValueError, match="infinity"):
        stream.update(frames[:3] + np.inf)
    assert stream.log_likelihood == pytest.approx(model.score_samples([frames])[0])
    states.append(stream.flush().states)
    assert_array_equal(np.concatenate(states), model.predict([frames])[0])


def test_classifiers_separate_transition_rates(case):
    switching_chain = [0.5, 0.5], [[0.2, 0.8], [0.8, 0.2]]
    X = [
        *case.sample_sequences(*[60] * 12),
        *(case.sample(60, i, switching_chain)[0] for i in range(12)),
    ]
    y = np.repeat(["slow", "fast"], 12)
    model = HMMClassifier(case.make_model()).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    stream = model.start_stream()
    posteriors = [stream.update(chunk) for chunk in np.array_split(X[1], 7)]
    assert_allclose(posteriors[-1], model.predict_proba(X[1:2])[0], atol=1e-9)
    list_classifier = ForneyListClassifier(model, max_false_entries=0.1, cv=2).fit(X, y)
    assert list_classifier.score(X, y) > 0.85


def test_sensory_motor_hmm_labels_frames(case):
    X, y = zip(*(case.sample(400, seed) for seed in range(3)), strict=True)
    model = SensoryMotorHMM(2, emissions=case.unfitted_emissions, max_latency=None)
    assert model.fit(X[:2], y[:2]).score(X[2:], y[2:]) > 0.88
    assert_array_equal(model.predict_partial(X[2], final=True), model.predict(X)[2])
    if case.emit_frames is None:  # otherwise sampling needs inputs
        assert np.isfinite(model.score_samples([model.sample(50, 0)[0]])).all()
