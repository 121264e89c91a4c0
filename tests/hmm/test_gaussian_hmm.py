import numpy as np
import pytest
from factories import GAUSSIAN_CONFIGS, make_random_model, make_sticky_model, sample_sequences
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

from sklearn_seqhmm import GaussianHMM

parametrize_config = pytest.mark.parametrize(
    "config", GAUSSIAN_CONFIGS.values(), ids=GAUSSIAN_CONFIGS
)
CONFIG_STRATEGY = st.sampled_from(list(GAUSSIAN_CONFIGS.values()))
TOPOLOGY_STRATEGY = st.sampled_from(["ergodic", "left-right"])


@pytest.fixture
def two_level_frames(rng):
    return np.repeat([0.0, 5.0], 100)[:, None] + rng.normal(size=(200, 1))


def assert_valid_model(model, X):
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert model.startprob_.sum() == pytest.approx(1)
    assert np.isfinite(model.score_samples(X)).all()
    assert_allclose(np.concatenate(model.predict_proba(X)).sum(axis=1), 1)
    assert [len(path) for path in model.predict(X)] == [len(x) for x in X]
    assert np.isfinite(model.sample(5, random_state=0)[0]).all()


def make_degenerate_datasets(rng):
    x = rng.normal(size=(120, 1))
    return {
        "final outlier": [np.append(x[:50], [[100.0]], axis=0)],
        "three-frame sequences": list(rng.normal(size=(10, 3, 2))),
        "one-frame sequences": list(rng.normal(size=(20, 1, 2))),
        "a single frame": [x[:1]],
        "exact zeros": [np.append(np.zeros((60, 1)), x[:60] + 5, axis=0)],
        "collinear and huge": [1e8 * np.hstack([x, 2 * x])],
        "all constant": [np.full((30, 2), 0.1)],
        "a column never observed": [np.hstack([x, np.full_like(x, np.nan)])],
        "more features than frames": [rng.normal(size=(6, 40))],
    }


@parametrize_config
@pytest.mark.parametrize("topology", ["ergodic", "left-right"])
@pytest.mark.parametrize("name", make_degenerate_datasets(np.random.default_rng()))
def test_degenerate_data_gives_valid_model(rng, name, topology, config):
    X = make_degenerate_datasets(rng)[name]
    assert_valid_model(GaussianHMM(4, topology=topology, **config).fit(X), X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    X=st.integers(1, 3).flatmap(
        lambda width: st.lists(
            arrays(
                float,
                st.tuples(st.integers(1, 25), st.just(width)),
                elements=st.floats(-1e100, 1e100) | st.floats(-9, 9) | st.just(np.nan),
            ),
            min_size=1,
            max_size=3,
        )
    ),
    n_states=st.integers(1, 5),
    config=CONFIG_STRATEGY,
    topology=TOPOLOGY_STRATEGY,
)
def test_arbitrary_finite_data_gives_valid_model(X, n_states, config, topology):
    assert_valid_model(GaussianHMM(n_states, topology=topology, **config).fit(X), X)


@given(
    seed=st.integers(0, 999),
    config=CONFIG_STRATEGY,
    topology=TOPOLOGY_STRATEGY,
    has_missing=st.booleans(),
    tol=st.sampled_from([0, "auto"]),
)
def test_objective_is_monotonic(seed, config, topology, has_missing, tol):
    rng = np.random.default_rng(seed)
    X = sample_sequences(make_random_model(rng, 3, 3), rng.integers(1, 40, 4), seed)
    X[0][: seed % 20] = 0
    X[1][rng.random(X[1].shape) < 0.3 * has_missing] = np.nan
    model = GaussianHMM(3, topology=topology, n_init=2, tol=tol, **config)
    model.set_params(max_iter=1000 if tol else 15).fit(X)
    assert model.n_iter_ == len(model.history_)
    assert tol or model.n_iter_ == 15
    assert (np.diff(model.history_) > -1e-8 * np.abs(model.history_).max()).all()


@given(
    seed=st.integers(0, 999),
    config=CONFIG_STRATEGY,
    topology=TOPOLOGY_STRATEGY,
    powers=st.lists(st.integers(-30, 30), min_size=2, max_size=2),
    offset=st.sampled_from([0, -3, 1e5]),
)
def test_states_are_invariant_to_scale_and_offset(seed, config, topology, powers, offset):
    X = sample_sequences(
        make_random_model(np.random.default_rng(seed), 3, 2, separation=3), [90, 70], seed
    )
    X_scaled = [(x + offset) * 10.0 ** np.array(powers) for x in X]
    expected, actual = (
        GaussianHMM(3, topology=topology, **config).fit(x).predict(x) for x in (X, X_scaled)
    )
    assert_array_equal(np.concatenate(expected), np.concatenate(actual))


@pytest.mark.parametrize("transform", [lambda x: x * 0.001, lambda x: x + 1e8])
def test_two_levels_are_recovered_at_any_scale(two_level_frames, transform):
    states = (
        GaussianHMM(2).fit([transform(two_level_frames)]).predict([transform(two_level_frames)])[0]
    )
    assert_array_equal(states, np.repeat([0, 1], 100))


def test_zero_occupancy_state_gives_valid_model(two_level_frames):
    model = GaussianHMM(init=make_sticky_model([[0.0], [5], [1000]])).fit([two_level_frames])
    assert_valid_model(model, [two_level_frames])
    assert_allclose(model.means_[:2, 0], [0, 5], atol=0.3)


@parametrize_config
def test_variances_respect_floor(rng, config):
    X = make_degenerate_datasets(rng)["exact zeros"]
    assert GaussianHMM(2, **config).fit(X).covariances_.min() >= 0.999e-3 * X[0].var()


@pytest.mark.parametrize("distance", [1e3, 1e5])
def test_distant_level_does_not_raise_variance_floor(rng, two_level_frames, distance):
    X = [two_level_frames, distance + rng.normal(size=(3, 1))]
    model = GaussianHMM(3).fit(X)
    assert_allclose(np.sort(model.means_[:, 0])[:2], [0, 5], atol=0.3)
    assert model.covariances_.max() < 2


@pytest.mark.parametrize("seed", range(20))
def test_three_levels_are_recovered(seed):
    rng = np.random.default_rng(seed)
    X = [5.0 * rng.integers(3, size=30).repeat(10)[:, None] + rng.normal(size=(300, 1))]
    assert_allclose(np.sort(GaussianHMM(3).fit(X).means_[:, 0]), [0, 5, 10], atol=0.6)


TRUE_MODELS = {
    "uneven levels": lambda rng: make_sticky_model([[0.0], [5], [10], [100]]),
    "scattered": lambda rng: make_sticky_model(3 * rng.normal(size=(7, 3))),
    "one feature of many": lambda rng: make_sticky_model(np.c_[[0, 4, 8], np.zeros((3, 19))]),
    "one of very many": lambda rng: make_sticky_model(np.c_[[0, 6], np.zeros((2, 210))]),
    "variance alone": lambda rng: make_sticky_model([[0.0], [0]], [[1.0], [5]], 0.97),
    "mixtures": lambda rng: make_sticky_model(4 * rng.normal(size=(3, 2, 3))),
}


@pytest.mark.parametrize("name", TRUE_MODELS)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_init", [1, "auto"])
def test_fit_reaches_true_log_likelihood(name, seed, n_init):
    true_model = TRUE_MODELS[name](np.random.default_rng(seed))
    X = sample_sequences(true_model, [300] * 6, 10 * seed)
    model = clone(true_model).set_params(n_init=n_init)
    assert model.fit(X).score(X) > true_model.score(X) - 0.01


@pytest.mark.parametrize("seed", range(5))
def test_left_right_means_are_ordered(seed):
    rng = np.random.default_rng(seed)
    X = [np.repeat([0.0, 4, 8, 12], rng.integers(5, 20, 4))[:, None] for _ in range(5)]
    X = [x + rng.normal(size=x.shape) for x in X]
    model = clone(GaussianHMM(4, topology="left-right")).fit(X)
    assert_allclose(model.means_[:, 0], [0, 4, 8, 12], atol=0.6)
    assert_array_equal(model.transmat_ > 0, np.eye(4) + np.eye(4, k=1))
    assert_array_equal(model.startprob_, [1, 0, 0, 0])


@parametrize_config
def test_fit_respects_cyclic_topology_mask(config):
    mask = (np.eye(4) + np.roll(np.eye(4), 1, axis=1)).astype(bool)
    true_model = GaussianHMM.from_parameters(
        np.ones(4) / 4, mask * (0.1 + 0.8 * np.eye(4)), [[0], [10], [5], [15]], np.ones((4, 1))
    )
    X = sample_sequences(true_model, [400] * 3)
    model = clone(GaussianHMM(4, topology=mask, **config)).fit(X)
    assert_array_equal(model.transmat_ > 0, mask)
    assert model.score(X) > true_model.score(X) - 0.01


@pytest.mark.parametrize("params", [{}, {"tol": 1e-8, "n_init": 2}])
def test_non_convergence_warns_once(rng, params):
    X = sample_sequences(make_random_model(rng, 4, 2), [500])
    with pytest.warns(ConvergenceWarning) as caught:
        model = GaussianHMM(4, max_iter=2, **params).fit(X)
    assert (len(caught), model.converged_, model.n_iter_) == (1, False, 2)
    assert GaussianHMM(4).fit(X).converged_


@parametrize_config
def test_multi_start_is_seeded_and_no_worse_than_single_start(rng, config):
    X = sample_sequences(make_random_model(rng, 4, 2), [200, 200])
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (GaussianHMM(4, n_init=3, random_state=1, **config).fit(X) for _ in "ab")
    first.sample(3), GaussianHMM(n_init=2).fit(X).sample(3)
    assert_array_equal(np.random.get_state()[1], global_state)  # noqa: NPY002
    assert_array_equal(first.means_, second.means_)
    assert first.history_[-1] >= GaussianHMM(4, n_init=1, **config).fit(X).history_[-1]


def test_refit_resets_attributes_and_accepts_read_only_input(rng):
    model = GaussianHMM(2, n_mix=2).fit(rng.normal(size=(3, 40, 2)))
    X = rng.normal(size=(3, 40, 5))
    X.flags.writeable = False
    model.set_params(n_mix=1).fit(X)
    assert not hasattr(model, "weights_")
    assert_array_equal(model.means_, GaussianHMM(2).fit(X).means_)


def test_init_supports_clone_and_grid_search(two_level_frames):
    initial = make_sticky_model([[1.0], [4]])
    model = clone(GaussianHMM(init=initial, max_iter=4, tol=0)).fit([two_level_frames])
    intermediate = GaussianHMM(init=initial, max_iter=2, tol=0).fit([two_level_frames])
    resumed = GaussianHMM(init=intermediate, max_iter=2, tol=0).fit([two_level_frames])
    assert_allclose(model.means_, resumed.means_)
    assert_array_equal(initial.means_, [[1], [4]])
    grid = {"init": [FrozenEstimator(initial), "auto"]}
    search = GridSearchCV(GaussianHMM(2), grid, cv=2, error_score="raise")
    assert (
        np.ptp(search.fit([two_level_frames, two_level_frames]).cv_results_["mean_test_score"])
        < 1e-3
    )


@parametrize_config
@pytest.mark.parametrize("fixed_name", ["startprob", "transmat", "means", "covariances"])
def test_fixed_parameters_are_not_updated(rng, config, fixed_name):
    initial = make_random_model(rng, 2, 2, **config)
    X = sample_sequences(make_random_model(rng, 2, 2), [200])
    model = GaussianHMM(init=initial, fixed=[fixed_name], max_iter=5, tol=0).fit(X)
    for name in ["startprob", "transmat", "means", "covariances"]:
        is_unchanged = np.array_equal(getattr(model, name + "_"), getattr(initial, name + "_"))
        assert is_unchanged == (name == fixed_name)
    assert np.diff(model.history_).min() > 0


@parametrize_config
def test_fit_with_missing_values_recovers_model(rng, config):
    true_model = make_random_model(rng, 2, 3, separation=3.0, **config)
    X = sample_sequences(true_model, [3000])
    incomplete = np.where(rng.random(X[0].shape) < 0.4, np.nan, X[0])
    assert (
        GaussianHMM(init=true_model, tol=1e-5).fit([incomplete]).score(X)
        > true_model.score(X) - 0.03
    )


def test_shrinkage_regularizes_full_covariances(rng):
    true_model = make_random_model(rng, 1, 20, covariance_type="full")
    train, test = sample_sequences(true_model, [25, 2000])
    full, diag = (GaussianHMM(1, covariance_type=c).fit([train]) for c in ("full", "diag"))
    assert full.score([test]) > diag.score([test]) - 0.5


@parametrize_config
def test_samples_match_parameters(rng, config):
    model = make_random_model(rng, 2, 2, **config)
    frames, states = model.sample(60_000, random_state=0)
    assert np.mean(states[1:][states[:-1] == 0]) == pytest.approx(model.transmat_[0, 1], abs=0.02)
    refit = GaussianHMM(init=model, max_iter=1, tol=0).fit([frames])
    assert_allclose(refit.means_, model.means_, atol=0.05)
    assert_allclose(refit.covariances_, model.covariances_, atol=0.1)


@pytest.mark.parametrize(
    ("params", "n_free"),
    [
        ({}, 2 + 6 + 6 + 6),
        ({"topology": "left-right"}, 0 + 2 + 6 + 6),
        ({"covariance_type": "full", "n_mix": 2}, 2 + 6 + 12 + 18 + 3),
    ],
)
def test_information_criteria_count_free_parameters(rng, params, n_free):
    X = rng.normal(size=(4, 50, 2))
    model = GaussianHMM(3, **params).fit(X)
    deviance = -2 * model.score(X) * 200
    assert model.aic(X) == pytest.approx(deviance + 2 * n_free)
    assert model.bic(X) == pytest.approx(deviance + np.log(200) * n_free)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_states": 10**6}, "n_states must be from 1 to 4096"),
        ({"n_states": 2.5}, "n_states must be an integer"),
        ({"n_states": 4096, "n_mix": 4096}, "past the limit"),
        ({"covariance_type": "banded"}, "covariance_type"),
        ({"topology": "ring"}, "topology"),
        ({"topology": np.ones((3, 3))}, r"shape \(8, 8\)"),
        ({"n_states": 2, "topology": [[1, 1], [0, 0]]}, "out of state 1"),
        ({"init": GaussianHMM()}, "FrozenEstimator"),
        ({"fixed": ["means"]}, "pass a fitted model as init"),
        ({"tol": -1}, "tol"),
        ({"tol": "tight"}, "tol, unless it is 'auto'"),
        ({"n_init": 0}, "n_init, unless it is 'auto'"),
        ({"start": "first"}, "start must be one of 'auto', 'free'"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_parameters_raise(rng, params, message):
    with pytest.raises(ValueError, match=message):
        GaussianHMM(**params).fit(rng.normal(size=(2, 9, 2)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"startprob": [0.5, 0.6]}, "startprob must hold probabilities"),
        ({"transmat": [[1.0]]}, "transmat must have shape"),
        ({"means": [0, 1]}, "means must have shape"),
        ({"means": [[0, np.nan]] * 2}, "finite"),
        ({"covariances": [[1, 0]] * 2}, "positive"),
        ({"covariances": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]]] * 2}, "symmetric"),
        ({"n_states": 3}, "n_states=2"),
        ({"topology": "left-right"}, "forbids"),
    ],
)
def test_from_parameters_rejects_invalid_values(changes, message):
    half, ones = np.full((2, 2), 0.5), np.ones((2, 2))
    parameters = {"startprob": half[0], "transmat": half, "means": ones, "covariances": ones}
    with pytest.raises(ValueError, match=message):
        GaussianHMM.from_parameters(**parameters | changes)


def test_variance_overflow_raises():
    with pytest.raises(ValueError, match="Feature 0 spreads over more than"):
        GaussianHMM().fit([[[1e200], [-1e200]]])


def test_verbose_controls_output(two_level_frames, capsys):
    GaussianHMM(2, verbose=2).fit([two_level_frames])
    assert "2 states, Baum-Welch iteration 1" in capsys.readouterr().out
    GaussianHMM(2, verbose=1).fit([two_level_frames])
    assert "GaussianHMM, search:   0%|" in capsys.readouterr().err
    GaussianHMM(2).fit([two_level_frames])
    assert capsys.readouterr() == ("", "")
