from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from factories import GAUSSIAN_CONFIGS, make_labelled_sequences, make_random_model, sample_sequences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import forward_backward, get_mixture_parameters, score_gaussian
from scipy.linalg import sqrtm
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_seqhmm import FisherScoreTransformer, GaussianHMM, GaussianHMMClassifier

parametrize_config = pytest.mark.parametrize(
    "config", GAUSSIAN_CONFIGS.values(), ids=GAUSSIAN_CONFIGS
)


def make_transformer(**config):
    return FisherScoreTransformer(GaussianHMM(2, **config))


def perturb_parameter(model, parameter, index, step):
    """Add `step` to a logit, or `step` standardized units to a Gaussian parameter."""
    model = deepcopy(model)
    values = getattr(model, f"{parameter}_")
    if parameter in ("startprob", "transmat", "weights"):
        values[index] *= np.exp(step)
        values /= values.sum(axis=-1, keepdims=True)
        return model
    component, features = index[: model.means_.ndim - 1], index[model.means_.ndim - 1 :]
    covariance = get_mixture_parameters(model)[1][(*component, 0)[:2]]
    deviations = np.sqrt(np.diag(covariance))
    root = deviations[:, None] * sqrtm(covariance / np.outer(deviations, deviations))
    if parameter == "means":
        values[component] += step * root[:, features[0]]
        return model
    i, j = features[0], features[-1]
    delta = np.outer(root[:, i], root[:, j])
    delta = step * (delta + delta.T) / (np.sqrt(2) if i == j else 1)
    values[component] += delta if model.covariance_type == "full" else np.diag(delta)
    return model


def run_forward_backward(model, frames):
    log_densities = score_gaussian(model, frames)
    return forward_backward(model.startprob_, model.transmat_, log_densities)


@parametrize_config
@pytest.mark.parametrize("pattern", ["dense", "left-right"])
@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_scores_match_log_likelihood_gradient(rng, config, pattern, missing_rate):
    model = make_random_model(rng, 2, 3, pattern, **config)
    X = sample_sequences(model, [9, 40])
    X[0][1:-1][rng.random((7, 3)) < missing_rate] = np.nan
    transformer = FisherScoreTransformer(FrozenEstimator(model), normalize=False).fit(X)
    occupancies = [run_forward_backward(model, frames)[1].sum(axis=0) for frames in X]
    mean_occupancy = sum(occupancies) / 49
    assert_allclose(transformer.occupancy_.sum(axis=1), mean_occupancy)
    smoothed_occupancy = transformer.occupancy_ + 1e-3 / transformer.occupancy_.size

    expected = []
    for name in transformer.get_feature_names_out():
        parameter, *index = name.split("_")
        index = tuple(int(part.lstrip("x")) for part in index)
        if parameter == "occupancy":
            expected.append(
                ((occupancies[0] - 9 * mean_occupancy) / np.sqrt(mean_occupancy + 0.01))[index]
            )
            continue
        if parameter in ("means", "covariances"):
            information = smoothed_occupancy[index[0], index[1] if model.n_mix > 1 else 0]
        else:
            rate = 1 if parameter == "startprob" else smoothed_occupancy[index[0]].sum()
            information = rate * (getattr(model, f"{parameter}_")[index] + 0.01)
        score_plus, score_minus = (
            run_forward_backward(perturb_parameter(model, parameter, index, step), X[0])[0]
            for step in (1e-5, -1e-5)
        )
        expected.append((score_plus - score_minus) / 2e-5 / np.sqrt(information))
    assert_allclose(9 * transformer.transform(X)[0], expected, rtol=1e-6, atol=1e-6)


@parametrize_config
def test_single_frame_scores_have_unit_variance(rng, config):
    model = make_random_model(rng, 1, 3, separation=30, **config)
    X = model.sample(20_000, random_state=0)[0][:, None]
    transformer = FisherScoreTransformer(FrozenEstimator(model), normalize=False)
    rows = transformer.set_output(transform="pandas").fit_transform(X)
    assert_allclose(rows.filter(regex="means|cov").std(), 1, atol=0.06)


def test_normalization_is_signed_square_root_with_unit_norm(rng):
    X, _ = make_labelled_sequences(rng)
    raw = make_transformer().set_params(normalize=False).fit_transform(X)
    roots = np.sign(raw) * np.sqrt(np.abs(raw))
    expected = roots / np.linalg.norm(roots, axis=1, keepdims=True)
    assert_allclose(make_transformer().fit_transform(X), expected)


@parametrize_config
@given(power=st.integers(-8, 8), offset=st.floats(-1e3, 1e3))
def test_scores_are_invariant_to_scale_and_offset(config, power, offset):
    X, _ = make_labelled_sequences(np.random.default_rng(1), n_per_class=3)
    X_scaled = [(frames + offset) * [10.0**power, 1, 7] for frames in X]
    rows = [make_transformer(**config).fit_transform(sequences) for sequences in (X, X_scaled)]
    assert_allclose(*rows, atol=1e-4)


@parametrize_config
@pytest.mark.parametrize(
    "classifier", [LinearSVC(), LogisticRegression(solver="newton-cg")], ids=str
)
def test_default_linear_classifiers_are_accurate(rng, config, classifier):
    X, y = make_labelled_sequences(rng)
    pipeline = make_pipeline(make_transformer(**config), classifier)
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.9


def test_scores_depend_on_frame_order(rng):
    ramp = np.linspace(0, 1, 30)[:, None]
    X = [ramp[::direction] + rng.normal(0, 0.1, ramp.shape) for direction in (1, -1) * 15]
    pipeline = make_pipeline(FisherScoreTransformer(), LinearSVC())
    assert cross_val_score(pipeline, X, [0, 1] * 15, cv=3).mean() == 1


@parametrize_config
@pytest.mark.parametrize("fill_value", [0.0, np.nan])
def test_scores_are_invariant_to_padding(rng, config, fill_value):
    X, _ = make_labelled_sequences(rng)
    padded = [
        np.pad(frames, [rng.integers(0, 60, 2), (0, 0)], constant_values=fill_value) for frames in X
    ]
    expected = make_transformer(**config).fit_transform(X)
    rows = make_transformer(**config).fit_transform(padded)
    assert_allclose(rows[:, : expected.shape[1]], expected, atol=1e-9)
    assert rows.shape[1] == expected.shape[1] + (3 if fill_value == 0 else 0)


def test_constant_run_fraction_has_separate_column(rng):
    X = rng.normal(size=(4, 40, 2))
    X[0, 10:30, 1] = X[1, :, 1] = 3
    rows = make_transformer().set_output(transform="pandas").fit_transform(X)
    assert_allclose(rows["rests_x1"], [0.25, 0.5, 0, 0])
    unmasked = make_transformer().set_params(ignore_rests=False).fit(X)
    assert list(unmasked.get_feature_names_out()) == list(rows.columns[:-1])


@parametrize_config
def test_constant_feature_has_zero_scores(rng, config):
    X = rng.normal(size=(6, 50, 3))
    X[..., 1] = 4
    rows = make_transformer(**config).set_output(transform="pandas").fit_transform(X)
    assert not rows.filter(like="x1").any(axis=None)
    assert rows.filter(like="means_0").filter(like="x2").all(axis=None)


@parametrize_config
def test_degenerate_sequences_have_unit_norm(rng, config):
    X, _ = make_labelled_sequences(rng)
    degenerate = [X[0][:1], np.full((20, 3), np.nan), np.zeros((9, 3)), 1e100 * X[0]]
    rows = make_transformer(**config).fit(X).transform(degenerate)
    assert_allclose(np.linalg.norm(rows, axis=1), 1)


def test_scores_are_independent_of_batch(rng):
    model = make_random_model(rng, 4, 20, covariance_type="full")
    X = rng.normal(size=(300, 30, 20))
    transformer = FisherScoreTransformer(FrozenEstimator(model)).fit(X)
    rows = transformer.transform(X)
    assert_allclose(transformer.transform(X[-1:]), rows[-1:], atol=1e-10)


def test_frozen_model_matches_columns_by_name(rng):
    X = [pd.DataFrame(x, columns=[*"abc"]) for x in make_labelled_sequences(rng)[0]]
    shuffled = [frames[[*"cab"]] for frames in X]
    fitted = make_transformer().fit(X)
    frozen = FisherScoreTransformer(FrozenEstimator(fitted.estimator_)).fit(shuffled)
    assert_allclose(frozen.transform(shuffled), fitted.transform(X))
    assert frozen.get_feature_names_out()[-1] == "covariances_1_c"
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        fitted.get_feature_names_out([*"cab"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": GaussianHMMClassifier()}, "must be a GaussianHMM"),
        ({"estimator": FrozenEstimator(GaussianHMM())}, "Fit the GaussianHMM"),
        ({"normalize": "l2"}, "normalize"),
    ],
)
def test_invalid_parameters_raise(rng, parameters, message):
    with pytest.raises(ValueError, match=message):
        FisherScoreTransformer(**parameters).fit(rng.normal(size=(2, 9, 2)))
