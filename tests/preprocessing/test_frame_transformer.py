"""`FrameTransformer`."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from factories import make_labelled_sequences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from sklearn_seqhmm import FrameTransformer, GaussianHMMClassifier, start_stream

TRANSFORMERS = [
    StandardScaler(),
    PCA(2),
    OneHotEncoder(handle_unknown="ignore"),
    make_pipeline(SimpleImputer(), PCA(2)),
]
parametrize_transformer = pytest.mark.parametrize("inner", TRANSFORMERS, ids=str)


@pytest.fixture
def X(rng):
    return [rng.normal(i, 1 + i, (n, 3)) for i, n in enumerate([5, 1, 12, 7])]


@pytest.fixture
def tables():
    first = {"speed": [1.0, 3], "gear": pd.Categorical(["lo", "hi"]), "lane": [1, 2]}
    second = {"lane": [2], "speed": [5.0], "gear": pd.Categorical(["off"])}
    return [pd.DataFrame(first), pd.DataFrame(second)]


def make_column_encoder():
    return make_column_transformer(
        (MinMaxScaler(), ["speed"]),
        (OrdinalEncoder(), make_column_selector(dtype_include="category")),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )


@parametrize_transformer
def test_output_equals_transformer_on_concatenated_frames(X, inner):
    expected = clone(inner).fit_transform(np.concatenate(X))
    expected = expected.toarray() if hasattr(expected, "toarray") else expected
    fitted = pickle.loads(pickle.dumps(FrameTransformer(inner).fit(X)))
    for result in (fitted.transform(X), FrameTransformer(inner).fit_transform(X)):
        assert (result.dtype, result.shape) == (object, (4,))
        assert list(map(len, result)) == [5, 1, 12, 7]
        assert_allclose(np.concatenate(result), expected, atol=1e-12)
    assert not hasattr(inner, "n_features_in_")


def test_3d_input_gives_3d_output_and_is_unchanged(rng):
    X = rng.normal(size=(4, 6, 2))
    original = X.copy()
    transformer = FrameTransformer(StandardScaler(copy=False))
    expected = (X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1))
    assert_allclose(transformer.fit_transform(X), expected)
    assert transformer.transform(list(X)).shape == (4,)
    assert_allclose(transformer.start_stream().update(X[0]), expected[0])
    assert_array_equal(X, original)


def test_columns_preserve_names_and_dtypes(tables):
    transformer = FrameTransformer(make_column_encoder()).fit(tables)
    expected = [[0, 1, 1], [0.5, 0, 2], [1, 2, 2]]
    assert_array_equal(np.concatenate(transformer.transform(tables)), expected)
    assert_array_equal(transformer.transform([[[5, "off", 2]]])[0], expected[2:])
    assert_array_equal(transformer.start_stream().update(tables[1]), expected[2:])
    with pytest.raises(ValueError, match=r"Sequence 1 .* Missing: \['lane'\]"):
        transformer.transform([tables[0], tables[1].drop(columns="lane")])


def test_only_inner_set_output_gives_data_frames(tables):
    outer = FrameTransformer(make_column_encoder())
    assert outer.set_output(transform="pandas") is outer
    assert isinstance(outer.fit_transform(tables)[1], np.ndarray)
    inner = FrameTransformer(make_column_encoder().set_output(transform="pandas"))
    result = inner.fit_transform(tables)
    assert result[1].to_dict("list") == {"speed": [1], "gear": [2], "lane": [2]}


def test_text_is_encoded_and_restored():
    X = [[["a", 1], ["b", 2]], [["b", 1]]]
    transformer = FrameTransformer(OneHotEncoder())
    encoded = transformer.fit_transform(X)
    assert_array_equal(encoded[1], [[0, 1, 1, 0]])
    assert [frames.tolist() for frames in transformer.inverse_transform(encoded)] == X
    assert not hasattr(FrameTransformer(Normalizer()), "inverse_transform")


@pytest.mark.parametrize("form", ["sequence", "frame", "stacked frame"])
def test_labels_are_broadcast_to_frames(rng, form):
    X = rng.normal(size=(4, 6, 3))
    labels = rng.choice(["a", "b"], (4, 6))
    y = {"frame": pd.Series(list(labels), index=[9, 8, 7, 6]), "stacked frame": labels}
    if form == "sequence":
        y[form], labels = ["a", "b", "b", "a"], np.repeat([*"abba"], 6)
    fitted = FrameTransformer(LinearDiscriminantAnalysis()).fit(X, y[form])
    expected = LinearDiscriminantAnalysis().fit(X.reshape(24, 3), labels.ravel())
    assert_allclose(fitted.transformer_.means_, expected.means_)


@parametrize_transformer
def test_integer_weights_equal_repetition(X, inner):
    weighted = FrameTransformer(inner).fit_transform(X, sample_weight=[2, 3, 1, 0])
    repeated = FrameTransformer(inner).fit([X[i] for i in (0, 0, 1, 1, 1, 2)])
    expected = np.concatenate(repeated.transform(X))
    assert_allclose(np.concatenate(weighted), expected, atol=1e-12)


def test_zero_weight_removes_category(tables):
    fitted = FrameTransformer(OrdinalEncoder()).fit(tables, sample_weight=[0.3, 0])
    assert fitted.transformer_.categories_[1].tolist() == ["hi", "lo"]


@pytest.mark.parametrize("weights", [[0.2, 0.7], [1e9, 3e9], [1e-300, 1]])
def test_weights_are_emulated_by_repeating_frames(weights):
    X = [np.zeros((500, 1)), np.ones((500, 1))]
    fitted = FrameTransformer(SimpleImputer()).fit(X, sample_weight=weights)
    mean = fitted.transformer_.statistics_[0]
    assert mean == pytest.approx(weights[1] / sum(weights), abs=1e-3)
    assert mean < 1


@pytest.mark.parametrize("is_requested", [None, True, False])
def test_weights_are_routed(X, is_requested):
    weights = np.array([0.5, 1, 2, 4])
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=is_requested)
        pipeline = make_pipeline(FrameTransformer(scaler), "passthrough")
        pipeline.fit(X, sample_weight=weights)
    frame_weights = None if is_requested is False else np.repeat(weights, [5, 1, 12, 7])
    expected = np.average(np.concatenate(X), axis=0, weights=frame_weights)
    assert_allclose(pipeline[0].transformer_.mean_, expected)


def test_frozen_transformer_is_not_refitted(X):
    scaler = StandardScaler().fit(X[0])
    result = FrameTransformer(FrozenEstimator(scaler)).fit_transform(X)
    assert_allclose(result[2], (X[2] - X[0].mean(axis=0)) / X[0].std(axis=0))


@pytest.fixture(scope="module")
def search():
    X, y = make_labelled_sequences(np.random.default_rng(0))
    pipeline = make_pipeline(
        FrameTransformer(StandardScaler()), FrameTransformer(PCA()), GaussianHMMClassifier(2)
    )
    grid = {"frametransformer-2__transformer__n_components": [1, 2]}
    return GridSearchCV(pipeline, grid, cv=2).fit(X, y)


@given(st.lists(st.integers(0, 9)))
def test_grid_search_stream_is_independent_of_chunking(search, boundaries):
    frames = np.random.default_rng(0).normal(size=(9, 3))
    stream = start_stream(search)
    stream.update([])
    for start, stop in pairwise([0, *sorted(boundaries), 9]):
        stream.update(frames[start:stop])
    assert_allclose(stream.flush(), search.predict_proba([frames])[0])


def test_stream_is_unaffected_by_invalid_chunk_and_refit(X):
    transformer = FrameTransformer(PCA(2)).fit(X)
    stream, expected = transformer.start_stream(), transformer.transform(X)[0]
    transformer.fit(X[2:])
    with pytest.raises(ValueError, match=r"chunk has 2 features, but .* 3"):
        stream.update(np.empty((0, 2)))
    assert stream.update(X[0][:0]).shape == stream.flush().shape == (0, 2)
    assert_allclose(stream.update(X[0]), expected)


def test_invalid_input_raises_and_preserves_fitted_state(X):
    transformer = FrameTransformer(StandardScaler())
    with pytest.raises(NotFittedError):
        transformer.transform(X)
    original = transformer.fit(X).transformer_
    for arguments, message in [
        ([X[0]], "split_sequences"),
        ([[X[0], X[1][:0]]], "Sequence 1 is empty"),
        ([[X[0], X[2].T]], "Sequence 1 .*has 12 features"),
        ([X, [0, 1]], "4 sequences, but 2 entries"),
    ]:
        with pytest.raises(ValueError, match=message):
            transformer.fit_transform(*arguments)
    assert transformer.transformer_ is original
    with pytest.raises(ValueError, match="FunctionTransformer wraps a function"):
        FrameTransformer(np.log).fit(X)
    with pytest.raises(ValueError, match="one row per frame"):
        FrameTransformer(FunctionTransformer(lambda x: x[::2])).fit_transform(X)


def make_partial_labels(form):
    """Return partial labels of three sequences in a format, and the 12 frame codes."""
    codes = np.array([[0, 1, 9, 0], [9, 9, 9, 9], [1, 0, 1, 9]])
    text = np.array(["a", "b", *[None] * 8])[codes]
    forms = {
        "text": text,
        "nan": np.where(codes == 9, np.nan, codes),
        "masked": list(np.ma.masked_equal(codes, 9)),
        "ragged": [text[0], None, text[2]],
    }
    return forms[form], codes.ravel()


@pytest.mark.parametrize("weights", [None, [1, 1, 1]])
@pytest.mark.parametrize("form", ["text", "nan", "masked", "ragged"])
def test_only_supervised_transformer_skips_unlabelled_frames(rng, form, weights):
    X, (y, codes) = rng.normal(size=(3, 4, 2)), make_partial_labels(form)
    frames, is_labelled = X.reshape(12, 2), codes != 9
    lda = LinearDiscriminantAnalysis()
    for inner in lda, make_pipeline(StandardScaler(), lda), StandardScaler():
        rows = slice(None) if isinstance(inner, StandardScaler) else is_labelled
        expected = clone(inner).fit(frames[rows], codes[rows]).transform(frames)
        actual = FrameTransformer(inner).fit_transform(X, y, weights)
        assert_allclose(np.concatenate(actual), expected)


@pytest.mark.parametrize(
    "y", [[["a"], ["b", "a"], ["b"]], [["a", "b"]] * 3, np.array([[0, 1], [1, 0], [0, 1]])]
)
def test_transcripts_raise_only_for_supervised_transformer(rng, y):
    X = rng.normal(size=(3, 4, 2))
    lda = LinearDiscriminantAnalysis()
    frozen = FrozenEstimator(clone(lda).fit(X.reshape(12, 2), np.arange(12) % 2))
    for inner in PCA(1), frozen:
        step = FrameTransformer(inner)
        assert_allclose(step.fit_transform(X, y), step.fit_transform(X))
    for inner in lda, SelectKBest(k=1), SelectFromModel(lda):
        for method in "fit", "fit_transform":
            with pytest.raises(ValueError, match="Transcripts do not tell"):
                getattr(FrameTransformer(inner), method)(X, y)


def test_multi_output_targets_are_not_transcripts(rng):
    X, y = rng.normal(size=(3, 4, 2)), np.array([[0, 1], [1, 0], [1, 1]])
    expected = PLSSVD(1).fit(X.reshape(12, 2), y.repeat(4, axis=0))
    actual = FrameTransformer(PLSSVD(1)).fit(X, y).transformer_
    assert_allclose(actual.x_weights_, expected.x_weights_)
