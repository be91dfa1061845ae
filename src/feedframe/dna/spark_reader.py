"""Reading DNARecords as Spark DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedframe.dna import folders
from feedframe.extras import require
from feedframe.formats.tfrecord import read_tfrecord
from feedframe.io.paths import Path
from feedframe.schema import Dense, Ragged

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class DNASparkReader:
    """The DNARecords dataset in the folder `dnarecords_path`, on the active SparkSession.

    Give an absolute path, which every process shares. Asking for what was not written is a DataError.

    >>> import os
    >>> from feedframe.dna import DNASparkReader
    >>> DNASparkReader(os.path.abspath("genotypes")).sample_wise_dnarecords().count()
    3
    """

    def __init__(self, dnarecords_path: Path) -> None:
        self._dataset = folders.Dataset(dnarecords_path)

    @property
    def _spark(self) -> Any:
        return require("pyspark.sql", "spark").SparkSession.builder.getOrCreate()

    def _records(self, key: str) -> Any:
        """Typed by the dataset's schema, so that a list is a list even where none has two items."""
        paths, schema = self._dataset.paths(key), {}
        for name, type_ in self._dataset.field_types(key).items():
            dtype = "float32" if type_ in ("float", "double") else "int64"
            schema[name] = Ragged(dtype) if name.endswith(("indices", "values")) else Dense(dtype)
        return read_tfrecord(paths, schema=schema).to_spark(self._spark)

    def sample_wise_dnarecords(self) -> DataFrame:
        """From the TFRecords, a row for each sample: `key`, and each chromosome's indices, values and size.

        >>> import os
        >>> from feedframe.dna import DNASparkReader
        >>> sorted(DNASparkReader(os.path.abspath("genotypes")).sample_wise_dnarecords().columns)[:3]
        ['chr1_dense_shape', 'chr1_indices', 'chr1_values']
        """
        return self._records("swrec")

    def variant_wise_dnarecords(self) -> DataFrame:
        """From the TFRecords, a row for each variant that has anything stored.

        >>> import os
        >>> from feedframe.dna import DNASparkReader
        >>> DNASparkReader(os.path.abspath("genotypes")).variant_wise_dnarecords().columns
        ['key', 'indices', 'values', 'dense_shape']
        """
        return self._records("vwrec")

    def sample_wise_dnaparquet(self) -> DataFrame:
        """The same as `sample_wise_dnarecords`, from the Parquet files.

        >>> import os
        >>> from feedframe.dna import DNASparkReader
        >>> DNASparkReader(os.path.abspath("genotypes")).sample_wise_dnaparquet().count()
        3
        """
        return self._spark.read.parquet(*self._dataset.paths("swpar"))

    def variant_wise_dnaparquet(self) -> DataFrame:
        """The same as `variant_wise_dnarecords`, from the Parquet files.

        >>> import os
        >>> from feedframe.dna import DNASparkReader
        >>> DNASparkReader(os.path.abspath("genotypes")).variant_wise_dnaparquet().columns
        ['key', 'indices', 'values', 'dense_shape']
        """
        return self._spark.read.parquet(*self._dataset.paths("vwpar"))

    def metadata(self) -> dict[str, Any]:
        """Each of the ten metadata folders as a DataFrame, or None if it was not written.

        >>> import os
        >>> from feedframe.dna import DNASparkReader
        >>> DNASparkReader(os.path.abspath("genotypes")).metadata()["skeys"].columns
        ['s', 'key']
        """
        tables = {}
        for key in folders.META_KEYS:
            paths, read = [file.path for file in self._dataset.files(key)], self._spark.read
            tables[key] = None if not paths else read.json(paths) if key.endswith("sc") else read.parquet(*paths)
        if (variants := tables["vkeys"]) is not None:  # the original writer leaves these null for "chr1"
            from pyspark.sql import Window, functions

            start = functions.min("key").over(Window.partitionBy("`locus.contig`"))
            tables["vkeys"] = variants.withColumns({"chr_start_key": start, "chr_key": variants["key"] - start})
        return tables
