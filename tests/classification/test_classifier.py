import numpy as np
import pytest
from factories import GAUSSIAN_CONFIGS, make_labelled_sequences
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB

from sklearn_seqhmm import GaussianHMM, GaussianHMMClassifier

parametrize_config = pytest.mark.parametrize(
    "config", GAUSSIAN_CONFIGS.values(), ids=GAUSSIAN_CONFIGS
)


@pytest.fixture
def dataset(rng):
    return make_labelled_sequences(rng)


def test_predictions_match_map_rule_and_equation_13(dataset):
    X, y = dataset
    model = GaussianHMMClassifier(2, priors=[0.2, 0.3, 0.5]).fit(X, y)
    joint = np.transpose([e.score_samples(X) for e in model.estimators_])
    joint += np.log([0.2, 0.3, 0.5])
    assert_allclose(model.predict_joint_log_proba(X), joint)
    assert_allclose(model.predict_proba(X), softmax(joint / model.temperature_, axis=1))
    assert_array_equal(model.predict(X), y)
    others = np.transpose([logsumexp(np.delete(joint, k, 1), axis=1) for k in range(3)])
    lengths = np.array([[len(x)] for x in X])
    assert_allclose(model.decision_function(X), (joint - others) / lengths, rtol=1e-9)


def test_single_state_on_single_frames_matches_naive_bayes(rng):
    y = rng.integers(2, size=600)
    table = rng.normal(size=(600, 3)) + 0.7 * y[:, None]
    model = GaussianHMMClassifier(1).fit(table[:, None], y)
    expected = GaussianNB(var_smoothing=0).fit(table, y).predict_joint_log_proba(table)
    assert_allclose(model.predict_joint_log_proba(table[:, None]), expected)
    assert_allclose(model.decision_function(table[:, None]), np.diff(expected)[:, 0])


@pytest.mark.parametrize("labels", [("bus", "tram"), (1, 257), (True, False)])
def test_predict_preserves_label_dtype(rng, labels):
    X, y = make_labelled_sequences(rng, labels=labels)
    predicted = GaussianHMMClassifier(2).fit(X, y.tolist()).predict(X)
    assert predicted.dtype == y.dtype
    assert_array_equal(predicted, y)


@pytest.mark.parametrize(("priors", "expected"), [(None, [0.25, 0.75]), ("uniform", [0.5, 0.5])])
def test_priors_set_class_prior(rng, priors, expected):
    model = GaussianHMMClassifier(1, priors=priors).fit(rng.normal(size=(4, 9, 1)), list("abbb"))
    assert_allclose(model.class_prior_, expected)


@parametrize_config
def test_class_with_fewer_frames_than_states_is_recalled(dataset, config):
    X, y = dataset
    model = GaussianHMMClassifier(**config).fit([*X, X[0][:2] + 30], [*y, "tiny"])
    assert model.predict([X[0][:2] + 30, X[0]]).tolist() == ["tiny", "a"]


@parametrize_config
@pytest.mark.parametrize("value", [0.0, 0.1, -3e9])
def test_fit_is_invariant_to_constant_column(dataset, config, value):
    X, y = dataset
    X_extended = [np.insert(x, 1, value, axis=1) for x in X]
    expected, actual = (
        GaussianHMMClassifier(2, **config).fit(x, y).predict_log_proba(x) for x in (X, X_extended)
    )
    assert_allclose(expected, actual, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("ignore_rests", [True, False])
def test_column_constant_in_one_class_has_bounded_effect(rng, ignore_rests):
    X, y = rng.normal(size=(40, 50, 2)), np.arange(40) % 2
    X[y == 1, :, 1] = 0
    model = GaussianHMMClassifier(1, ignore_rests=ignore_rests).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.decision_function(X).max() < 5


def make_noisy_classes(rng, n):
    y = np.arange(n) % 3
    return [rng.normal(3 + 0.4 * k, 1, (60, 4)) for k in y], y


CONSTANT_RUNS = {
    "padding": lambda x: np.vstack([x, np.zeros((150, 4))]),
    "repeated frame": lambda x: x.repeat([1] * 30 + [150] + [1] * 29, axis=0),
    "one sensor": lambda x: np.where((np.arange(60) > 9)[:, None] & (np.arange(4) == 0), 3, x),
}


@parametrize_config
@pytest.mark.parametrize("add_constant_run", CONSTANT_RUNS.values(), ids=CONSTANT_RUNS)
def test_constant_runs_do_not_bias_prediction(rng, config, add_constant_run):
    (X, y), (test, y_true) = make_noisy_classes(rng, 60), make_noisy_classes(rng, 60)
    X = [
        add_constant_run(x) if k == 0 and i % 2 else x
        for i, (x, k) in enumerate(zip(X, y, strict=True))
    ]
    model = GaussianHMMClassifier(2, **config).fit(X, y)
    assert model.score(list(map(add_constant_run, test)), y_true) > 0.85


def test_unmasked_constant_runs_bias_prediction(rng):
    X, y = make_noisy_classes(rng, 30)
    padded = list(map(CONSTANT_RUNS["padding"], X))
    model = GaussianHMMClassifier(2, ignore_rests=False, mmi_iter=0).fit([padded[0], *X[1:]], y)
    assert not model.predict(padded).any()


def test_binary_and_piecewise_constant_features_are_not_masked(rng):
    y = np.arange(40) % 2
    X = [np.c_[rng.random(60) < 0.05 + 0.3 * k, rng.normal(k, 1, 6).repeat(10)] for k in y]
    model = GaussianHMMClassifier(2).fit(X, y)
    assert model.rest_features_.size == 0


@pytest.mark.parametrize("covariance_type", ["diag", "full"])
def test_mmi_improves_misspecified_model(rng, covariance_type):
    def make_dataset(n):  # class 0 is a mixture, so one Gaussian is misspecified
        y = np.arange(n) % 2
        shifts = np.where(y, 1.0, rng.choice([0, 4.0], n, p=[0.9, 0.1]))
        return rng.normal(size=(n, 10, 2)) + shifts[:, None, None] * [1, 0], y

    (X, y), test = make_dataset(2000), make_dataset(2000)
    scores = [
        GaussianHMMClassifier(1, covariance_type=covariance_type, mmi_iter=n).fit(X, y).score(*test)
        for n in (0, 10)
    ]
    assert scores[0] + 0.01 < scores[1]


def test_init_accepts_hmm_or_classifier(dataset):
    X, y = dataset
    shared = GaussianHMM(3).fit(X)
    adapted = GaussianHMMClassifier(init=shared, fixed=["covariances"]).fit(X, y)
    assert_array_equal(adapted.estimators_[1].covariances_, shared.covariances_)
    resumed = clone(GaussianHMMClassifier(init=adapted, max_iter=1, tol=0)).fit(X, y)
    assert resumed.estimators_[2].history_[0] > adapted.estimators_[2].history_[-1]


def test_non_convergence_warns_once(dataset):
    with pytest.warns(ConvergenceWarning, match="3 of the 3") as caught:
        assert not GaussianHMMClassifier(max_iter=1, tol=1e-12).fit(*dataset).converged_
    assert len(caught) == 1


def test_invalid_classes_priors_and_zero_likelihood_raise(dataset):
    X, y = dataset
    model = GaussianHMMClassifier(2)
    with pytest.raises(ValueError, match="one class only, 'a'"):
        model.fit(X, ["a"] * len(X))
    with pytest.raises(ValueError, match=r"priors must have shape \(3,\)"):
        GaussianHMMClassifier(priors=[0.5, 0.5]).fit(X, y)
    with pytest.raises(ValueError, match="Sequence 1 has probability zero in every class"):
        GaussianHMMClassifier(2, outliers=None).fit(X, y).predict([X[0], X[1] * 1e200])
