import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import jaccard_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_seqhmm import ForneyListClassifier, GaussianHMMClassifier
from sklearn_seqhmm._data.ragged import make_ragged_array
from sklearn_seqhmm.metrics import make_detection_rate_scorer, make_false_entries_scorer

CLASSES = np.array(["bus", "car", "tram", "van"])


def make_recordings(n, seed=0, separation=0.3, n_classes=4):
    rng = np.random.default_rng(seed)
    codes = np.arange(n) % n_classes
    X = make_ragged_array(rng.normal(separation * c, 1, (rng.integers(5, 30), 2)) for c in codes)
    return X, CLASSES[codes]


def to_indicator(y):
    return (y[:, None] == CLASSES).astype(int)


def make_list_classifier(**params):
    return ForneyListClassifier(GaussianHMMClassifier(1), **params)


def compute_false_entry_rate(scores, y_indicator, threshold):
    return ((scores > threshold) & (y_indicator == 0)).sum() / len(scores)


def assert_lowest_threshold(model, scores, y_indicator):
    just_below = np.nextafter(model.threshold_, -np.inf)
    assert (
        compute_false_entry_rate(scores, y_indicator, model.threshold_) <= model.max_false_entries
    )
    assert compute_false_entry_rate(scores, y_indicator, just_below) > model.max_false_entries


X, y = make_recordings(80)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("separation", [0.3, 40.0])
def test_decision_function_matches_equation_13(separation, n_classes):
    X, y = make_recordings(20, separation=separation, n_classes=n_classes)
    model = make_list_classifier(threshold=-0.1).set_params(estimator__outliers=None).fit(X, y)
    joint = model.estimator_.predict_joint_log_proba(X)
    expected = [
        [(row[j] - logsumexp(np.delete(row, j))) / len(x) for j in range(n_classes)]
        for row, x in zip(joint, X, strict=True)
    ]
    scores = model.decision_function(X)
    assert_allclose(scores, expected, rtol=1e-9)
    assert np.isfinite(scores).all()
    assert_array_equal(scores.argsort(axis=1), joint.argsort(axis=1))
    assert_array_equal(model.predict(X), scores > -0.1)
    assert (np.ptp(joint, axis=1).min() > 1000) == (separation > 1)


def test_false_entry_bound_holds_on_test_data():
    model = make_list_classifier(max_false_entries=0.5).fit(*make_recordings(600))
    test_data = make_recordings(2000, seed=1)
    assert -make_false_entries_scorer()(model, *test_data) == pytest.approx(0.5, abs=0.06)


def test_false_entry_bound_holds_for_sorted_recordings():
    def make_sorted_recordings(seed):
        X, y = make_recordings(600, seed, separation=1.0)
        return make_ragged_array(x + np.array([0, 20]) * (i >= 480) for i, x in enumerate(X)), y

    model = ForneyListClassifier(GaussianHMMClassifier(2), max_false_entries=0.5)
    false_entry_rate = -make_false_entries_scorer()(
        model.fit(*make_sorted_recordings(0)), *make_sorted_recordings(1)
    )
    assert false_entry_rate == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("bound", [0, 0.35, 1.0])
def test_threshold_is_minimal_on_out_of_fold_scores(bound):
    model = make_list_classifier(max_false_entries=bound).fit(X, y)
    cv = StratifiedKFold(5, shuffle=True, random_state=0)
    scores = cross_val_predict(make_list_classifier(), X, y, cv=cv, method="decision_function")
    assert_lowest_threshold(model, scores, to_indicator(y))


def test_unreachable_bound_lists_every_class():
    assert make_list_classifier(max_false_entries=3).fit(X, y).predict(X).all()


def test_multilabel_rows_affect_only_threshold():
    y_indicator = to_indicator(y)
    y_indicator[:10, 0] = y_indicator[:10, 1] = 1
    y_indicator[10] = 0
    cv = KFold(4, shuffle=True, random_state=0)
    model = make_list_classifier(max_false_entries=0.4, cv=cv).fit(X, y_indicator)
    single_label_model = make_list_classifier().fit(X[11:], y[11:])
    assert_allclose(model.decision_function(X), single_label_model.decision_function(X))
    scores = cross_val_predict(
        make_list_classifier(), X, y_indicator, cv=cv, method="decision_function"
    )
    assert_lowest_threshold(model, scores, y_indicator)
    assert model.classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("n_mixtures", [2, 20])
def test_default_cv_accepts_any_multilabel_row_count(n_mixtures):
    y_indicator = to_indicator(y)
    y_indicator[-n_mixtures:, :2] = 1
    model = make_list_classifier(max_false_entries=0.5).fit(X, y_indicator)
    assert 0.3 < -make_false_entries_scorer()(model, X, y_indicator) < 0.6


def test_classes_follow_indicator_column_order():
    pd = pytest.importorskip("pandas")
    model = make_list_classifier().fit(X, pd.get_dummies(y).iloc[:, ::-1])
    assert model.classes_.tolist() == CLASSES[::-1].tolist()
    assert_array_equal(model.predict(X), make_list_classifier().fit(X, y).predict(X)[:, ::-1])
    assert model.score(X, y) == make_list_classifier().fit(X, y).score(X, y)


def test_class_without_single_label_row_is_never_listed():
    y_indicator = np.column_stack([np.arange(len(y)) < 3, to_indicator(y)])
    with pytest.warns(UserWarning, match=r"Classes \[0\]"):
        model = make_list_classifier(max_false_entries=9).fit(X, y_indicator)
    assert model.predict(X).mean(axis=0).tolist() == [0, 1, 1, 1, 1]


def test_frozen_classifier_is_not_refitted():
    fitted = GaussianHMMClassifier(1).fit(*make_recordings(40, seed=2))
    mixture_labels = to_indicator(y) | to_indicator(np.roll(y, 1))
    model = ForneyListClassifier(FrozenEstimator(fitted), max_false_entries=0.5)
    model = clone(model).fit(X, mixture_labels)
    assert model.estimator_.estimator is fitted
    assert_array_equal(model.classes_, CLASSES)
    assert_lowest_threshold(model, model.decision_function(X), mixture_labels)


def test_score_is_mean_jaccard_index():
    model = make_list_classifier(threshold=-0.1).fit(X, y)
    expected = jaccard_score(to_indicator(y), model.predict(X), average="samples")
    assert model.score(X, y) == model.score(X, to_indicator(y)) == pytest.approx(expected)
    assert make_list_classifier(threshold=np.inf).fit(X, y).score(X, 0 * to_indicator(y)) == 1


def test_weighted_threshold_matches_repeated_rows():
    weights = np.arange(len(y)) % 3
    rows = np.repeat(np.arange(len(y)), weights)
    is_first_half = np.arange(len(y)) < 40

    def make_two_fold_classifier(is_first_fold):
        first_fold = np.flatnonzero(is_first_fold)
        second_fold = np.flatnonzero(~is_first_fold)
        return make_list_classifier(
            max_false_entries=0.4, cv=[(first_fold, second_fold), (second_fold, first_fold)]
        )

    weighted = make_two_fold_classifier(is_first_half).fit(X, y, sample_weight=weights)
    repeated = make_two_fold_classifier(is_first_half[rows]).fit(X[rows], y[rows])
    assert weighted.threshold_ == pytest.approx(repeated.threshold_)
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X))


def test_threshold_selection_drops_zero_weight_class():
    model = make_list_classifier(max_false_entries=0.5).fit(X, y, sample_weight=y != "car")
    assert model.classes_.tolist() == ["bus", "tram", "van"]
    assert model.predict(X).shape == (len(X), 3)


def test_integer_cv_does_not_split_groups():
    groups = np.arange(len(y)) // 8 % 2
    model = make_list_classifier(max_false_entries=0.5).fit(X, y, groups=groups)
    scores = cross_val_predict(
        make_list_classifier(), X, y, groups=groups, cv=GroupKFold(2), method="decision_function"
    )
    assert_lowest_threshold(model, scores, to_indicator(y))


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_pass_through_pipeline_search(routing):
    groups, weights = np.arange(len(y)) // 16, 1 + np.arange(len(y)) % 3
    model = make_list_classifier(max_false_entries=0.5, cv=GroupKFold(2))
    expected = clone(model).fit(X, y, weights, groups).threshold_
    prefix = "" if routing else "forneylistclassifier__"
    metadata = {"groups": groups, f"{prefix}groups": groups}
    metadata[f"{prefix}sample_weight"] = weights
    with config_context(enable_metadata_routing=routing):
        scoring = make_detection_rate_scorer()
        search = GridSearchCV(make_pipeline(model), {}, cv=GroupKFold(2), scoring=scoring)
        search.fit(X, y, **metadata)
    assert search.best_estimator_[-1].threshold_ == expected
    assert np.isfinite(search.best_score_)


@pytest.mark.parametrize("target", [y, to_indicator(y)], ids=["labels", "indicator"])
def test_pipeline_search_joblib_round_trip(target, tmp_path):
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(list), make_list_classifier()),
        {"forneylistclassifier__threshold": [-1.0, 0.0]},
        scoring={"detected": make_detection_rate_scorer(0.5), "false": make_false_entries_scorer()},
        refit="false",
    ).fit(X, target)
    assert search.best_params_ == {"forneylistclassifier__threshold": 0.0}
    assert search.cv_results_["mean_test_detected"].min() > 0.6
    joblib.dump(search, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(loaded.predict(X), search.predict(X))
    assert loaded.score(X, target) == search.score(X, target)


def test_jaccard_scorer_matches_score():
    scores = cross_val_score(make_list_classifier(), X, to_indicator(y), scoring="jaccard_samples")
    assert_allclose(scores, cross_val_score(make_list_classifier(), X, to_indicator(y)))


def test_default_estimator_separates_classes():
    X, y = make_recordings(40, separation=5)
    model = ForneyListClassifier().fit(X, y)
    assert model.n_features_in_ == 2
    assert_array_equal(model.predict(X), to_indicator(y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": make_pipeline(GaussianHMMClassifier())}, "last step"),
        ({"estimator": FunctionTransformer()}, "predict_joint_log_proba"),
        ({"estimator": FrozenEstimator(GaussianHMMClassifier())}, "Fit the estimator"),
        ({"threshold": np.nan}, "threshold"),
        ({"max_false_entries": -1}, "max_false_entries"),
        ({"cv": 1}, "cv"),
    ],
)
def test_invalid_parameters_raise(params, message):
    model = ForneyListClassifier(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_fit_without_single_label_rows_raises():
    with pytest.raises(ValueError, match="exactly one label"):
        make_list_classifier().fit(X, np.ones((len(X), 4)))
