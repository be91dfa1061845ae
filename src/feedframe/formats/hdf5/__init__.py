"""HDF5 files: datasets, groups of them, and pandas' two layouts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from feedframe.arguments import check_choice, in_order
from feedframe.columns.foreign import about_periods
from feedframe.errors import DataError, SchemaError, listing
from feedframe.extras import require
from feedframe.formats.hdf5 import pandas_frames
from feedframe.formats.hdf5.conventions import applied, ignored, is_bare_dimension, is_matlab
from feedframe.formats.hdf5.table import Field, Hdf5Table, NanRule, Reversed, open_hdf5, plain_fields
from feedframe.frame import Frame
from feedframe.io.files import File
from feedframe.io.paths import Paths, find_files
from feedframe.schema import Schema, as_schema
from feedframe.sources.tables import TableFiles

_MATLAB_INTERNALS = ("#refs#", "#subsystem#")


def _soft_target(group: Any, path: str) -> Any:
    """What the path leads to through hard links alone, or None."""
    import h5py

    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        if not isinstance(node, h5py.Group) or not isinstance(node.get(name, getlink=True), h5py.HardLink):
            return None
        node = node[name]
    return node


def _children(group: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its datasets that have rows, and its groups. Links that could lead to other files are not followed."""
    import h5py

    links = {name: group.get(name, getlink=True) for name in group}
    nodes = {name: group[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
    aliases = {name: _soft_target(group, link.path) for name, link in links.items() if isinstance(link, h5py.SoftLink)}
    nodes |= {name: node for name, node in aliases.items() if isinstance(node, h5py.Dataset)}
    datasets = {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset) and node.shape}
    return datasets, {name: node for name, node in nodes.items() if isinstance(node, h5py.Group) and name[:3] != "_i_"}


def _is_table(datasets: Mapping[str, Any]) -> bool:
    return len({len(dataset) for dataset in datasets.values()}) == 1


def _as_meant(datasets: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: Reversed(dataset) if is_matlab(dataset) and getattr(dataset, "shape", None) else dataset
        for name, dataset in datasets.items()
        if not is_bare_dimension(dataset)
    }


def _dataset_fields(file: File, name: str, dataset: Any, meant: bool | None) -> Iterator[tuple[str, Field]]:
    for column, field in plain_fields(file, name, dataset):
        if meant:
            field = applied(dataset, field._replace(reverse=isinstance(dataset, Reversed)))
        elif meant is None and (cause := ignored(dataset)):
            remedy = "Pass conventions=True to read what its writer meant, or conventions=False for what is stored."
            field = field._replace(doubt=f"{dataset.name!r} {cause}. {remedy}")
        yield column, field


def _candidates(root: Any, meant: bool | None) -> list[str]:
    """The keys that hold a table."""
    keys, pending, seen = [], [root], {root.id}
    while pending:
        group = pending.pop(0)
        datasets, groups = _children(group)
        if meant:
            datasets, groups = _as_meant(datasets), {n: g for n, g in groups.items() if n not in _MATLAB_INTERNALS}
        if "pandas_type" in group.attrs:
            keys.append(group.name)
            continue
        if _is_table(datasets) and not any(dataset.dtype.names for dataset in datasets.values()):
            keys.append(group.name)
        else:
            keys += [dataset.name for dataset in datasets.values()]
        pending += [child for child in groups.values() if child.id not in seen]
        seen.update(child.id for child in groups.values())
    return [key.lstrip("/") or "/" for key in dict.fromkeys(keys)]


def _fields(
    file: File, root: Any, key: str | Sequence[str] | None, index: bool, meant: bool | None
) -> tuple[int, dict[str, Field]]:
    import h5py

    if key is None:
        if len(keys := _candidates(root, meant)) != 1:
            raise SchemaError(f"{file} holds {len(keys)} tables. Choose one with key=: {listing(keys, 40) or 'none'}.")
        key = keys[0]
    names = [key] if isinstance(key, str) else list(key)
    for name in names:
        if isinstance(root.get(name, getlink=True) if name != "/" else None, h5py.ExternalLink) or name not in root:
            raise SchemaError(
                f"{file} has no key {name!r}. Its tables are {listing(_candidates(root, meant), 40) or 'none'}."
            )
    if not isinstance(key, str):
        datasets = {name.lstrip("/"): root[name] for name in names}
    elif "pandas_type" in root[key].attrs:
        return pandas_frames.fields_of(root[key], index)
    elif isinstance(root[key], h5py.Group):
        datasets, _ = _children(root[key])
    else:
        datasets = {"" if root[key].dtype.names else key.rstrip("/").rpartition("/")[2]: root[key]}
    datasets = _as_meant(datasets) if meant else datasets
    shapes = {name: getattr(dataset, "shape", None) for name, dataset in datasets.items()}
    if not all(shapes.values()) or not _is_table(datasets):
        found = f"Their shapes are {shapes}. " if shapes else ""
        if not meant and any(map(is_matlab, datasets.values())):
            found += "MATLAB stores the axes in reverse: pass conventions=True. "
        tables = listing(_candidates(root, meant), 40)
        raise DataError(
            f"{file}: {key!r} is not a set of datasets of one length. {found}The file's tables are {tables}."
        )
    fields = {
        column: field
        for name, dataset in datasets.items()
        for column, field in _dataset_fields(file, name, dataset, meant)
    }
    return len(next(iter(datasets.values()))), fields


def read_hdf(
    paths: Paths,
    key: str | Sequence[str] | None = None,
    *,
    index: bool = False,
    nan_is_null: bool | None = None,
    conventions: bool | None = None,
    schema: Schema | None = None,
    schema_overrides: Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Frame:
    """HDF5 files. Links to other files, and external and virtual datasets, are refused.

    paths: a file, a folder, a glob, `name@10`, a URL or a list of these. Finding no file is an error.
    key: a pandas table, a dataset, a group of datasets of one length, or a list of datasets. It may be left out if the
        file has one table.
    index: adds a pandas table's index as columns.
    nan_is_null: whether NaN in a pandas table is a missing value, as it is to pandas. By default it stays NaN, with a
        warning.
    conventions: whether to apply netCDF's scale, offset and missing values, and MATLAB's order of axes. By default
        they are not applied, with a warning.
    schema, schema_overrides: exactly the columns to read, or the types of some.
    storage_options: fsspec's, for a URL.

    >>> ff.read_hdf("events.h5", "df").columns
    ['energy', 'width', '_label', '_pivot']
    """
    require("h5py", "hdf5")
    key = key if key is None or isinstance(key, str) else in_order(key)
    check_choice("nan_is_null", nan_is_null, (None, True, False))
    check_choice("conventions", conventions, (None, True, False))
    nans, given = NanRule(nan_is_null), as_schema(schema) | as_schema(schema_overrides, "schema_overrides")
    options = (key, index, *["nan_is_null"] * bool(nan_is_null), *["conventions"] * bool(conventions))

    def open_table(file: File) -> Hdf5Table:
        with open_hdf5(file) as (root, _):
            rows, fields = _fields(file, root, key, index, conventions)
            periods = (n for n, field in fields.items() if field.periods and n not in given)
            fields |= {name: fields[name]._replace(doubt=about_periods(name)) for name in periods}
            return Hdf5Table(file, root, rows, fields, nans)

    files = find_files(paths, storage_options)
    return Frame._of(TableFiles("read_hdf", "HDF5", files, open_table, schema, schema_overrides, options))
