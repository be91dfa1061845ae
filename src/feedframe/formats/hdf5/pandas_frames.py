"""Where pandas puts a DataFrame's columns: in blocks of one dtype ("fixed"), or in one compound dataset ("table")."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from feedframe.columns import foreign
from feedframe.columns.parts import Column, as_arrow
from feedframe.columns.rows import zeros
from feedframe.errors import SchemaError
from feedframe.formats.hdf5 import pickles
from feedframe.formats.hdf5.bits import read_attribute, read_rows
from feedframe.formats.hdf5.table import Field, decode_text
from feedframe.schema import Dense, Unsupported

_ASCII = 0  # HDF5's number for the character set of pickles; text has UTF-8
_PERIODS = Field(Unsupported("pandas periods"))


def _attribute(node: Any, name: str, default: Any = None) -> Any:
    """PyTables pickles whatever is not a string or a number."""
    value = read_attribute(node, name, default)
    if isinstance(value, bytes):
        pickled = value.endswith(b".") and node.attrs.get_id(name).get_type().get_cset() == _ASCII
        return pickles.loads(value) if pickled else value.decode()
    return "" if type(value).__name__ == "Empty" else value


def _name(label: Any) -> str:
    if isinstance(label, tuple):
        return ".".join(_name(part) for part in label if part != "")
    return label.decode() if isinstance(label, bytes) else str(label)


def _reinterpret(array: np.ndarray, dtype: str) -> Column:
    return foreign.from_any(array != 0 if dtype == "bool" else array.astype(np.int64).view(dtype))[0]


def _from_ordinals(array: np.ndarray) -> Column:
    return np.datetime64("0000-12-31") + array.astype("timedelta64[D]")


def _text(array: np.ndarray, encoding: str, missing: str | None) -> Column:
    if encoding.upper() != "UTF-8":
        array = np.strings.encode(np.strings.decode(array, encoding))
    strings = decode_text(array, "str")
    return (
        strings.take(pa.array(np.arange(len(array)), mask=array == missing.encode()))
        if missing is not None
        else strings
    )


def _category(codes: np.ndarray, categories: Column) -> Column:
    values, picks = as_arrow(categories), pa.array(codes.astype(np.int32), mask=codes < 0)
    is_text = pa.types.is_large_string(values.type) and not values.null_count  # and so may be far longer than a code
    return pa.DictionaryArray.from_arrays(picks, values) if is_text else values.take(picks)


def _without_zone(said: str) -> str:
    """pandas' name for a dtype, as NumPy's. Old files leave out the unit of time."""
    kind, _, unit = said.partition("[")
    return f"{kind}[{unit.partition(',')[0].rstrip(']') or 'ns'}]" if kind in ("datetime64", "timedelta64") else said


def _field(dataset: Any, stored: np.dtype[Any], said: str | None, encoding: str, missing: str | None = None) -> Field:
    """`said` is pandas' name for the dtype, which may be stored as plain integers."""
    if stored.kind == "S":
        return Field(Dense("str"), dataset.name, decode=partial(_text, encoding=encoding, missing=missing))
    if said == "date" and stored.kind == "i":
        return Field(Dense("datetime64[D]"), dataset.name, decode=_from_ordinals)
    if said and (said == "bool" or said.startswith(("datetime64", "timedelta64"))):
        dtype = _without_zone(said)
        return Field(Dense(dtype), dataset.name, decode=partial(_reinterpret, dtype=dtype))
    return Field(next(foreign.numpy_leaves(stored, ()))[1], dataset.name, periods=str(said).startswith("period"))


def _object_fields(dataset: Any, count: int) -> list[Field]:
    """A block of objects is one pickle, so it is read whole."""
    try:
        _, items = pickles.object_array(dataset[0].tobytes())
    except pickles.NotPlainData as error:
        return [Field(Unsupported(str(error)))] * count
    fields = []
    for place in range(count):
        values = np.fromiter((None if item != item else item for item in items[place::count]), object)
        try:
            column, type_ = foreign.from_any(values)
            fields.append(Field(type_, whole=column))
        except SchemaError:
            fields.append(Field(Unsupported("objects of mixed types")))
    return fields


def _fixed_fields(dataset: Any, count: int, encoding: str, labels: bool = False) -> list[Field]:
    """Among the `labels` of columns, a missing one keeps the text that stands for it."""
    import h5py

    said = _attribute(dataset, "value_type") or _attribute(dataset, "kind")
    if "shape" in dataset.attrs:  # an empty array is stored as a placeholder
        type_ = Dense({"object": "str", "string": "str", "date": "datetime64[D]"}.get(said) or _without_zone(said))
        return [Field(type_, whole=zeros(type_, 0))] * count
    if _attribute(dataset, "index_class") == "period":
        return [_PERIODS]
    if dataset.dtype == object:
        return _object_fields(dataset, count)
    said = "bool" if dataset.id.get_type().get_class() == h5py.h5t.BITFIELD else said
    missing = _attribute(dataset, "nan_rep", "nan") if said == "string" and not labels else None
    field = _field(dataset, dataset.dtype, said, encoding, missing or None)
    return [field._replace(place=place if dataset.ndim > 1 else None) for place in range(count)]


def _whole(field: Field, dataset: Any) -> Column:
    if field.whole is not None:
        return field.whole
    array = foreign.numpy_member(read_rows(dataset, slice(None)), field.path)
    return field.decode(array) if field.decode else foreign.from_any(array)[0]


def _coded(codes: Field, categories: Field, dataset: Any) -> Field:
    """`dataset` holds the categories."""
    if isinstance(categories.type, Unsupported):
        return categories
    if codes.whole is not None:  # no rows
        return Field(categories.type, whole=zeros(categories.type, 0))
    return Field(categories.type, codes.dataset, decode=partial(_category, categories=_whole(categories, dataset)))


def _levels(group: Any, key: str, encoding: str, labels: bool = False) -> Iterator[tuple[Any, Field, Any]]:
    """Each level of an axis: its name, its field and its dataset."""
    if _attribute(group, f"{key}_variety") != "multi":
        dataset = group[key]
        (field,) = _fixed_fields(dataset, 1, encoding, labels)
        if _attribute(dataset, "kind") == "category":
            ((_, values, stored),) = _levels(group, f"{key}_categories", encoding)
            field = _coded(field, values, stored)
        yield _attribute(dataset, "name"), field, dataset
        return
    for level in range(int(group.attrs[f"{key}_nlevels"])):
        values, codes = group[f"{key}_level{level}"], group[f"{key}_label{level}"]
        (field,) = _fixed_fields(values, 1, encoding, labels)
        yield _attribute(values, "name"), _coded(_fixed_fields(codes, 1, encoding)[0], field, values), codes


def _labels(group: Any, key: str, encoding: str) -> list[str]:
    levels = [
        as_arrow(_whole(field, dataset)).to_pylist() for _, field, dataset in _levels(group, key, encoding, labels=True)
    ]
    return [_name(label) for label in zip(*levels)]


def _fixed(group: Any, series: bool, index: bool, encoding: str) -> tuple[int, list[tuple[str, Field]]]:
    levels = list(_levels(group, "index" if series else "axis1", encoding))
    _, first, dataset = levels[0]
    rows = len(dataset if first.whole is None else first.whole)
    if first.whole is None and dataset.dtype == object:  # one pickle, of objects that no batch can hold
        rows = pickles.outline(dataset[0].tobytes()).state[-4][0]
    unnamed = ["index"] if len(levels) == 1 else [f"level_{number}" for number in range(len(levels))]
    fields = [
        (other if name is None else _name(name), field) for (name, field, _), other in zip(levels, unnamed)
    ] * index
    if series:
        return rows, [
            *fields,
            (_name(_attribute(group, "name") or "values"), _fixed_fields(group["values"], 1, encoding)[0]),
        ]
    found: dict[str, Field] = {}
    for block in range(int(group.attrs["nblocks"])):
        names = _labels(group, f"block{block}_items", encoding)
        found |= dict(zip(names, _fixed_fields(group[f"block{block}_values"], len(names), encoding)))
    return rows, fields + [(name, found[name]) for name in _labels(group, "axis0", encoding)]


def _table_field(group: Any, member: str, encoding: str) -> Field:
    table = group["table"]
    said = _attribute(table, f"{member}_dtype") or _attribute(table, f"{member}_kind")
    # Newer files note the text that stands for a missing value column by column, and only where there is one.
    usual = None if _attribute(group, "data_col_nan_rep") else _attribute(group, "nan_rep") or "nan"
    usual = "nan" if member == "index" else usual
    missing = _attribute(table, f"{member}_nan_rep", usual) or None
    field = _field(table, table.dtype[member].base, said if isinstance(said, str) else None, encoding, missing)
    if _attribute(table, f"{member}_meta") == "category":
        if (categories := group.get(f"meta/{member}/meta")) is None:
            return Field(None)
        values = _table_field(categories, "values", encoding)
        field = Field(
            values.type, table.name, decode=partial(_category, categories=_whole(values, categories["table"]))
        )
    return field._replace(path=(member,))


def _table_index(group: Any, encoding: str) -> tuple[str, Field]:
    info = pickles.outline(group.attrs["info"]).get("index", {}) if "info" in group.attrs else {}
    name = "index" if info.get("index_name") is None else _name(info["index_name"])
    periods = info.get("freq") and _attribute(group["table"], "index_kind") == "integer"
    return name, _PERIODS if periods else _table_field(group, "index", encoding)


def _table(group: Any, index: bool, encoding: str) -> tuple[int, list[tuple[str, Field]]]:
    table, found = group["table"], {}
    for member in _attribute(group, "values_cols"):
        field = _table_field(group, member, encoding)
        for place, label in enumerate(_attribute(table, f"{member}_kind")):
            found[_name(label)] = field._replace(place=place if table.dtype[member].shape else None)
    levels = _attribute(group, "levels")  # the levels of a MultiIndex are stored as columns
    levels = list(map(_name, levels)) if isinstance(levels, list) else []
    names = [name for name in map(_name, _attribute(group, "non_index_axes")[0][1]) if index or name not in levels]
    fields = [_table_index(group, encoding)] if index and not levels else []
    return len(table), fields + [(name, found[name]) for name in names]


def fields_of(group: Any, index: bool) -> tuple[int, dict[str, Field]]:
    """The number of rows, and the columns."""
    kind, encoding = _attribute(group, "pandas_type"), _attribute(group, "encoding") or "UTF-8"
    if kind in ("frame", "series"):
        rows, fields = _fixed(group, kind == "series", index, encoding)
    elif kind in ("frame_table", "series_table"):
        rows, fields = _table(group, index, encoding)
    else:
        raise ValueError(f"pandas' layout {kind!r} is not a table")
    if len(dict(fields)) < len(fields):
        raise ValueError("two columns have one name")
    return rows, {name: field._replace(by_pandas=True) for name, field in fields}
