"""A lazy DataFrame that feeds machine-learning training from the files you already have."""

import importlib as _importlib
import typing as _typing

__version__ = "0.2.0"

__all__ = [
    "Blocks",
    "DataError",
    "Dense",
    "Expr",
    "FeedframeError",
    "FeedframeWarning",
    "Frame",
    "Loader",
    "Location",
    "Mixture",
    "Ragged",
    "RaggedArray",
    "SchemaError",
    "Source",
    "Sparse",
    "Transform",
    "apply",
    "col",
    "concat",
    "cross",
    "fit",
    "from_arrays",
    "from_arrow",
    "from_pandas",
    "from_source",
    "hstack",
    "lit",
    "mix",
    "pivots",
    "random",
    "read_arrow",
    "read_csv",
    "read_files",
    "read_hdf",
    "read_images",
    "read_json",
    "read_numpy",
    "read_parquet",
    "read_raw",
    "read_text",
    "read_tfds",
    "read_tfrecord",
    "read_webdataset",
    "sparse",
    "stack",
    "where",
]

# A name is imported at its first use, so that a program pays only for the formats that it reads.
if _typing.TYPE_CHECKING:
    from feedframe import fit, pivots
    from feedframe.columns.ragged import RaggedArray
    from feedframe.errors import DataError, FeedframeError, FeedframeWarning, Location, SchemaError
    from feedframe.expr import Expr, col, cross, hstack, lit, random, sparse, stack, where
    from feedframe.expr.functions import apply
    from feedframe.feed.loader import Loader
    from feedframe.formats.arrays import from_arrays, from_arrow, from_pandas
    from feedframe.formats.arrow import read_arrow
    from feedframe.formats.concat import concat
    from feedframe.formats.csv import read_csv
    from feedframe.formats.custom import Source, from_source
    from feedframe.formats.files import read_files, read_images
    from feedframe.formats.hdf5 import read_hdf
    from feedframe.formats.json import read_json
    from feedframe.formats.mixture import Mixture, mix
    from feedframe.formats.numpy import read_numpy
    from feedframe.formats.parquet import read_parquet
    from feedframe.formats.raw import read_raw
    from feedframe.formats.text import read_text
    from feedframe.formats.tfds import read_tfds
    from feedframe.formats.tfrecord import read_tfrecord
    from feedframe.formats.webdataset import read_webdataset
    from feedframe.frame import Frame
    from feedframe.order.blocks import Blocks
    from feedframe.schema import Dense, Ragged, Sparse
    from feedframe.serving.transform import Transform
else:
    _NAMES_IN = {
        "columns.ragged": "RaggedArray",
        "errors": "DataError FeedframeError FeedframeWarning Location SchemaError",
        "expr": "Expr col cross hstack lit random sparse stack where",
        "expr.functions": "apply",
        "feed.loader": "Loader",
        "formats.arrays": "from_arrays from_arrow from_pandas",
        "formats.arrow": "read_arrow",
        "formats.concat": "concat",
        "formats.csv": "read_csv",
        "formats.custom": "Source from_source",
        "formats.files": "read_files read_images",
        "formats.hdf5": "read_hdf",
        "formats.json": "read_json",
        "formats.mixture": "Mixture mix",
        "formats.numpy": "read_numpy",
        "formats.parquet": "read_parquet",
        "formats.raw": "read_raw",
        "formats.text": "read_text",
        "formats.tfds": "read_tfds",
        "formats.tfrecord": "read_tfrecord",
        "formats.webdataset": "read_webdataset",
        "frame": "Frame",
        "schema": "Dense Ragged Sparse",
        "order.blocks": "Blocks",
        "serving.transform": "Transform",
    }

    def __getattr__(name: str) -> object:
        if name in ("fit", "pivots"):
            return _importlib.import_module(f"feedframe.{name}")
        for module, names in _NAMES_IN.items():
            if name in names.split():
                globals()[name] = getattr(_importlib.import_module(f"feedframe.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'feedframe' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
