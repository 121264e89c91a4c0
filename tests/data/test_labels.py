"""Validation of labels, indicator matrices, frame labels and weights."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from sklearn_seqhmm._data.labels import validate_frame_labels, validate_labels, validate_sources
from sklearn_seqhmm._data.weights import validate_weights

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize("values", [["bus", "tram"], [1, 257], [True, False]])
@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        np.array,
        lambda v: pd.Series(v, index=[7, 3]),
        lambda v: pd.Series(v, dtype="category"),
        lambda v: pd.Series(v).convert_dtypes(),
        lambda v: np.array(v, dtype=object),
    ],
)
def test_labels_preserve_values_and_dtype(values, wrap):
    for labels in (validate_labels(wrap(values)), validate_frame_labels([wrap(values)]).joined):
        assert labels.tolist() == values
        assert labels.dtype == np.array(values).dtype


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "y is None"),
        ("ab", "list or an array"),
        (["a", np.nan], "missing value .* sequence 1"),
        (["a", None], "missing value .* sequence 1"),
        (pd.Series(["a", pd.NA], dtype="string"), "missing value .* sequence 1"),
        (["a", 1], "mixes text"),
        ([0.5, 1], "continuous"),
        ([["a"], ["a", "b"]], "one label per sequence"),
        ([1, 2, 3], "2 sequences, but 3"),
    ],
)
def test_invalid_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        validate_labels(y, 2)


def test_column_vector_is_read_as_labels():
    with pytest.warns(DataConversionWarning):
        assert validate_sources([[1], [0]]).is_present.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "y",
    [
        ["c", "a"],
        [[0, 0, 1], [1, 0, 0]],
        sparse.csr_matrix([[0, 0, 1], [1, 0, 0]]),
        pd.DataFrame({"c": [True, False], "a": [False, True]}),
        pd.DataFrame({"is_a": [0, 1], "is_b": [0, 0], "is_c": [1, 0]}),
    ],
)
def test_source_formats_align_with_classes(y):
    sources = validate_sources(y, 2, np.array(["a", "b", "c"]))
    assert_array_equal(sources.is_present, [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[0, 2], [1, 0]], "indicator matrix"),
        ([["a", "b"], ["b", "a"]], "indicator matrix"),
        ([[0, 0, 1], [1, 0, 0]], "3 columns, but there are 2"),
        ([0, 1], "different kinds"),
    ],
)
def test_invalid_sources_raise(y, message):
    with pytest.raises(ValueError, match=message):
        validate_sources(y, 2, np.array(["a", "b"]))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b"], "one array of labels for each sequence"),
        ([["a", "b"], ["a"]], "Sequence 1 has 3 frames, but 1 labels"),
        ([["a", "b"]], "2 sequences, but 1"),
        ([["a", "b"], []], "Sequence 1 needs one label per frame"),
        ([["a", "b"], ["a", None, "b"]], "frame 1 of sequence 1"),
        ([np.array(["a", "b"]), np.array([1, 2, 3])], "mixes text"),
    ],
)
def test_invalid_frame_labels_raise(y, message):
    with pytest.raises(ValueError, match=message):
        validate_frame_labels(y, np.array([2, 3]))


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, np.nan], [0, 0]])
def test_invalid_weights_raise(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        validate_weights(weights, 2)
