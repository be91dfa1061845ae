"""The folders, names and schema files of a DNARecords dataset."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from feedframe.errors import DataError, reason_of
from feedframe.io import unfinished
from feedframe.io.files import File
from feedframe.io.paths import Path, store_of

DATA_KEYS = ("swrec", "vwrec", "swpar", "vwpar")
META_KEYS = ("skeys", "vkeys", "swpfs", "vwpfs", "swrfs", "vwrfs", "swpsc", "vwpsc", "swrsc", "vwrsc")
PARTS = ("indices", "values", "dense_shape")

_SUFFIXES = {"rec": (".tfrecord", ".tfrecord.gz"), "sc": (".json",)}


def folder_of(key: str) -> str:
    return f"{'data' if key in DATA_KEYS else 'meta'}/{key}"


def schema_key(data_key: str) -> str:
    return f"{data_key[:3]}sc"


def index_key(data_key: str) -> str:
    return f"{data_key[:3]}fs"


def prefix_of(contig: str) -> str:
    """What a contig's features are called: both `1` and `chr1` give `chr1`."""
    return "chr" + contig.replace("chr", "")


def contig_rank(contig: str) -> tuple[int, int, str]:
    """Sorts as a reference genome does: by number, then X, Y and MT, then the rest by name."""
    name = contig.replace("chr", "")
    if name.isdecimal():
        return 0, int(name), name
    special = ("X", "Y", "XY", "M", "MT")
    return (1, special.index(name), name) if name in special else (2, 0, name)


def schema_text(prefixes: list[str], value_type: str) -> str:
    """The original reader wants an array's type as a string that holds JSON."""

    def array(item: str) -> str:
        return json.dumps({"containsNull": True, "elementType": item, "type": "array"}, separators=(",", ":"))

    types = {"key": "long"}
    for prefix in prefixes:
        types |= dict(zip((prefix + part for part in PARTS), (array("long"), array(value_type), "long")))
    fields = [{"name": name, "nullable": True, "type": type_} for name, type_ in types.items()]
    return json.dumps({"fields": fields, "type": "struct"}, separators=(",", ":")) + "\n"


class Dataset:
    def __init__(self, root: Path, storage_options: Mapping[str, Any] | None = None) -> None:
        self.storage_options = storage_options
        self._store, self.root = store_of(os.fspath(root).rstrip("/"), storage_options)

    def files(self, key: str) -> list[File]:
        suffixes = _SUFFIXES.get(key[2:], _SUFFIXES.get(key[3:], (".parquet", ".parquet.gz")))
        found = self._store.below(f"{self.root}/{folder_of(key)}")
        unfinished.refuse(file.path for file in found)
        return sorted((file for file in found if file.path.endswith(suffixes)), key=lambda file: file.path)

    def paths(self, key: str) -> list[str]:
        """Of a folder that must be there."""
        inner = f"/{folder_of(key)}/"
        if not (files := self.files(key)):
            raise DataError(f"No DNARecords found at {self.root}{inner}...")
        # A store may leave its host out of a file's path: `ftp://host/data` holds `ftp:///data/a`.
        return [self.root + inner + file.path.rpartition(inner)[2] for file in files]

    def field_types(self, data_key: str) -> dict[str, str]:
        """Spark's name for each field's type, or for an array's items."""
        self.paths(key := schema_key(data_key))
        file = self.files(key)[0]
        try:
            fields = json.loads(file.read().tobytes())["fields"]
            types = {f["name"]: json.loads(f["type"]) if str(f["type"]).startswith('{"') else f["type"] for f in fields}
            return {name: type_ if isinstance(type_, str) else type_["elementType"] for name, type_ in types.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{file} is not a DNARecords schema: {reason_of(error)}.") from None
