"""Convert tables of other libraries to pandas, preserving the dtype of each column."""

from typing import TYPE_CHECKING, Any

lazy import narwhals as nw

from .._extras import import_extra
from .data_frames import convert_series, get_ordered_categories

if TYPE_CHECKING:
    import pandas as pd


def convert_to_pandas(table: Any) -> pd.DataFrame:
    """Convert a table or series. Unlike polars' `to_pandas`, this needs no pyarrow."""
    frame = nw.from_native(table, eager_only=True, allow_series=True)
    columns = [frame] if isinstance(frame, nw.Series) else frame.iter_columns()
    pandas = import_extra("pandas", "pandas")
    return pandas.DataFrame({series.name: _convert_column(series) for series in columns})


def _convert_column(series: nw.Series[Any]) -> pd.Series:
    pandas, dtype = import_extra("pandas", "pandas"), series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        categories = get_ordered_categories(series)
        return pandas.Series(
            pandas.Categorical(series.to_list(), categories, categories is not None)
        )
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:  # to_numpy gives naive UTC
        times = pandas.Series(series.to_numpy())
        return times.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if dtype in (nw.Datetime, nw.Duration, nw.Date):
        return pandas.Series(series.to_numpy())
    return pandas.Series(convert_series(series)).infer_objects()
