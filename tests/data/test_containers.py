"""Containers, indexes and dtypes that must give the same results as a pandas table."""

import io
from collections import namedtuple
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_seqhmm import (
    HMM,
    CategoricalHMM,
    FisherScoreTransformer,
    ForneyListClassifier,
    FrameTransformer,
    GaussianHMM,
    GaussianHMMClassifier,
    HybridHMM,
    LagTransformer,
    SensoryMotorHMM,
    find_segments,
    sequences_from_table,
    split_sequences,
    table_from_sequences,
)
from sklearn_seqhmm.emissions import Gaussian, Regression

LABELS = np.tile([0, 1], 3).repeat(10)
TABLE = pd.DataFrame(np.random.default_rng(1).normal(LABELS[:, None] * [4, -2]), columns=["u", "v"])
DAYS = pd.date_range("2023-03-01", periods=len(TABLE))


@cache
def fit_methods():
    """Return a method of a fitted estimator for each input conversion path."""
    X, y, halves = [TABLE], [LABELS], [TABLE[:10], TABLE[10:20]]
    return [
        GaussianHMM(2).fit(X).score_samples,
        HMM(2, emissions={"v": Gaussian()}).fit(X).score_samples,
        HMM(2, emissions={"v": Regression(["u"])}).fit(X).predict_proba,
        GaussianHMMClassifier(1).fit(halves, [0, 1]).decision_function,
        FisherScoreTransformer(GaussianHMM(2)).fit(X).transform,
        FrameTransformer(StandardScaler()).fit(X).transform,
        LagTransformer().fit(X).transform,
        SensoryMotorHMM(1, continuous_features="all").fit(X, y).predict_proba,
        HybridHMM(LogisticRegression()).fit(X, y).predict_proba,
    ]


def convert_to_dask(table):
    return pytest.importorskip("dask.dataframe").from_pandas(table, 3)


def write_parquet(table):
    return io.BytesIO(table.to_parquet())


def add_irregular_index(table):
    return table.set_axis(np.arange(len(table)) ** 2)


LAZY_CONVERTERS = {
    "record_batch": pa.RecordBatch.from_pandas,
    "lazy_polars": lambda table: pl.from_pandas(table).lazy(),
    "dask": convert_to_dask,
}
PARQUET_CONVERTERS = {
    "arrow_parquet": lambda t: pq.read_table(write_parquet(add_irregular_index(t))),
    "polars_parquet": lambda t: pl.read_parquet(write_parquet(add_irregular_index(t))),
    "two_index_levels": lambda t: pa.table(t.set_axis([t.index // 7, t.index % 7])),
    "pandas_without_metadata": lambda t: pa.table(add_irregular_index(t)).to_pandas(
        ignore_metadata=True
    ),
}
CONVERTERS = {
    **LAZY_CONVERTERS,
    **PARQUET_CONVERTERS,
    "named_tuples": lambda table: list(table.itertuples(index=False)),
    "named_tuples_with_index": lambda table: tuple(table.itertuples()),
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_reordered_columns_are_matched_by_name(container):
    reordered = CONVERTERS[container](TABLE[["v", "u"]])
    for method in fit_methods():
        assert_allclose(method([TABLE, reordered])[1], method([TABLE])[0])
    model = GaussianHMM(2).fit([reordered])
    assert model.feature_names_in_.tolist() == ["v", "u"]
    stream = model.start_stream()
    stream.update(CONVERTERS[container](TABLE))
    assert stream.log_likelihood == pytest.approx(model.score_samples([TABLE])[0])
    assert list(table_from_sequences([reordered])) == ["v", "u"]


@pytest.mark.parametrize("container", LAZY_CONVERTERS | PARQUET_CONVERTERS)
def test_containers_work_as_long_table_and_indicator_matrix(container):
    convert = CONVERTERS[container]
    X, _, _ = sequences_from_table(convert(TABLE.assign(id=1)), "id", as_frame=False)
    assert_array_equal(X[0], TABLE)
    X = split_sequences(convert(TABLE), [10] * 6)
    y = pd.DataFrame({"on": LABELS[::10], "off": 1 - LABELS[::10]})
    model = ForneyListClassifier(GaussianHMMClassifier(1)).fit(X, convert(y))
    assert model.feature_names_in_.tolist() == ["u", "v"]
    assert model.score(X, convert(y[["off", "on"]])) == 1


def test_lazy_frame_is_evaluated_once():
    evaluations = []
    lazy = pl.from_pandas(TABLE).lazy().map_batches(lambda t: evaluations.append(1) or t)
    GaussianHMM(2).fit([lazy])
    assert len(evaluations) == 1


def test_named_tuple_fields_are_matched_by_name():
    score_samples = fit_methods()[0]
    UV, VU, UW = (namedtuple("Row", fields) for fields in ("u v", "v u", "u w"))
    assert score_samples([[UV(1, 2), VU(4, 3)]]) == score_samples([[[1, 2], [3, 4]]])
    unnamed = list(pd.DataFrame([[1, 2]]).itertuples(index=False))
    assert score_samples([unnamed]) == score_samples([[[1, 2]]])
    with pytest.raises(ValueError, match=r"Named tuple 1 .* \['u', 'w'\]"):
        score_samples([[UV(1, 2), UW(4, 3)]])


def test_column_parameters_ignore_case_and_outer_whitespace():
    model = HMM(2, emissions={"V ": Regression(["U"])}).fit([TABLE])
    assert_allclose(model.predict_proba([TABLE])[0], fit_methods()[2]([TABLE])[0])
    similar = TABLE.set_axis(["Speed", "speed"], axis=1)
    model = SensoryMotorHMM(1, continuous_features="all", motor_features="speed")
    assert model.fit([similar], [LABELS]).motor_features_.tolist() == [1]
    with pytest.raises(ValueError, match="'SPEED', which matches several"):
        model.set_params(motor_features="SPEED").fit([similar], [LABELS])


TIME_INDEXES = {
    "datetime": DAYS,
    "time_zone": DAYS.tz_localize("Asia/Tokyo"),
    "period": DAYS.to_period("D"),
    "timedelta": DAYS - DAYS[0],
    "date_objects": pd.Index(DAYS.date),
    "arrow": DAYS.astype("timestamp[us][pyarrow]"),
    "iso_text": DAYS.strftime("%Y-%m-%d"),
    "multi_index": pd.MultiIndex.from_product([["site"], DAYS]),
    "day_and_hour": pd.MultiIndex.from_product([DAYS[:20], pd.to_timedelta([0, 8, 16], "h")]),
}


@pytest.mark.parametrize("index_type", TIME_INDEXES)
def test_time_index_must_ascend(index_type):
    table = TABLE.set_axis(TIME_INDEXES[index_type])
    swapped = table.iloc[[*range(30), 31, 30, *range(32, 60)]]
    for method in fit_methods():
        assert_allclose(method([table])[0], method([TABLE])[0])
        with pytest.raises(ValueError, match=r"Sequence 2 .* not ascending: frame 31"):
            method([table, table, swapped])
        model = method.__self__
        if hasattr(model, "start_stream"):
            with pytest.raises(ValueError, match=r"The chunk .* not ascending"):
                model.start_stream().update(swapped)
    for model in (GaussianHMM(2), CategoricalHMM(2), FrameTransformer(StandardScaler())):
        with pytest.raises(ValueError, match=r"Sequence 0 .* not ascending"):
            model.fit([table["u"].round()[::-1]])


@pytest.mark.parametrize(
    "index",
    [
        DAYS[:30].repeat(2),
        DAYS.where(np.arange(60) % 7 > 0),
        np.arange(60)[::-1],
        [f"row {59 - i}" for i in range(60)],
    ],
    ids=["equal_times", "missing_times", "integers", "text"],
)
def test_other_indexes_keep_row_order(index):
    score_samples = fit_methods()[0]
    assert score_samples([TABLE.set_axis(index)]) == score_samples([TABLE])


@pytest.mark.parametrize("read_parquet", [pq.read_table, pl.read_parquet])
def test_stored_time_index_must_ascend(read_parquet):
    table, score_samples = TABLE.set_axis(DAYS), fit_methods()[0]
    assert score_samples([read_parquet(write_parquet(table))]) == score_samples([TABLE])
    with pytest.raises(ValueError, match=r"Sequence 0 .* not ascending"):
        score_samples([read_parquet(write_parquet(table[::-1]))])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_conversion_to_pandas_preserves_dtypes(convert):
    table = pd.DataFrame(
        {
            "count": [3, 1, 2],
            "ratio": np.array([0.5, np.nan, 2], np.float32),
            "flag": [True, False, True],
            "text": ["a", None, "b"],
            "site": pd.Categorical(["x", None, "y"]),
            "local": DAYS[:3].tz_localize("Europe/Oslo"),
            "elapsed": DAYS[:3] - DAYS[0],
        }
    )
    transformer = FrameTransformer(FunctionTransformer()).fit([table])
    result = transformer.transform([convert(table[table.columns[::-1]])])[0]
    assert_frame_equal(result, table)
    result = table_from_sequences([convert(table)])
    assert_frame_equal(result.reset_index(drop=True), table)


def test_ordered_categorical_order_is_preserved():
    levels = ["low", "medium", "high"]
    table = pd.DataFrame({"t": pd.Categorical(levels[::-1], levels, ordered=True)})
    table = table.assign(id=0, x=[2, 1, 0])
    arrow = pa.table(table)
    for variant in (
        pa.concat_tables([arrow[:1], arrow[1:]]),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_pandas(table).cast({"t": pl.Enum(levels)}),
    ):
        X, _, _ = sequences_from_table(variant, "id", "t", as_frame=False)
        assert X[0].ravel().tolist() == [0, 1, 2]
    assert table_from_sequences([arrow])["t"].dtype == table["t"].dtype


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_sequence_names_are_unchanged(convert):
    # Clocks go back here, so the two names have the same local time.
    hours = pd.date_range("2023-10-29", periods=2, freq="h", tz="UTC")
    ids = np.array([7, 2**64 - 1], np.uint64)
    table = pd.DataFrame({"hour": hours.tz_convert("Europe/Oslo"), "id": ids, "x": 0})
    names = sequences_from_table(convert(table), "hour")[2]
    assert [name.isoformat() for name in names] == [
        "2023-10-29T02:00:00+02:00",
        "2023-10-29T02:00:00+01:00",
    ]
    assert sequences_from_table(convert(table), "id")[2].tolist() == ids.tolist()


def test_int128_is_accepted_as_features_labels_and_names():
    column = pl.Series(LABELS, dtype=pl.Int128)
    ids = pl.Series([label << 72 for label in LABELS.tolist()], dtype=pl.Int128)
    table = pl.DataFrame({"id": ids, "x": column})
    assert sequences_from_table(table, "id")[2].tolist() == [0, 2**72]
    assert SensoryMotorHMM(1).fit([table], [column]).score([table], [LABELS]) == 1


@pytest.mark.parametrize("missing", [None, np.nan])
@pytest.mark.parametrize("container", [list, np.stack])
def test_string_dtype_equals_objects(container, missing):
    dtype = np.dtypes.StringDType(na_object=missing)
    words = np.array(["off", "on"], object)[LABELS]
    words[4] = missing
    X, y = container([words.astype(dtype)[:, None]]), [words.astype(dtype)]
    for model in (CategoricalHMM(2), SensoryMotorHMM(1), HybridHMM()):
        expected = model.fit([words[:, None]], [words]).predict_proba([words[:, None]])
        assert_allclose(model.fit(X, y).predict_proba(X)[0], expected[0])
    assert find_segments(y[0]) == find_segments(words)
    numbers = container([TABLE.to_numpy().astype(dtype)])
    assert fit_methods()[0](numbers) == fit_methods()[0]([TABLE])
