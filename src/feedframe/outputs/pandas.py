"""pandas."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from feedframe.extras import require


def data_frame(table: pa.Table) -> Any:
    """Unlike Arrow's own conversion, this never turns integers into floats to make room for a null."""
    pandas = require("pandas")

    def series(column: pa.ChunkedArray) -> Any:
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            name = str(column.type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
            return column.to_pandas(types_mapper=lambda _: pandas.api.types.pandas_dtype(name))
        return column.to_pandas(integer_object_nulls=True, date_as_object=False)

    return pandas.DataFrame({name: series(column) for name, column in zip(table.column_names, table.columns)})
