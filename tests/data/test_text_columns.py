"""Stray text in numeric columns, and variant spellings in text columns."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from sklearn_seqhmm import HybridHMM, SensoryMotorHMM, sequences_from_table

LABELS = np.tile([0, 1], 4).repeat(10)
MEASUREMENTS = np.random.default_rng(2).normal(3 * LABELS).round(4)
LABELLERS = [HybridHMM(LogisticRegression()), SensoryMotorHMM(1)]


@pytest.mark.parametrize("model", LABELLERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("dtype", [str, object])
@pytest.mark.parametrize(
    ("values", "text", "cell_count"),
    [
        (MEASUREMENTS, "n/a", 1),
        (MEASUREMENTS, "offline", 60),
        (MEASUREMENTS.astype(int), "l2", 1),
        (LABELS, "#VALUE!", 30),
    ],
    ids=["fractions", "frequent_text", "integers", "spreadsheet_error"],
)
def test_text_in_numeric_column_raises(model, dtype, values, text, cell_count):
    X = [pd.DataFrame({"load": values}).astype(dtype) for _ in range(3)]
    X[2].iloc[7 : 7 + cell_count] = text
    with pytest.raises(ValueError, match=f"Frame 7 of sequence 2 .* 'load': '{text}'"):
        model.fit(X, [LABELS] * 3, sample_weight=[0, 1, 1])


def test_decimal_commas_raise():
    table = pd.DataFrame({"load": [str(x).replace(".", ",") for x in MEASUREMENTS]})
    with pytest.raises(ValueError, match=r"Frame 0 of sequence 0 .* 'load'"):
        HybridHMM().fit([table], [LABELS])


def test_fractions_stored_as_text_are_numbers():
    X = [MEASUREMENTS[:, None]]
    model = HybridHMM(LogisticRegression())
    expected = model.fit(X, [LABELS]).predict_proba(X)[0]
    X = [X[0].astype(str)]
    assert_allclose(model.fit(X, [LABELS]).predict_proba(X)[0], expected)


@pytest.mark.parametrize("model", LABELLERS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize(
    ("categories", "dtype"),
    [
        (["1", "2", "3+"], str),
        (["3.5", "costs", "it"], str),
        (["0,0", "0,1", "1,0"], str),
        (["007", "7", "8"], str),
        (["1.5", "2.5", "none"], "category"),
    ],
)
def test_numeric_like_text_remains_categorical(model, categories, dtype):
    table = pd.DataFrame({"code": np.resize(categories, len(LABELS))}, dtype=dtype)
    assert model.fit([table], [LABELS]).categories_[0].tolist() == categories


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("dtype", [str, object, "string", "category", "ordered"])
def test_text_features_are_normalized(convert, dtype):
    locations = ["caf\u00e9", " cafe\u0301", "", None, "home\u00a0", "home"]
    if dtype == "ordered":
        dtype = pd.CategoricalDtype([text for text in locations if text is not None], True)
    table = pd.DataFrame({"id": [1, 0] * 3, "location": pd.Series(locations, dtype=dtype)})
    table.index = [5, 5, 4, 4, 3, 3]
    original = table.copy()
    for as_frame in (True, False):
        X, _, _ = sequences_from_table(convert(table), "id", as_frame=as_frame)
        model = SensoryMotorHMM(1).fit(X, [[0, 0, 1]] * 2)
        assert model.categories_[0].tolist() == ["caf\u00e9", "home"]
    assert X[1][[0, 2], 0].tolist() == ["caf\u00e9", "home"]
    assert pd.isna(X[1][1, 0])
    assert table.equals(original)


def test_case_variants_in_feature_require_case_sensitive():
    table = pd.DataFrame({"id": 0, "word": ["May", "may "]})
    with pytest.raises(ValueError, match="'word' has both 'May' and 'may'"):
        sequences_from_table(table, "id")
    X, _, _ = sequences_from_table(table, "id", case_sensitive=True)
    assert X[0]["word"].tolist() == ["May", "may"]


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv])
@pytest.mark.parametrize(
    "content",
    [
        b"id, n, x, room\na, 3, 0.5, hall\na, 4, 1.5, den\n",
        b"id,n,x,room\na,3,0.5,hall\n,,,\na,4,1.5,den\n  ,,, \n",
    ],
    ids=["space_after_separator", "blank_rows"],
)
def test_csv_whitespace_does_not_change_frames(read_csv, content):
    X, _, _ = sequences_from_table(read_csv(io.BytesIO(content)), "id", as_frame=False)
    assert X[0].tolist() == [[3, 0.5, "hall"], [4, 1.5, "den"]]
