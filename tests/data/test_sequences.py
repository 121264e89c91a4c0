"""The accepted containers of `X`, and the errors for invalid input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from factories import make_random_model
from numpy.testing import assert_array_equal

from sklearn_seqhmm import CategoricalHMM, GaussianHMM, split_sequences
from sklearn_seqhmm._data.ragged import make_ragged_array


@pytest.fixture(params=[GaussianHMM, CategoricalHMM])
def fitted_case(request, rng):
    X = rng.integers(4, size=(4, 20, 3)).astype(float)
    tables = [pd.DataFrame(x, columns=list("abc")) for x in X]
    return request.param(2, max_iter=3, tol=0).fit(tables), X, tables


def test_score_is_independent_of_container(fitted_case):
    model, X, tables = fitted_case
    expected = model.score_samples(X)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    for variant in [
        list(X),
        tuple(X),
        X.tolist(),
        X.astype(object),
        make_ragged_array(X),
        pd.Series(list(X), index=[9, 3, 7, 1]),
        tables,
        [tables[0][list("cab")], X[1], tables[2].convert_dtypes(), tables[3][list("bca")]],
    ]:
        assert_array_equal(model.score_samples(variant), expected)


def test_missing_value_markers_are_equivalent(fitted_case):
    model, X, tables = fitted_case
    with_nan = np.where(X[0] == 0, np.nan, X[0])
    for variant in [
        np.ma.masked_equal(X[0], 0),
        np.where(X[0] == 0, None, X[0]),
        tables[0].convert_dtypes().replace(0, pd.NA),
    ]:
        assert model.score([variant]) == model.score([with_nan]) != model.score([X[0]])


@pytest.mark.parametrize(
    ("make_invalid", "message"),
    [
        (lambda X, tables: X[0], r"\[X\].*X\[:, :, None\].*split_sequences"),
        (lambda X, tables: tables[0], "X is 2-D"),
        (lambda X, tables: list(X[0]), r"Sequence 0 is 1-D.*\[X\]"),
        (lambda X, tables: [], "0 sequences"),
        (lambda X, tables: X[:, :, :1], "Sequence 0 of X has 1 features, but .* 3"),
        (lambda X, tables: [X[0], X[1, :, :2]], "Sequence 1 of X has 2 features, but .* 3"),
        (lambda X, tables: [X[0], X[1, :0]], "Sequence 1 is empty"),
        (lambda X, tables: [X[0], []], "Sequence 1 is empty"),
        (lambda X, tables: [X[0].T], "transpose"),
        (lambda X, tables: [X[0], [[1, 2, 3], [1]]], "Sequence 1 has frames of unequal"),
        (lambda X, tables: [X[0], X[1] + np.inf], "Sequence 1 holds infinity"),
        (lambda X, tables: [tables[0].rename(columns={"b": "B"})], r"Missing: \['b'\].*\['B'\]"),
        (lambda X, tables: [tables[0].assign(d=1)], r"4 features, but .* 3.*Unexpected: \['d'\]"),
    ],
)
@pytest.mark.parametrize("method", ["score", "predict", "predict_proba"])
def test_invalid_input_error_names_cause(fitted_case, make_invalid, message, method):
    model, X, tables = fitted_case
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(make_invalid(X, tables))


@pytest.mark.parametrize("estimator", [GaussianHMM, CategoricalHMM])
def test_transposed_input_error_suggests_transpose(estimator):
    with pytest.raises(ValueError, match=r"Sequence 1 of X has 50 features, but .* 40.*transpose"):
        estimator().fit([np.ones((13, 40)), np.ones((13, 50))])


def test_non_numeric_value_error_names_sequence():
    with pytest.raises(ValueError, match="Sequence 1 holds a value that is not a number"):
        GaussianHMM().fit([[[1.0]], [["x"]]])


def test_split_sequences_keeps_tables_and_makes_views():
    table = pd.DataFrame({"a": range(10)}, index=range(5, 15))
    assert [part["a"].tolist() for part in split_sequences(table, [8, 2])][1] == [8, 9]
    frames = np.zeros((10, 2))
    parts = split_sequences(frames, [5, 5])
    assert parts.shape == (2,)
    assert np.shares_memory(parts[1], frames)


@pytest.mark.parametrize("lengths", [[12, -2], [5, 0, 5], [4, 5], [5.5, 4.5], [], 10])
def test_split_sequences_rejects_invalid_lengths(lengths):
    with pytest.raises(ValueError, match="lengths"):
        split_sequences(np.zeros((10, 1)), lengths)


def measure_peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_fit_memory_scales_with_frames_times_states(rng):
    X = [rng.normal(size=(2000, 40))]
    initial_model = make_random_model(rng, 20, 40)
    assert (
        measure_peak_bytes(lambda: GaussianHMM(init=initial_model, max_iter=2, tol=0).fit(X))
        < 5 * 2000 * 20 * 8
    )


@pytest.mark.parametrize("n_sequences", [1, 2])
def test_memory_maps_are_not_copied(rng, tmp_path, n_sequences):
    np.save(tmp_path / "X.npy", rng.normal(size=(n_sequences, 300_000, 20)).astype("f4"))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = GaussianHMM(init=make_random_model(rng, 8, 20), max_iter=1, tol=0)
    assert measure_peak_bytes(lambda: model.fit(X).score(list(X))) < X[0].nbytes / 5
