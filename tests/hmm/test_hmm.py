"""Per-column emission families, their nested parameters, and user-defined families."""

import numpy as np
import pandas as pd
import pytest
import reference
from families import CASES, CHAIN, Laplace
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity

from sklearn_seqhmm import (
    HMM,
    CategoricalHMM,
    GaussianHMM,
    GaussianHMMClassifier,
    HMMClassifier,
    SensoryMotorHMM,
)
from sklearn_seqhmm.emissions import Categorical, Gaussian

MIXED_FAMILIES = {"side": Categorical(), ("x", "y"): Gaussian("full")}


def make_table(seed, n_frames=150):
    frames = CASES["mixed"].sample_sequences(n_frames, seed=seed)[0]
    columns = {"x": frames[:, 0], "y": frames[:, 2], "note": "unread"}
    columns["side"] = np.array(["left", "mid", "right"])[frames[:, 3].astype(int)]
    return pd.DataFrame({"day": pd.date_range("2020", periods=n_frames), **columns})


@pytest.fixture(scope="module")
def fitted_model():
    return HMM(emissions=MIXED_FAMILIES).fit([make_table(0), make_table(1)])


def test_columns_are_matched_by_name_and_extras_ignored(fitted_model):
    table = make_table(2)
    expected = fitted_model.score([table])
    assert list(fitted_model.emissions_) == list(MIXED_FAMILIES)
    assert not hasattr(MIXED_FAMILIES["side"], "categories_")
    assert fitted_model.score([table[["y", "side", "x"]]]) == expected
    assert fitted_model.score([table.to_numpy()]) == expected
    frames, _ = fitted_model.sample(9, 0)
    assert pd.isna(frames[:, [0, 3]]).all()
    assert np.isfinite(fitted_model.score([frames]))
    with pytest.raises(ValueError, match=r"Missing: \['x'\]"):
        fitted_model.score([table.drop(columns="x")])


def test_integer_key_is_table_label_or_array_index(rng):
    frames = rng.normal([0, 10], size=(50, 2))
    model = HMM(1, emissions={0: Gaussian()})
    assert model.fit([frames]).emissions_[0].means_ < 1
    assert model.fit([pd.DataFrame(frames, columns=[1, 0])]).emissions_[0].means_ > 9


def test_from_parameters_accepts_named_columns(fitted_model):
    model = HMM.from_parameters(
        fitted_model.startprob_, fitted_model.transmat_, fitted_model.emissions_
    )
    table = make_table(2)[["x", "side", "y"]]
    assert model.score([table]) == pytest.approx(fitted_model.score([table]))
    assert HMM(init=model).fit([table]).score([table]) > model.score([table])


@pytest.mark.parametrize(
    ("emissions", "message"),
    [
        ({"z": Gaussian()}, "names the column 'z'"),
        ({"x": Gaussian(), ("x", "y"): Gaussian()}, "'x' more than one family"),
        ({}, "must have some columns"),
        (Gaussian, "must be a family"),
        ({"x": "gaussian"}, "must be a family"),
        ({"side": Gaussian()}, "Column 'side'"),
        ({"x": Categorical()}, "Column 'x' holds fractions"),
        ({"x": GaussianMixture()}, "GaussianMixture cannot be a family"),
    ],
)
def test_invalid_emissions_raise(emissions, message):
    with pytest.raises(ValueError, match=message):
        HMM(emissions=emissions).fit([make_table(0)])


def test_incompatible_emission_parameters_raise(fitted_model):
    with pytest.raises(ValueError, match="has no values"):
        HMM.from_parameters(*CHAIN, Gaussian())
    with pytest.raises(ValueError, match="is for 2 states"):
        HMM.from_parameters([1], [[1]], CASES["diag"].true_emissions)
    with pytest.raises(ValueError, match="init has other families"):
        HMM(emissions={"x": Gaussian()}, init=fitted_model).fit([make_table(0)])


def test_grid_search_sets_nested_family_parameters():
    X, name = [make_table(seed) for seed in range(4)], "emissions__x+y__covariance_type"
    model = HMM(emissions=MIXED_FAMILIES, n_init=1)
    assert model.get_params()[name] == "full"
    grid = {name: ["spherical", "full"], "emissions__side": [Categorical(1.0)]}
    best = GridSearchCV(model, grid, cv=2).fit(X).best_estimator_
    assert best.emissions_["x", "y"].covariance_type_ == "full"
    assert best.emissions_["side"].alpha == 1
    model.set_params(**{name: "tied"})
    assert MIXED_FAMILIES["x", "y"].covariance_type == "full"
    nested = HMMClassifier(model).set_params(estimator__emissions__side__alpha=3)
    assert clone(nested).estimator.emissions["side"].alpha == 3
    with pytest.raises(ValueError, match="no such family"):
        model.set_params(emissions__z__alpha=1)


@pytest.mark.parametrize(
    ("preset", "name"), [(GaussianHMM(2), "diag"), (CategoricalHMM(2), "categorical")]
)
def test_preset_matches_general_hmm(preset, name):
    X = CASES[name].sample_sequences(200)
    general = CASES[name].make_model().fit(X)
    assert preset.fit(X).score(X) == general.score(X)
    assert HMM.from_parameters(*CHAIN, preset.emissions_).n_parameters_ == general.n_parameters_


@pytest.mark.parametrize("covariance_type", ["tied", "spherical"])
def test_tied_and_spherical_updates_match_reference(covariance_type):
    X, true_model = (
        CASES[covariance_type].sample_sequences(500),
        CASES[covariance_type].true_model,
    )
    model = GaussianHMM.from_parameters(
        *CHAIN,
        true_model.emissions_.means_,
        true_model.emissions_.covariances_,
        covariance_type=covariance_type,
    )
    matrices = reference.run_em_step(model, X)[3][:, 0]
    updated = GaussianHMM(init=model, max_iter=1, tol=0).fit(X)
    weights = model.predict_proba(X)[0].sum(axis=0)
    expected = {
        "tied": [np.average(matrices, 0, weights)] * 2,
        "spherical": matrices.trace(axis1=1, axis2=2)[:, None] / [2, 2],
    }
    assert_allclose(updated.covariances_, expected[covariance_type])
    assert updated.covariance_type_ == covariance_type
    assert updated.n_parameters_ == 7 + {"tied": 3, "spherical": 2}[covariance_type]


@pytest.mark.parametrize("covariance_type", ["tied", "spherical"])
@pytest.mark.parametrize("n_mix", [1, 2])
def test_fit_preserves_covariance_constraint(rng, covariance_type, n_mix):
    levels = np.tile(np.arange(5).repeat(20), 4)
    frames = np.column_stack([rng.normal(6 * levels[:, None], 1, (400, 2)), 0 * levels])
    model = GaussianHMM(5, covariance_type=covariance_type, n_mix=n_mix, n_init=1).fit([frames])
    assert (model.predict([frames])[0] == levels).mean() > 0.99
    covariances = model.covariances_
    if covariance_type == "tied":
        assert np.ptp(covariances.reshape(-1, 3, 3), axis=0).max() < 1e-12
    else:
        assert_allclose(covariances[..., 0], covariances[..., 1])


def test_mixture_sizes_are_per_column():
    X = [make_table(0, 400)]
    families = {"side": Categorical(), "x": Gaussian(n_mix=2), "y": Gaussian(n_mix=3)}
    model = HMM(emissions=families, n_init=1).fit(X)
    assert [model.emissions_[key].weights_.shape for key in "xy"] == [(2, 2), (2, 3)]


def test_bic_requires_family_parameter_count():
    X = CASES["custom"].sample_sequences(80)
    model = HMM(emissions=KernelDensity(bandwidth=0.5), n_init=1, tol=0.01).fit(X)
    assert model.sample(5, 0)[0].shape == (5, 1)
    with pytest.raises(ValueError, match="n_parameters_"):
        model.bic(X)


def test_classifier_shares_categories_between_classes():
    model = HMMClassifier(HMM(1, emissions=Categorical())).fit(["AAB", "CCB"], [0, 1])
    assert np.isfinite(model.predict_joint_log_proba(["AAC"])).all()
    for call in (lambda: model.predict(["AX"]), lambda: model.start_stream().update("X")):
        with pytest.warns(UserWarning, match="unseen"):
            call()


def test_gaussian_classifier_matches_general_classifier():
    X = [x + k // 6 for k, x in enumerate(CASES["diag"].sample_sequences(*[40] * 12))]
    y = np.arange(12) // 6
    preset = GaussianHMMClassifier(2, mmi_iter=0).fit(X, y)
    general = HMMClassifier().fit(X, y)
    assert_array_equal(general.predict_proba(X), preset.predict_proba(X))
    with pytest.raises(ValueError, match="must be an HMM"):
        HMMClassifier(Gaussian()).fit(X, y)


def test_minority_augmentation_affects_only_continuous_columns():
    X = [make_table(seed, 30) for seed in range(21)]
    X[0] = X[0].assign(side="mid")
    model = HMMClassifier(HMM(1, emissions=MIXED_FAMILIES)).fit(X, [0] + [1] * 20)
    minority, majority = (estimator.emissions_ for estimator in model.estimators_)
    assert minority["side"].probabilities_[0][0, 1] > 0.99
    assert_allclose(minority["x", "y"].covariances_, majority["x", "y"].covariances_, rtol=0.4)


def test_sensory_motor_combines_custom_and_default_emissions():
    X, y = zip(*(CASES["mixed"].true_model.sample(300, seed) for seed in range(2)), strict=True)
    options = {"continuous_features": [0, 2], "motor_features": [1, 2]}
    model = SensoryMotorHMM(1, emissions={1: Laplace()}, **options).fit(X, y)
    assert len(model.emissions_[1].estimators_) == 2
    assert model.score([X[0][:, [0, 3]]], y[:1]) > 0.9
    actions = model.predict_motor(X, "sample", 0)[0]
    assert np.median(actions[y[0] == 1, 0]) == pytest.approx(5, abs=0.4)
    model.set_params(emissions={(0, 1): Gaussian("full")}).fit(X, y)
    assert model.score([X[0][:, [0, 3]]], y[:1]) > 0.9
    with pytest.raises(ValueError, match="motor and sensory columns together"):
        model.set_params(emissions={(0, 1): Laplace()}).fit(X, y)
