"""Reading DNARecords as Frames, and through the methods of the original reader."""

from __future__ import annotations

import io
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_choice
from feedframe.dna import folders, joins
from feedframe.errors import DataError, SchemaError, listing
from feedframe.expr import col, sparse
from feedframe.expr.tables import rows_of
from feedframe.extras import require
from feedframe.feed.settings import Last
from feedframe.formats.parquet import read_parquet
from feedframe.formats.tfrecord import read_tfrecord
from feedframe.frame import Frame
from feedframe.io.files import FileObject, blaming
from feedframe.io.paths import Path
from feedframe.outputs import tensorflow
from feedframe.schema import Dense, Ragged

if TYPE_CHECKING:
    import tensorflow as tf

Format = Literal["tfrecord", "parquet"]

_DTYPES = {"integer": "int32", "long": "int64", "float": "float32", "double": "float64"}


class _Contig(NamedTuple):
    name: str
    start: int  # its first key
    size: int


class DNARecordsReader:
    """The DNARecords dataset in the folder `dnarecords_path`, in either of its formats.

    Compression is told by content, so `gzip` is ignored. `storage_options` are fsspec's, for a URL. Asking for an
    orientation or a format that was not written is a DataError.

    >>> from feedframe.dna import DNARecordsReader
    >>> reader = DNARecordsReader("genotypes")
    >>> next(iter(reader.sample_wise(genome_wide=True).batches(2)))["genome"].toarray().tolist()
    [[1, 2, 0], [0, 1, 2]]
    """

    def __init__(
        self, dnarecords_path: Path, gzip: bool = True, *, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        self._dataset = folders.Dataset(dnarecords_path, storage_options)

    def _table(self, key: str) -> Frame:
        return read_parquet(self._dataset.paths(key), storage_options=self._dataset.storage_options)

    def samples(self) -> Frame:
        """The sample table: `key`, and the id as `s`.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> reader.samples()
        s    key
        str  int64
        A    0
        B    1
        C    2
        """
        return self._table("skeys")

    def variants(self) -> Frame:
        """The variant table: `key`, `locus.contig`, `locus.position`, `alleles` and so on. It may not be in key order.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> reader.variants().select("key", "locus.contig", "locus.position", "alleles")
        key    locus.contig  locus.position  alleles
        int64  str           int32           list[str]
        0      1             5               [A, G]
        1      1             9               [A, G]
        2      2             5               [A, G]
        """
        table = self._table("vkeys")
        start = col("locus.contig").lookup([contig.name for contig in self._contigs])
        start = rows_of(np.array([contig.start for contig in self._contigs]), Dense("int64"), start)
        return table.assign(chr_start_key=start, chr_key=col("key") - start)  # the original leaves them null for "chr1"

    @cached_property
    def _contigs(self) -> list[_Contig]:
        table = self._table("vkeys").select("locus.contig", "key").to_arrow()
        spans = (
            table.group_by("locus.contig", use_threads=False).aggregate([("key", "min"), ("key", "max")]).to_pylist()
        )
        contigs = [_Contig(s["locus.contig"], s["key_min"], s["key_max"] - s["key_min"] + 1) for s in spans]
        return sorted(contigs, key=lambda contig: contig.start)

    def _chosen(self, chromosomes: Sequence[str | int] | None) -> list[_Contig]:
        if chromosomes is None:
            return self._contigs
        names = [chromosomes] if isinstance(chromosomes, str | int) else chromosomes
        wanted = {folders.prefix_of(str(name)) for name in names}
        known = {folders.prefix_of(contig.name): contig for contig in self._contigs}
        if not wanted or wanted - known.keys():
            raise SchemaError(
                f"There is no chromosome {listing(sorted(wanted - known.keys()))}. There are {listing(known, 30)}."
            )
        return [contig for prefix, contig in known.items() if prefix in wanted]

    def _data_key(self, orientation: str, format_: Format | None) -> str:
        check_choice("format", format_, (None, *get_args(Format)))
        only_parquet = not self._dataset.files(orientation + "rec") and self._dataset.files(orientation + "par")
        return orientation + ("par" if format_ == "parquet" or (format_ is None and only_parquet) else "rec")

    def _vectors(self, key: str, sizes: Mapping[str, tuple[str, int]]) -> Frame:
        """`sizes` gives each column's prefix in the records, and its size."""
        paths, types = self._dataset.paths(key), self._dataset.field_types(key)
        schema: dict[str, Ragged] = {}
        for prefix, _ in sizes.values():
            if (dtype := _DTYPES.get(types.get(f"{prefix}values", ""))) is None:
                raise DataError(f"The schema of {self._dataset.root} has no numeric field {prefix}values.")
            dtype = "float32" if dtype == "float64" and key.endswith("rec") else dtype
            schema |= {f"{prefix}indices": Ragged("int64"), f"{prefix}values": Ragged(dtype)}
        read: Any = read_tfrecord if key.endswith("rec") else read_parquet
        stored = read(paths, schema={"key": "int64", **schema}, storage_options=self._dataset.storage_options)
        return stored.select(
            "key", **{name: sparse(f"{p}indices", f"{p}values", size) for name, (p, size) in sizes.items()}
        )

    def sample_wise(
        self,
        chromosomes: Sequence[str | int] | None = None,
        *,
        genome_wide: bool = False,
        ids: bool = False,
        phenotypes: Any = None,
        on: str = "s",
        format: Format | None = None,
    ) -> Frame:
        """A row for each sample: its `key`, and a sparse column for each chromosome (`chr1`, `chr2`, ...).

        chromosomes: only these, as 1, "1" or "chr1". An unknown one is an error.
        genome_wide: one sparse column, `genome`, in their place. Its indices are the variants' keys.
        ids: adds the sample's id, `s`.
        phenotypes, on: a table whose columns are added, and its column that holds the ids (or the keys, if it is
            "key"). A sample that it lacks gets nulls.
        format: "tfrecord" or "parquet"; by default the first of them that was written.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> reader.sample_wise([1], phenotypes={"s": ["B", "A"], "height": [1.6, 1.8]})
        key    chr1             height
        int64  sparse int32[2]  float64
        0      [0: 1, 1: 2]     1.8
        1      [1: 1]           1.6
        2      []               null
        """
        key, contigs = self._data_key("sw", format), self._chosen(chromosomes)
        self._dataset.paths(key)
        fields = self._dataset.field_types(key)
        names = [old if f"{(old := 'chr' + c.name)}_values" in fields else folders.prefix_of(c.name) for c in contigs]
        frame = self._vectors(key, {name: (f"{name}_", contig.size) for name, contig in zip(names, contigs)})
        if genome_wide:
            place = {
                "starts": [contig.start for contig in contigs],
                "size": self._contigs[-1].start + self._contigs[-1].size,
            }
            frame = frame.select(
                "key", genome=col(names[0])._call("genome", joins.bind_genome, *map(col, names[1:]), **place)
            )
        if not ids and phenotypes is None:
            return frame
        samples = self.samples().select("key", "s").materialize()
        keys = list(range(samples.count()))
        added = joins.by_key(samples, "key", keys) if ids else {}
        if phenotypes is not None:
            wanted = keys if on == "key" else samples.to_arrow().sort_by("key")["s"].to_pylist()
            added |= joins.by_key(joins.as_frame(phenotypes), on, wanted)
        if taken := added.keys() & set(frame.columns):
            raise SchemaError(f"The records already have a column {taken.pop()!r}. Rename that of the phenotypes.")
        return frame.assign(added)

    def variant_wise(self, chromosomes: Sequence[str | int] | None = None, *, format: Format | None = None) -> Frame:
        """A row for each variant that has anything stored: its `key`, and `tensor`, whose indices are sample keys.

        `chromosomes` and `format` are as in `sample_wise`.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> reader.variant_wise(["chr1"])
        key    tensor
        int64  sparse int32[3]
        0      [0: 1]
        1      [0: 2, 1: 1]
        """
        key = self._data_key("vw", format)
        self._dataset.paths(key)
        frame = self._vectors(key, {"tensor": ("", self.samples().count())})  # old datasets state a wrong size
        if chromosomes is None:
            return frame
        inside = [(col("key") >= c.start) & (col("key") < c.start + c.size) for c in self._chosen(chromosomes)]
        return frame.filter(reduce(operator.or_, inside))

    def datafiles(self) -> dict[str, list[str]]:
        """The paths in each of the four data folders. One that was not written has an empty list.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> {folder: len(paths) for folder, paths in reader.datafiles().items()}
        {'swrec': 1, 'vwrec': 1, 'swpar': 1, 'vwpar': 1}
        """
        return {key: [file.path for file in self._dataset.files(key)] for key in folders.DATA_KEYS}

    def metadata(
        self, vkeys_columns: list[str] | None = None, skeys_columns: list[str] | None = None, taste: bool = False
    ) -> dict[str, Any]:
        """Each of the ten metadata folders as a pandas DataFrame, or None if it was not written.

        `vkeys_columns` and `skeys_columns` choose columns of those two tables. `taste` reads one file of each folder.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> reader.metadata(skeys_columns=["s"])["skeys"]["s"].tolist()
        ['A', 'B', 'C']
        """
        chosen = {"vkeys": vkeys_columns, "skeys": skeys_columns}
        return {key: self._metadata(key, chosen.get(key), taste) for key in folders.META_KEYS}

    def _metadata(self, key: str, columns: list[str] | None, taste: bool) -> Any:
        import pyarrow.parquet as pq

        pandas, tables = require("pandas", "genomics"), []
        for file in self._dataset.files(key):
            with blaming(file, "DNARecords metadata"):
                if key.endswith("sc"):
                    return pandas.read_json(io.BytesIO(file.read().tobytes()))
                part = pq.ParquetFile(FileObject(file))
                tables.append(part.read(use_threads=False) if part.num_row_groups else part.schema_arrow.empty_table())
            if taste and len(tables[-1]):
                break
        if not tables:
            return None
        df = pa.concat_tables(tables).to_pandas()
        if key == "vkeys" and "chr_key" in df and df["chr_key"].isna().any():
            df["chr_start_key"] = df["locus.contig"].map({contig.name: contig.start for contig in self._contigs})
            df["chr_key"] = df["key"] - df["chr_start_key"]
        return df if columns is None else df[columns]

    def sample_wise_dataset(
        self,
        num_parallel_reads: int = -1,
        num_parallel_calls: int = -1,
        deterministic: bool = False,
        drop_remainder: bool = False,
        batch_size: int | None = None,
        buffer_size: int | None = None,
    ) -> tf.data.Dataset:
        """A `tf.data.Dataset` of `key` and a SparseTensor for each chromosome. Its order is always the stored one.

        batch_size, drop_remainder: the rows in a batch, and whether a short last one is dropped; by default no batches.
        num_parallel_calls: the threads; -1 chooses.
        num_parallel_reads, deterministic, buffer_size: ignored, and taken so that the original reader's programs run.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> [batch["key"].numpy().tolist() for batch in reader.sample_wise_dataset(batch_size=2)]
        [[0, 1], [2]]
        """
        return _dataset(self.sample_wise(), num_parallel_calls, drop_remainder, batch_size)

    def variant_wise_dataset(
        self,
        num_parallel_reads: int = -1,
        num_parallel_calls: int = -1,
        deterministic: bool = False,
        drop_remainder: bool = False,
        batch_size: int | None = None,
        buffer_size: int | None = None,
    ) -> tf.data.Dataset:
        """A `tf.data.Dataset` of `key` and the SparseTensor `tensor`. Its order is always the stored one.

        `batch_size`, `drop_remainder` and `num_parallel_calls` are as in `sample_wise_dataset`, and
        `num_parallel_reads`, `deterministic` and `buffer_size` are likewise ignored.

        >>> from feedframe.dna import DNARecordsReader
        >>> reader = DNARecordsReader("genotypes")
        >>> [row["tensor"].values.numpy().tolist() for row in reader.variant_wise_dataset()]
        [[1], [2, 1], [2]]
        """
        return _dataset(self.variant_wise(), num_parallel_calls, drop_remainder, batch_size)


def _dataset(frame: Frame, threads: int | None, drop_remainder: bool, batch_size: int | None) -> Any:
    dtypes = {name: "float32" if "float" in type_.dtype else "int64" for name, type_ in frame.schema.items()}
    frame = frame.assign({name: col(name).cast(dtype) for name, dtype in dtypes.items()})
    last: Last = "drop" if drop_remainder and batch_size else "short"

    class Passes:
        def __iter__(self) -> Iterator[Any]:  # each pass starts afresh, as tf.data's own do
            return iter(
                frame.batches(batch_size or 64, last=last, threads=threads if threads and threads > 0 else None)
            )

    dataset = tensorflow.dataset(Passes(), tensorflow.signature_of_schema(frame.schema, {}, last), None)
    return dataset if batch_size else dataset.unbatch()
