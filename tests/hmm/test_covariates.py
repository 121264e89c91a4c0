"""Covariate-dependent transitions, stationary initial distributions, and lags."""

import itertools

import numpy as np
import pandas as pd
import pytest
from covariate_models import (
    MEANS,
    TRANSITION_COEF,
    compute_stationary,
    compute_transmats,
    make_covariate_model,
    make_true_model,
    simulate_table,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from benchmarks.accuracy.published_fits import (
    MODELS,
    RELATIVE_TOLERANCE,
    TOLERANCE_NATS,
    compute_standard_errors,
    fit_published_models,
)
from sklearn_seqhmm import (
    HMM,
    CategoricalHMM,
    GaussianHMM,
    HMMClassifier,
    HybridHMM,
    SensoryMotorHMM,
)
from sklearn_seqhmm._kernels.core.sequences import Sequences
from sklearn_seqhmm._model.model import Model
from sklearn_seqhmm._parallel import Threads
from sklearn_seqhmm.emissions import Categorical, Gaussian, Regression
from sklearn_seqhmm.inference import _passes as passes
from sklearn_seqhmm.inference import forward_backward
from sklearn_seqhmm.transitions._logits import Logits
from sklearn_seqhmm.transitions._stationary import compute_start_gradient, solve_stationary

START_OPTIONS = ["free", "stationary"]


@pytest.mark.parametrize("start", START_OPTIONS)
@given(seed=st.integers(0, 1000), n=st.integers(1, 6))
def test_covariates_match_enumeration(start, seed, n):
    table = simulate_table(np.random.default_rng(seed), n)
    A = compute_transmats(TRANSITION_COEF, table.x.to_numpy())
    b = stats.norm.pdf(table[["y"]], MEANS)
    startprob = compute_stationary(A[0]) if start == "stationary" else np.array([0.3, 0.7])
    paths, t = np.array(list(itertools.product([0, 1], repeat=n))), np.arange(n)
    p = startprob[paths[:, 0]] * b[t, paths].prod(axis=1)
    p *= A[t[1:], paths[:, :-1], paths[:, 1:]].prod(axis=1)
    model, X = make_true_model(start), [table[:1], table]
    assert_allclose(model.score_samples(X)[1], np.log(p.sum()), rtol=1e-10)
    assert_allclose(model.predict_proba(X)[1][:, 1], p @ paths / p.sum(), atol=1e-10)
    assert_array_equal(model.predict(X)[1], paths[p.argmax()])
    assert_allclose(model.transmat_at(table.x), A)
    assert_allclose(model.transmat_at(table), A)


@pytest.mark.parametrize("start", START_OPTIONS)
def test_fit_recovers_coefficients_at_local_maximum(rng, start):
    X = [simulate_table(rng, 25) for _ in range(160)]
    model = make_covariate_model(start=start).fit(X)
    assert_allclose(model.transition_coef_, TRANSITION_COEF, atol=0.3)
    assert model.n_parameters_ == 8 + (start == "free")
    assert np.diff(make_covariate_model(start=start, n_init=1).fit(X).history_).min() > -1e-8
    assert_allclose(model.log_likelihood_, model.score_samples(X).sum())
    fitted_coef, arrays = model.transition_coef_.copy(), [x.to_numpy() for x in X]
    for i, k, step in itertools.product([0, 1], [0, 1], [-0.02, 0.02]):
        model.transition_coef_ = fitted_coef.copy()
        model.transition_coef_[i, 1 - i, k] += step
        assert model.score_samples(arrays).sum() < model.log_likelihood_


@pytest.mark.parametrize("start", START_OPTIONS)
def test_fit_is_invariant_to_covariate_scale_and_state_order(rng, start):
    X = [simulate_table(rng, 150) for _ in range(3)]
    model = make_covariate_model(start=start, n_init=1).fit([*X, X[0]])
    X_scaled = [x.assign(x=1e9 + 1e4 * x.x)[["x", "y"]] for x in X]
    scaled_model = clone(model).set_params(n_jobs=2).fit(X_scaled, sample_weight=[2, 1, 1])
    assert_allclose(scaled_model.predict_proba(X_scaled)[1], model.predict_proba(X)[1], atol=1e-6)
    assert_allclose(scaled_model.transmat_, model.transmat_at(pd.concat([*X, X[0]]).x.mean())[0])
    assert_allclose(model.reorder([1, 0]).score_samples(X), model.score_samples(X))


def test_separable_and_collinear_covariates_give_finite_coefficients(rng):
    x = rng.normal(size=300)
    table = pd.DataFrame({"y": rng.normal(9.0 * (x > 0)), "x": x, "same": x, "flat": 5})
    model = HMM(2, transition_covariates=["x", "same", "flat"]).fit([table])
    assert np.isfinite(model.transition_coef_).all()
    assert_allclose(model.transition_coef_[..., 3], 0, atol=1e-9)
    assert_array_equal(model.predict([table])[0], x > 0)


def test_forbidden_transitions_have_zero_probability(rng):
    X = [simulate_table(rng, 300)]
    mask = np.array([[0, 1, 1], [1, 1, 0], [0, 1, 1]], bool)
    model = HMM(3, topology=mask, transition_covariates="x").fit(X)
    assert_array_equal(model.transmat_at([-1e6, 0, 1e6]) > 0, [mask] * 3)
    assert_allclose(model.reorder([2, 1, 0]).score(X), model.score(X))
    left_right = make_covariate_model(topology="left-right", init=make_true_model()).fit(X)
    assert left_right.transition_coef_[1, 0, 0] == -np.inf


def test_fit_resumes_from_init(rng):
    X = [simulate_table(rng, 400)]
    best = make_covariate_model(start="free").fit(X)
    constant = HMM(2, emissions={"y": Gaussian()}).fit(X)
    for init in [make_true_model(), constant]:
        assert_allclose(make_covariate_model(init=init).fit(X).score(X), best.score(X), atol=1e-4)
    fixed_model = HMM(init=make_true_model(), fixed=["transmat"]).fit(X)
    assert_allclose(fixed_model.transition_coef_, TRANSITION_COEF)
    assert fixed_model.n_parameters_ == 5


def test_invalid_covariates_raise(rng):
    table = simulate_table(rng, 30)
    incomplete = table.assign(x=table.x.mask(table.index == 7))
    for call in [make_covariate_model().fit, make_true_model().predict]:
        with pytest.raises(ValueError, match=r"'x' is missing.*frame 7 of sequence 1"):
            call([table, incomplete])
    with pytest.raises(ValueError, match="names the column 'z'"):
        HMM(transition_covariates=["z"]).fit([table])
    with pytest.raises(ValueError, match="both a transition covariate and"):
        make_covariate_model(emissions={"x": Gaussian()}).fit([table])
    with pytest.raises(ValueError, match="must have shape"):
        make_true_model(coef=TRANSITION_COEF[..., :1])
    with pytest.raises(ValueError, match="lead back"):
        HMM(emissions={"x": Regression(["y"]), "y": Regression(["x"])}).fit([table])
    with pytest.raises(ValueError, match="every state can reach"):
        GaussianHMM(2, topology="left-right", start="stationary").fit([table])


@pytest.mark.parametrize("start", START_OPTIONS)
@pytest.mark.parametrize("chunk_size", [1, 7, 500])
def test_stream_matches_batch(rng, start, chunk_size):
    table = simulate_table(rng, 300).assign(c=rng.choice(["a", "b"], 300))
    emissions = {"y": Regression(["x"], lags=2), "c": Categorical()}
    model = make_covariate_model(emissions=emissions, start=start, n_init=1).fit([table])
    stream = model.start_stream()
    for _ in range(2):
        states = []
        for offset in range(0, 300, chunk_size):
            states += [*stream.update(table[offset : offset + chunk_size]).states]
            if offset == 5 * chunk_size:
                with pytest.raises(ValueError, match="missing"):
                    stream.update(table[:3].assign(x=np.nan))
                with pytest.raises(ValueError, match="inf"):
                    stream.update(table[:3].assign(y=np.inf))
                stream.update([])
        assert_allclose(stream.log_likelihood, model.log_likelihood_)
        assert_allclose(stream.posterior, model.predict_proba([table])[0][-1], atol=1e-10)
        assert_array_equal([*states, *stream.flush().states], model.predict([table])[0])


def test_classifier_separates_classes_by_covariate_effect(rng):
    y = np.repeat([0, 1], [16, 4])
    X = [simulate_table(rng, 120, TRANSITION_COEF * [1, 1 - 2 * label]) for label in [*y, *y]]
    estimator = make_covariate_model(emissions=Regression(lags=1))
    classifier = HMMClassifier(estimator).fit(X[:20], y)
    assert classifier.score(X[20:], y) == 1
    stream = classifier.start_stream()
    for table in X[-2:]:
        for begin in range(0, 120, 7):
            stream.update(table[begin : begin + 7])
        expected = [model.score_samples([table])[0] for model in classifier.estimators_]
        assert_allclose(stream.log_likelihood, expected)
        stream.flush()


def test_grid_search_selects_covariates(rng):
    grid = {"transition_covariates": [None, ["x"]]}
    search = GridSearchCV(HMM(emissions={"y": Gaussian()}), grid, cv=2)
    search.fit([simulate_table(rng, 200) for _ in range(4)])
    assert search.best_params_ == {"transition_covariates": ["x"]}


@given(seed=st.integers(0, 1000), n=st.integers(1, 5))
def test_stationary_distribution_and_gradient_match_reference(seed, n):
    rng = np.random.default_rng(seed)
    logits, start_counts = rng.normal(size=(n, n)), rng.random(n)
    A = special.softmax(logits, axis=1)
    assert_allclose(solve_stationary(A), compute_stationary(A))
    gradient = optimize.approx_fprime(
        logits.ravel(),
        lambda x: (
            start_counts @ np.log(compute_stationary(special.softmax(x.reshape(n, n), axis=1)))
        ),
    )
    assert_allclose(compute_start_gradient(A, start_counts).ravel(), gradient, atol=1e-5)


def test_stationary_distribution_is_accurate_for_tiny_transitions():
    assert_allclose(solve_stationary(np.array([[1, 1e-30], [3e-30, 1]])), [0.75, 0.25])


@pytest.mark.parametrize("n_frames", [2, 200])
def test_stationary_fit_reaches_constrained_maximum(rng, n_frames):
    X = rng.normal(rng.choice(MEANS, (400 // n_frames, n_frames)))[..., None]
    X[:, 0] = rng.normal(3 * (rng.random((len(X), 1)) < 0.9))  # not stationary
    model = GaussianHMM(2, start="stationary").fit(X)
    assert_allclose(model.startprob_ @ model.transmat_, model.startprob_)
    assert model.n_parameters_ == 6
    assert np.diff(model.history_).min(initial=0) > -1e-8

    def compute_loss(logits):
        A = special.softmax(np.diag(logits), axis=1)
        parameters = compute_stationary(A), A, model.means_, model.covariances_
        return -GaussianHMM.from_parameters(*parameters).score_samples(X).sum()

    assert model.log_likelihood_ > -optimize.minimize(compute_loss, [0, 0]).fun - 0.01


def test_stationary_start_handles_reducible_chain():
    X = [np.full((40, 1), symbol) for symbol in "aab"]
    model = CategoricalHMM(2, start="stationary").fit(X)
    assert_allclose(sorted(model.startprob_), [1 / 3, 2 / 3], atol=0.05)


def make_interaction(rng):
    labels = np.tile(np.repeat([0, 1], 60), 3)
    y = np.zeros(len(labels))
    for t in range(1, len(y)):
        y[t] = (0.8 - 1.6 * labels[t]) * y[t - 1] + rng.normal()
    x = rng.normal(size=len(y))
    return pd.DataFrame({"act": labels, "y": y + x, "x": x}), labels


def test_sensory_motor_regresses_on_lags_and_inputs(rng):
    (train, labels), (test, _) = make_interaction(rng), make_interaction(rng)
    model = SensoryMotorHMM(
        1,
        motor_features=["act"],
        continuous_features=["x"],
        emissions={"y": Regression(["x"], lags=2)},
        max_latency=None,
    ).fit([train], [labels])
    actual = model.predict([test[["x", "y"]]])[0]
    assert (actual == labels).mean() > 0.85
    assert_array_equal(model.predict_motor([test])[0][:, 0], actual)
    outputs = [model.predict_partial(test[t : t + 9], t == 351) for t in range(0, 360, 9)]
    assert_array_equal(np.concatenate(outputs), actual)
    assert np.isfinite(model.sample(20, 0)[0].astype(float)).all()
    with pytest.raises(ValueError, match="never sees the motor"):
        model.set_params(emissions={"y": Regression(["act"])}).fit([train], [labels])


def test_segmenter_filtering_is_causal(rng):
    table, labels = make_interaction(rng)
    X = [table[["x", "y"]].to_numpy() + labels[:, None]]
    hybrid = HybridHMM(context=[-1, 0, 2]).fit(X, [labels])
    model = SensoryMotorHMM(2, continuous_features="all").fit(X, [labels])
    for segmenter, lookahead in [(model, 0), (hybrid, 2)]:
        full, prefix = segmenter.filter_proba([X[0], X[0][:100]])
        assert_allclose(prefix[: 100 - lookahead], full[: 100 - lookahead], atol=1e-12)
        assert_allclose(full[-1], segmenter.predict_proba(X)[0][-1], atol=1e-12)
    prefix_scores = model.score_samples([X[0][:n] for n in (1, 50, 360)])
    assert_allclose(model.score_frames(X)[0].cumsum()[[0, 49, 359]], prefix_scores)


@pytest.mark.parametrize("name", sorted({model[0] for model in MODELS}))
def test_log_likelihoods_match_published_values(data_directory, name):
    *_, references, actual = zip(*fit_published_models(data_directory, name), strict=True)
    assert_allclose(actual, references, rtol=0, atol=TOLERANCE_NATS)


def test_standard_errors_match_published_values(data_directory):
    _, references, actual = zip(*compute_standard_errors(data_directory), strict=True)
    assert_allclose(actual, references, rtol=RELATIVE_TOLERANCE)


@pytest.mark.parametrize(("n_states", "n_covariates"), [(2, 1), (3, 3), (17, 2)])
def test_newton_statistics_match_reference(rng, n_states, n_covariates):
    S, lengths = n_states, [150, 1, 67]
    allowed = (rng.random((S, S)) < 0.8) | np.eye(S, dtype=bool)
    weights = rng.normal(size=(S, S, 1 + n_covariates)) * allowed[..., None]
    transition_model = Logits(weights, allowed, *rng.uniform(1, 2, (2, n_covariates)), False)
    family = Gaussian.from_parameters(np.c_[:S], np.ones((S, 1)))._build_distribution()
    model = Model(np.full(S, 1 / S), None, (family,)).replace_transition_model(transition_model)
    X = [rng.normal(1, 2, (n, 1 + n_covariates)) for n in lengths]
    actual = passes.run_e_step(model, Sequences(X), np.full(3, 2.0), Threads())

    x = np.concatenate([frames[1:, 1:] for frames in X])
    A = transition_model.compute_transmats(x)
    z = np.c_[np.ones(len(x)), (x - transition_model.mean) / transition_model.scale]
    log_densities = [-((frames[:, :1] - np.arange(S)) ** 2) / 2 for frames in X]
    inferred = forward_backward(model.startprob, np.split(A, [149, 149]), log_densities)
    xi = 2 * np.concatenate(inferred.transitions)
    occupancy = xi.sum(axis=2, keepdims=True)
    curvature = (occupancy * A)[..., None] * (np.eye(S) - A[:, :, None])
    information = np.einsum("tijm,tk,th->ijkmh", curvature, z, z)
    assert_allclose(actual.transitions, xi.sum(axis=0), atol=1e-9)
    gradient = np.einsum("tij,tk->ijk", xi - occupancy * A, z)
    assert_allclose(actual.covariate_statistics[0], gradient, atol=1e-9)
    assert_allclose(actual.covariate_statistics[1].ravel(), information.ravel(), atol=1e-9)
