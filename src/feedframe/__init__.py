"""A lazy DataFrame that feeds machine-learning training from the files you already have."""

from feedframe import fit, pivots
from feedframe.columns.ragged import RaggedArray
from feedframe.errors import DataError, FeedframeError, FeedframeWarning, Location, SchemaError
from feedframe.expr import Expr, col, lit, sparse, stack, where
from feedframe.feed.loader import Loader
from feedframe.formats.arrays import from_arrays, from_arrow, from_pandas
from feedframe.formats.csv import read_csv
from feedframe.formats.custom import from_source
from feedframe.formats.files import read_files, read_images
from feedframe.formats.hdf5 import read_hdf
from feedframe.formats.numpy import read_numpy
from feedframe.formats.parquet import read_parquet
from feedframe.formats.tfds import read_tfds
from feedframe.formats.tfrecord import read_tfrecord
from feedframe.frame import Frame, concat
from feedframe.schema import Dense, Ragged, Sparse
from feedframe.sources.blocks import Blocks
from feedframe.sources.contract import Source

__version__ = "0.1.0"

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
    "Ragged",
    "RaggedArray",
    "SchemaError",
    "Source",
    "Sparse",
    "col",
    "concat",
    "fit",
    "from_arrays",
    "from_arrow",
    "from_pandas",
    "from_source",
    "lit",
    "pivots",
    "read_csv",
    "read_files",
    "read_hdf",
    "read_images",
    "read_numpy",
    "read_parquet",
    "read_tfds",
    "read_tfrecord",
    "sparse",
    "stack",
    "where",
]
