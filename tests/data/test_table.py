"""`sequences_from_table`."""

from datetime import date, time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_seqhmm import sequences_from_table

SPEEDS = [[1.0, 2.0, 3.0], [4.0, 5.0]]


def make_trips(**changes):
    table = pd.DataFrame(
        {
            "trip": ["b", "a", "b", "a", "a"],
            "t": [10, 10, 9, 2, 9],
            "speed": [5.0, 3.0, 4.0, 1.0, 2.0],
            "kind": ["tram", "bus", "tram", "bus", "bus"],
        }
    )
    return table.assign(**changes)


def split_trips(table, **options):
    return sequences_from_table(table, "trip", "t", "kind", **options)


def assert_expected_sequences(table):
    original = table.copy()
    X, y, names = split_trips(table)
    assert [frames.to_numpy().ravel().tolist() for frames in X] == SPEEDS
    assert (y.tolist(), names.tolist()) == (["bus", "tram"], ["a", "b"])
    X[0].iloc[0, 0] = -1.0
    pd.testing.assert_frame_equal(table, original)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.randoms())
def test_result_is_independent_of_row_order(lengths, random):
    rows = [(i, t, 10 * i + t, t % 2) for i, n in enumerate(lengths) for t in range(n)]
    random.shuffle(rows)
    table = pd.DataFrame(rows, columns=["trip", "t", "speed", "kind"])
    X, y, names = split_trips(table, label_per="frame")
    assert names.tolist() == list(range(len(lengths)))
    for i, n in enumerate(lengths):
        assert X[i]["speed"].tolist() == [10 * i + t for t in range(n)]
        assert y[i].tolist() == [t % 2 for t in range(n)]
        assert table.loc[X[i].index, "t"].tolist() == list(range(n))


@pytest.mark.parametrize(
    "convert_time",
    [
        str,
        lambda t: f" {t}.0",
        lambda t: t if t > 5 else str(t),
        lambda t: f"2024-1-{t}",
        lambda t: f"2024-01-01T12:00:00-{t:02}:00",
        lambda t: pd.Timestamp(2024, 1, t, tz="Europe/Paris"),
        lambda t: pd.Timedelta(seconds=t),
        lambda t: date(2024, 1, t),
        time,
    ],
)
@pytest.mark.parametrize("categorical", [False, True])
def test_time_column_types_sort_chronologically(convert_time, categorical):
    times = pd.Series([convert_time(t) for t in make_trips()["t"].tolist()])
    assert_expected_sequences(make_trips(t=times.astype("category") if categorical else times))


def test_ordered_categorical_defines_time_order():
    words = make_trips()["t"].map({2: "morning", 9: "noon", 10: "evening"})
    order = pd.CategoricalDtype(["morning", "noon", "evening"], ordered=True)
    assert_expected_sequences(make_trips(t=words.astype(order)))


@pytest.mark.parametrize(
    "table",
    [
        make_trips().rename(columns=lambda name: f" {name.upper()}"),
        make_trips().iloc[:, ::-1],
        make_trips().set_index(["trip", "t"]),
        make_trips().set_index("trip", drop=False),
        make_trips().set_axis([0] * 5),
        make_trips().convert_dtypes(),
        make_trips(trip=["b", " a", "b ", "a", "a"]),
        make_trips().reindex(range(7)),
        make_trips(**{"Unnamed: 4": np.nan}),
        make_trips().astype({"trip": pd.CategoricalDtype(["z", "b", "a"]), "kind": "category"}),
    ],
)
def test_table_variants_give_equal_sequences(table):
    assert_expected_sequences(table)


def test_row_order_is_preserved_without_time():
    X, y, _ = sequences_from_table(make_trips(), "trip", features=["speed", "t"])
    assert X[0].to_numpy().tolist() == [[3, 10], [1, 2], [2, 9]]
    assert y is None


def test_compound_key_identifies_sequences():
    X, _, names = sequences_from_table(make_trips(day=[1, 2, 1, 1, 2]), ["trip", "day"], "t")
    assert names.tolist() == [("a", 1), ("a", 2), ("b", 1)]
    assert [frames["speed"].tolist() for frames in X] == [[1], [2, 3], [4, 5]]


def test_case_sensitive_names_are_unicode_normalized():
    table = make_trips(trip=["\xc9", "\xe9", "E\u0301", "e\u0301", "\xe9"])
    assert split_trips(table, case_sensitive=True)[2].tolist() == ["\xc9", "\xe9"]


def test_arrays_are_numeric_with_nan_for_missing():
    table = make_trips(load=pd.array([1, None, 3, 4, 5], dtype="Int64"))
    X, _, _ = split_trips(table, as_frame=False)
    assert X[0].dtype == float
    np.testing.assert_array_equal(X[0], [[1, 4], [2, 5], [3, np.nan]])


def test_label_per_selects_label_format():
    assert split_trips(make_trips(), label_per="frame")[1][1].tolist() == ["tram", "tram"]
    changing = make_trips(kind=list("xyyxx"))
    assert [labels.tolist() for labels in split_trips(changing)[1]] == [list("xxy"), list("yx")]
    with pytest.raises(ValueError, match="first in 'a'"):
        split_trips(changing, label_per="sequence")
    mistyped = make_trips(trip=list("bacaa"), kind=["tram", "bus", "tram", "bsu", "bus"])
    with pytest.raises(ValueError, match="1 of the 3 sequences, first in 'a'"):
        split_trips(mistyped)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_trips().drop(columns="t"), r"no column 't'; it has \['trip', 'speed'"),
        (make_trips().drop(columns="speed"), "no column of features"),
        (make_trips().iloc[:0], "needs rows"),
        (make_trips().iloc[:, [0, 1, 2, 2, 3]], "Several columns .* 'speed'"),
        (make_trips(trip=["b", "a", None, "a", "a"]), "'trip' is empty .* row 2"),
        (make_trips(trip=["b", "a", " ", "a", "a"]), "'trip' is empty .* row 2"),
        (make_trips(trip=["b", "a", "B", "a", "a"]), "both 'B' and 'b'"),
        (make_trips(trip=[2, "1", 2, 1, 1]), "mixes text"),
        (make_trips(t=[1, np.nan, 2, 3, 4]), "'t' is empty .* row 1"),
        (make_trips(kind=["x", "x", "x", "x", None]), "'kind' is empty .* row 4"),
        (make_trips(t=[1, 2, 1, 3, 4]), "Sequence 'b' has several rows"),
        (make_trips(t=["1", "2", "1.0", "3", "4"]), "Sequence 'b' has several rows"),
        (make_trips(t=[f"0{d}/02/2024" for d in range(1, 6)]), "'01/02/2024'"),
        (make_trips(t=["1", "2", "3", "4,5", "6"]), "'4,5'"),
        (make_trips(**{"Unnamed: 0": range(5)}), "row numbers"),
    ],
)
def test_invalid_table_error_names_cause(table, message):
    with pytest.raises(ValueError, match=message):
        split_trips(table)


@pytest.mark.parametrize("dtype", ["string[pyarrow]", pd.ArrowDtype(pa.string())])
def test_numbers_in_arrow_text_sort_as_numbers(dtype):
    assert_expected_sequences(make_trips(t=make_trips()["t"].astype(str).astype(dtype)))


@pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("convert_time", [int, str, lambda t: date(2024, 1, t)])
def test_polars_and_pyarrow_tables_are_split(make_table, convert_time):
    columns = make_trips().to_dict("list")
    table = make_table(columns | {"t": list(map(convert_time, columns["t"]))})
    X, y, names = split_trips(table)
    assert type(X[0]) is type(table)
    assert [np.asarray(frames["speed"]).tolist() for frames in X] == SPEEDS
    assert (y.tolist(), names.tolist()) == (["bus", "tram"], ["a", "b"])
    assert split_trips(table, as_frame=False)[0][1].tolist() == [[4], [5]]
    with pytest.raises(ValueError, match=r"'kind' is empty .* row 2"):
        split_trips(make_table(columns | {"kind": ["x", "x", None, "x", "x"]}))


def test_non_table_input_raises():
    with pytest.raises(TypeError, match="pandas DataFrame"):
        split_trips("trips.csv")


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("a", "b", "blank"),
    [
        ("x", "y", None),
        ("x", "y", ""),
        ("x", "y", "  "),
        (-1, 2, None),
        (1.0, 2.0, np.nan),
        (True, False, None),
    ],
)
def test_blank_labels_are_unlabelled_frames(library, a, b, blank):
    labels = [b, blank, a, blank, blank]
    if library is pd.DataFrame and type(a) is int:
        labels = pd.array(labels, dtype="Int64")
    columns = {"trip": [1, 1, 1, 2, 3], "t": [2, 1, 0, 0, 0], "speed": [0.0] * 5}
    y = split_trips(library({**columns, "kind": labels}))[1]
    assert [labels.tolist() for labels in y] == [[a, None, b], [None], [None]]
    assert type(y[0][0]) is type(a)


@pytest.mark.parametrize("label_per", ["auto", "sequence"])
def test_blank_label_is_not_label_change(label_per):
    table = make_trips(kind=["tram", "bus", None, None, "bus"])
    with pytest.raises(ValueError, match=r"empty in 2 .* row 2\..*label_per='frame'"):
        split_trips(table, label_per=label_per)
    assert split_trips(table, label_per="frame")[1][1].tolist() == [None, "tram"]
    with pytest.raises(ValueError, match="empty in 5"):
        split_trips(make_trips(kind=None), label_per="frame")
