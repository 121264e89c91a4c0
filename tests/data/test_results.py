"""`table_from_sequences` and `find_segments`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_seqhmm import GaussianHMM, find_segments, sequences_from_table, table_from_sequences

pd = pytest.importorskip("pandas")

DAYS = pd.date_range("2024-03-30", periods=5, tz="Europe/Paris", name="day")


def test_result_table_preserves_date_index(rng):
    X = [pd.DataFrame({"flow": rng.normal(size=n), "site": "a"}, DAYS[:n]) for n in (5, 3)]
    model = GaussianHMM.from_parameters([0.5, 0.5], np.full((2, 2), 0.5), [[-1], [1]], [[1], [1]])
    flows = [x[["flow"]].to_numpy() for x in X]
    states, p = model.predict(flows), model.predict_proba(flows)
    table = table_from_sequences(X, state=states, p=p, river=["Aa", "Loire"])
    assert list(table) == ["flow", "site", "state", "p_0", "p_1", "river"]
    assert table.index.names == ["sequence", "day"]
    assert table.loc[1].index.equals(DAYS[:3])
    assert_array_equal(table.loc[1, "state"], states[1])
    assert_array_equal(table.loc[1][["p_0", "p_1"]], p[1])
    assert table["river"].tolist() == ["Aa"] * 5 + ["Loire"] * 3
    assert table["state"].dtype.kind == "i"
    assert list(X[0]) == ["flow", "site"]


def test_arrays_round_trip_through_table(rng):
    X = rng.normal(size=(3, 4, 2))
    restored, _, _ = sequences_from_table(
        table_from_sequences(X), "sequence", "frame", as_frame=False
    )
    assert_array_equal(np.stack(restored), X)


def test_results_are_matched_by_position_and_columns_by_name():
    first = pd.DataFrame({"a": [1, 2], "sequence": [3, 4]}, index=[7, 7])
    table = table_from_sequences([first, first[["sequence", "a"]]], X=[pd.Series([5, 6])] * 2)
    assert table.to_numpy().tolist() == [[1, 3, 5], [2, 4, 6]] * 2
    assert table.index.names == ["sequence_", "frame"]


def test_series_and_polars_preserve_column_names():
    assert list(table_from_sequences([pd.Series([1.0], name="v")])) == ["v"]
    pl = pytest.importorskip("polars")
    table = table_from_sequences([pl.DataFrame({"v": [1, 2], "w": ["x", "y"]})])
    assert table.to_dict("list") == {"v": [1, 2], "w": ["x", "y"]}


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"s": [0, 1, 1]}, "3 entries, but X has 2 sequences"),
        ({"s": [[0, 1, 1], [0, 1]]}, r"s\[1\] has shape \(2,\)"),
        ({"s": [np.eye(3), np.ones((3, 2))]}, r"needs \(3, 3\)"),
        ({"s": 1}, "an entry for each sequence"),
        ({"v": [0, 1]}, "already has 'v'"),
    ],
)
def test_mismatched_results_raise(results, message):
    with pytest.raises(ValueError, match=message):
        table_from_sequences([pd.DataFrame({"v": [1, 2, 3]})] * 2, **results)


def test_inconsistent_columns_raise():
    with pytest.raises(ValueError, match="Sequence 1 has the columns"):
        table_from_sequences([pd.DataFrame({"v": [1]}), pd.DataFrame({"w": [1]})])


def test_segments_are_maximal_runs(rng):
    labels = rng.integers(3, size=200)
    starts, stops, segment_labels = map(np.array, zip(*find_segments(labels), strict=True))
    assert_array_equal(segment_labels.repeat(stops - starts), labels)
    assert np.diff(segment_labels).all()
    assert find_segments([]) == []


def test_consecutive_missing_labels_form_one_segment():
    expected = [(0, 1, 1), (1, 3, None), (3, 4, 1)]
    assert find_segments([1, None, pd.NA, 1]) == expected
    assert find_segments(np.array([1, np.nan, np.nan, 1])) == expected
    assert find_segments(np.ma.array([1, 1, 2, 1], mask=[0, 1, 1, 0])) == expected


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        pd.date_range("2024-01-01", periods=5, freq="MS"),
        pd.period_range("2024Q1", periods=5, freq="Q"),
        np.arange("2024-01-01", "2024-01-06", dtype="M8[D]").astype("M8[ns]"),
        pd.RangeIndex(1900, 1905),
        [0.0, 0.5, 2.0, 3.0, 4.0],
    ],
)
def test_segment_bounds_use_times(times):
    expected = [(times[0], times[1], "a"), (times[1], times[4], "b")]
    assert find_segments(list("abbb"), times[:4]) == expected
    assert find_segments(list("abbb"), times) == expected


@pytest.mark.parametrize(
    ("labels", "times", "message"),
    [
        ([[0, 1], [1]], None, "one sequence"),
        (np.eye(2), None, "one sequence"),
        ([0, 1], [0], "2 labels"),
        ([0], [0], "when the last frame ends"),
        ([0, 1], ["x", "y"], "when the last frame ends"),
    ],
)
def test_find_segments_rejects_invalid_input(labels, times, message):
    with pytest.raises(ValueError, match=message):
        find_segments(labels, times)
