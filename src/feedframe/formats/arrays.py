"""Frames over users' arrays and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedframe.frame import Frame
from feedframe.sources import in_memory

if TYPE_CHECKING:
    import pandas as pd


def from_arrays(data: Any, *, lazy: bool | None = None) -> Frame:
    """A frame over `data`: a dict or group of columns of one length, a record array, or one array as column `value`.

    A column is a NumPy, Zarr or h5py array, a list, a RaggedArray or a SciPy sparse array. None and masked values are
    nulls. Lists that all have one length make a dense column. NumPy arrays, their views and memory maps are not copied,
    so leave them unchanged while the frame is in use.

    lazy: whether Zarr and h5py arrays are read by pieces as they are needed, or loaded now. By default they are loaded
        if together they take up to 256 MiB. False also copies a view whose rows are scattered, which is then quicker.

    >>> ff.from_arrays({"x": [1, None], "ids": [[7], [8, 9]]})
    x      ids
    int64  list[int64]
    1      [7]
    null   [8, 9]
    """
    return Frame._of(in_memory.of_arrays(data, lazy))


def from_pandas(df: pd.DataFrame, *, index: bool = False, nan_is_null: bool | None = None) -> Frame:
    """A frame over the pandas DataFrame `df`, and with `index`, its index as columns.

    Names become strings. A column that no batch can hold is an error only if it is used.

    nan_is_null: whether NaN in floats is a missing value, as it is to pandas. By default it stays NaN, with a warning.

    >>> import pandas as pd
    >>> ff.from_pandas(pd.DataFrame({"x": [1, 2]}, index=[7, 8]), index=True).collect()
    {'index': array([7, 8]), 'x': array([1, 2])}
    """
    return Frame._of(in_memory.of_pandas(df, index, nan_is_null))


def from_arrow(table: Any) -> Frame:
    """A frame over `table`: a pyarrow Table, or any Arrow stream (Polars, DuckDB), which is read into memory now.

    A struct gives a column for each member, and a map the lists `name.key` and `name.value`. A decimal is exact text.
    Nulls are kept. A table that is mapped from files, as those of `datasets` are, is not copied.

    >>> import pyarrow as pa
    >>> ff.from_arrow(pa.table({"point": [{"x": 1, "y": 2}]})).collect()
    {'point.x': array([1]), 'point.y': array([2])}
    """
    return Frame._of(in_memory.of_arrow(table))
