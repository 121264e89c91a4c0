"""Tables and labels in pandas, polars and pyarrow containers."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_seqhmm import (
    CategoricalHMM,
    CepstrumTransformer,
    FisherScoreTransformer,
    ForneyListClassifier,
    FrameTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
    HybridHMM,
    SensoryMotorHMM,
    split_sequences,
)
from sklearn_seqhmm.metrics import make_frame_scorer

LABELS = np.tile([0, 1], 5).repeat(12)
parametrize_library = pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])


@pytest.fixture
def frames(rng):
    return rng.normal(LABELS[:, None] * [3, -3])


def iter_fitted_methods(table):
    """Yield a method of each estimator type, fitted on `table`."""
    halves = [table[:12], table[12:24]]
    yield GaussianHMM(2).fit([table]).score_samples
    yield GaussianHMMClassifier(1).fit(halves, [0, 1]).decision_function
    yield (ForneyListClassifier(GaussianHMMClassifier(1)).fit(halves, [0, 1]).decision_function)
    yield FisherScoreTransformer(GaussianHMM(2)).fit([table]).transform
    yield FrameTransformer(StandardScaler()).fit([table]).transform
    yield (SensoryMotorHMM(1, continuous_features="all").fit([table], [LABELS]).predict_proba)
    yield HybridHMM(LogisticRegression()).fit([table], [LABELS]).predict_proba


@pytest.mark.parametrize(
    "labels",
    [[10, 20], [0, 1], [1, 0], ["a", 1], pd.MultiIndex.from_product([["x"], ["a", "b"]])],
    ids=str,
)
def test_non_string_column_labels_are_matched(frames, labels):
    table = pd.DataFrame(frames, columns=labels)
    swapped = table.iloc[:, ::-1]
    for method in iter_fitted_methods(table):
        for variant in (swapped, [row for _, row in swapped.iterrows()]):
            assert_allclose(method([variant])[0], method([frames])[0])
    model = GaussianHMM(2).fit([table])
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="wrong columns"):
        GaussianHMM(2).fit([table.set_axis(["p", 7], axis=1)]).score(
            [table.set_axis([7, 8], axis=1)]
        )


def test_unnamed_columns_are_matched_by_index(frames):
    named = pd.DataFrame(frames, columns=["a", "b"])
    for first, second in [(named, pd.DataFrame(frames)), (pd.DataFrame(frames), named)]:
        model = GaussianHMM(2).fit([first])
        assert model.score([second]) == model.score([first])


def test_stream_accepts_series_as_frame(frames):
    table = pd.DataFrame(frames, columns=["a", "b"])
    model = SensoryMotorHMM(1, continuous_features="all", motor_features=["b"])
    for fitted in (GaussianHMM(2).fit([table]), model.fit([table], [LABELS])):
        stream = fitted.start_stream()
        stream.update(table.iloc[0, ::-1])
        stream.update([table.iloc[1, ::-1]])
        assert stream.log_likelihood == pytest.approx(fitted.score_samples([table[:2]])[0])


def test_motor_features_accept_integer_labels(frames):
    table = pd.DataFrame(frames, columns=[10, 20])
    model = SensoryMotorHMM(1, continuous_features="all", motor_features=[10])
    assert model.fit([table], [LABELS]).score([table[[20]]], [LABELS]) > 0.95


@parametrize_library
def test_results_are_independent_of_table_library(frames, library):
    table = library({"a": frames[:, 0], "b": [None, *frames[1:, 1]]})
    swapped = library({"b": frames[:, 1], "a": frames[:, 0]})
    with_nan = frames.copy()
    with_nan[0, 1] = np.nan
    assert_allclose(GaussianHMM(2).fit([table]).means_, GaussianHMM(2).fit([with_nan]).means_)
    for method in iter_fitted_methods(library({"a": frames[:, 0], "b": frames[:, 1]})):
        assert_allclose(method([swapped])[0], method([frames])[0])
    assert [len(part) for part in split_sequences(table, [100, 20])] == [100, 20]
    single_column_model = GaussianHMM(2).fit([table["a"]])
    assert single_column_model.score([table["a"]]) == GaussianHMM(2).fit([frames[:, :1]]).score(
        [table["a"]]
    )


@parametrize_library
@pytest.mark.parametrize("value", [date(2024, 1, 2), "n/a", pd.Timestamp(0)], ids=str)
def test_non_numeric_column_error_names_column(frames, library, value):
    table = library({"a": frames[:, 0], "when": [value] * len(frames)})
    for model, y in [
        (GaussianHMM(2), None),
        (SensoryMotorHMM(continuous_features="all"), [LABELS]),
    ]:
        with pytest.raises(ValueError, match=r"not a number. Column 'when'"):
            model.fit([table], y)


@parametrize_library
def test_large_integer_ids_remain_distinct(rng, library):
    table = library({"id": 2**60 + LABELS, "x": rng.normal(size=len(LABELS))})
    model = SensoryMotorHMM(1, continuous_features=["x"]).fit([table], [LABELS])
    assert model.categories_[0].tolist() == [2**60, 2**60 + 1]
    assert model.score([table], [LABELS]) == 1
    assert set(model.sample(200, 0)[0][:, 0]) == {2**60, 2**60 + 1}


@pytest.mark.parametrize(
    "column", [pd.cut(LABELS + 0.2, 2), pd.Categorical(LABELS + 0.5)], ids=["cut", "halves"]
)
def test_categorical_dtype_is_treated_as_categorical(rng, column):
    table = pd.DataFrame({"x": rng.integers(2, size=len(LABELS)), "bin": column})
    path = CategoricalHMM(2).fit([table]).predict([table])[0]
    assert_array_equal(path == path[0], LABELS == 0)
    for model in (SensoryMotorHMM(1), HybridHMM(LogisticRegression())):
        assert model.fit([table], [LABELS]).score([table], [LABELS]) == 1
        assert len(model.categories_[1]) == 2


def test_all_missing_column_is_accepted(frames):
    X = [np.c_[frames, np.full(len(frames), np.nan)]]
    assert HybridHMM().fit(X, [LABELS]).score(X, [LABELS]) > 0.95


def test_indicator_column_labels_become_classes(frames):
    X, y = frames.reshape(10, 12, 2), pd.Series(LABELS[::12] + 1)
    model = ForneyListClassifier(GaussianHMMClassifier(1)).fit(X, pd.get_dummies(y))
    assert model.classes_.tolist() == [1, 2]
    for y_true in (y, pd.get_dummies(y)[[2, 1]], pd.get_dummies(y).to_numpy()):
        assert model.score(X, y_true) == 1


def test_masked_values_are_missing(frames):
    X, y = (frames.reshape(10, 12, 2), np.ma.masked_array(LABELS[::12], np.arange(10) == 3))
    for labels in (y, list(y)):
        with pytest.raises(ValueError, match=r"missing value .* sequence 3"):
            GaussianHMMClassifier(1).fit(X, labels)
    model = GaussianHMM(2).fit(X)
    masked = np.ma.masked_greater(np.where(frames > 2, 9999, frames), 2)
    assert model.score([list(masked)]) == model.score([masked.filled(np.nan)])


def test_strings_are_sequences():
    reads = ["ACGTACGTAA" * 9, "TTTTGTTTTC" * 7]
    model = CategoricalHMM(2).fit(reads)
    assert model.categories_[0].tolist() == list("ACGT")
    letter_frames = [[[base] for base in read] for read in reads]
    assert_array_equal(model.score_samples(pd.Series(reads)), model.score_samples(letter_frames))


@pytest.mark.parametrize(
    "X",
    [
        np.arange(12.0).reshape(4, 3),
        np.arange(12.0).reshape(4, 3).tolist(),
        pd.DataFrame(np.arange(12.0).reshape(4, 3)),
        pl.DataFrame(np.arange(12.0).reshape(4, 3)),
        np.arange(12.0),
        pd.Series(np.arange(12.0)),
        list("ABCA"),
        pd.Series(["sun", "rain"] * 20),
        "ABCA",
    ],
    ids=lambda X: type(X).__name__,
)
def test_reshape_hints_produce_valid_input(X):
    with pytest.raises(ValueError, match="pass") as error:
        CategoricalHMM(1).fit(X)
    hints = [
        "[X]",
        "X[:, :, None]",
        "np.array(X)[:, :, None]",
        "[np.reshape(x, (-1, 1)) for x in X]",
        "[np.reshape(X, (-1, 1))]",
        "split_sequences(X, lengths)",
        "split_sequences(np.array(X), lengths)",
    ]
    suggested = [hint for hint in hints if f" {hint}" in str(error.value)]
    assert suggested
    for hint in suggested:
        names = {"X": X, "np": np, "split_sequences": split_sequences, "lengths": [1, 3]}
        assert CategoricalHMM(1).fit(eval(hint, names)).converged_


def test_channels_first_array_warns(rng):
    X, y = rng.normal(size=(6, 3, 50)), [0, 1] * 3
    for model in (GaussianHMM(1), GaussianHMMClassifier(1), ForneyListClassifier()):
        with pytest.warns(UserWarning, match=r"X.transpose\(0, 2, 1\)") as caught:
            model.fit(X, y)
        assert len(caught) == 1
        model.fit(list(X), y)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("is_multimetric", [False, True])
def test_grid_search_passes_weights_to_scorer(frames, routing, is_multimetric):
    X, y = [frames] * 4, [LABELS, LABELS, LABELS, 1 - LABELS]
    model = SensoryMotorHMM(1, continuous_features="all")
    scorer = make_frame_scorer()
    scoring = {"score": scorer, "again": scorer} if is_multimetric else scorer
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(sample_weight=True)
        search = GridSearchCV(model, {}, scoring=scoring, cv=[([0, 1], [2, 3])], refit=False)
        search.fit(X, y, sample_weight=np.array([1, 1, 9, 1]))
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("threads", ["2,1", ""])
def test_parallel_cross_validation_matches_serial(rng, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    X, y = list(rng.normal(size=(8, 4000)).cumsum(axis=1)), [0, 1] * 4
    model = make_pipeline(
        CepstrumTransformer(4, n_jobs=2),
        FrameTransformer(StandardScaler()),
        FisherScoreTransformer(GaussianHMM(2), n_jobs=2),
        LogisticRegression(),
    )
    expected = cross_val_score(model, X, y, cv=2, error_score="raise")
    with sklearn.config_context(transform_output="pandas"):
        actual = cross_val_score(model, X, y, cv=2, n_jobs=2, error_score="raise")
    assert_allclose(actual, expected)


@pytest.fixture
def tagged_words(rng):
    """Return sequences of word ids from a large vocabulary, and a tag per word id."""
    words = rng.zipf(1.15, (600, 20, 1)) % 50_000
    ids = rng.permutation(50_000)[words]
    return list(ids), list(words[..., 0] % 3)


def test_word_ids_are_categories(tagged_words):
    assert SensoryMotorHMM(1).fit(*tagged_words).score(*tagged_words) > 0.95


def test_large_vocabulary_uses_sparse_features(tagged_words):
    X, y = [x.astype(str) for x in tagged_words[0]], tagged_words[1]
    for estimator in (None, LogisticRegression()):
        model = HybridHMM(estimator).fit(X, y, sample_weight=np.arange(600) % 2 + 1)
        assert model.is_sparse_
        assert model.score(X, y) > 0.9
    assert_array_equal(model.predict_partial(X[0], final=True), model.predict(X[:1])[0])
    dense = HybridHMM(HistGradientBoostingClassifier(), context=range(40))
    with pytest.raises(ValueError, match="takes sparse input"):
        dense.fit(X, y)


def test_large_vocabulary_results_are_independent_of_batch_size(rng):
    tables = [rng.dirichlet(np.ones(size), 3) for size in (5000, 2)]
    model = CategoricalHMM.from_parameters(
        [0.2, 0.3, 0.5], tables[1] @ [[0.5, 0.5, 0], [0, 0.1, 0.9]], tables
    )
    model.unseen_probability_ = 0.01
    short = [[4999, 0], [3, np.nan], [5000, 1], [np.nan, 2], [3, 1], [0.5, 0]]
    batch = [short] * 400
    for method in (model.score_samples, model.predict, model.predict_proba):
        with pytest.warns(UserWarning, match="unseen"):
            single_result = method([short])[0]
        with pytest.warns(UserWarning, match="unseen"):
            assert_allclose(single_result, method(batch)[0])


def test_sizes_above_limits_raise(rng):
    X = rng.normal(size=(100_000, 2, 1))
    for model in (GaussianHMMClassifier(), ForneyListClassifier()):
        with pytest.raises(ValueError, match="100,000 different labels, past the limit"):
            model.fit(X, np.arange(len(X)))
    labels = rng.integers(1000, size=(1, 50_000))
    for model in (SensoryMotorHMM(syntax_order=3), HybridHMM(syntax_order=3)):
        with pytest.raises(ValueError, match="transitions, past the limit"):
            model.fit([np.zeros((50_000, 1))], labels)
    for model, y in [
        (GaussianHMM(2048), None),
        (CategoricalHMM(2048), None),
        (GaussianHMMClassifier(2048), [0, 1]),
        (SensoryMotorHMM(2048), np.arange(200).reshape(2, 100) % 2),
    ]:
        with pytest.raises(ValueError, match="2,048, but there are only 200 frames"):
            model.fit(np.ones((2, 100, 1)), y)
