"""Converting genotype files to DNARecords, in this process or on Spark's executors."""

from __future__ import annotations

import itertools
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pyarrow as pa

from feedframe.arguments import check_choice, check_integer
from feedframe.dna import folders
from feedframe.dna.genotypes import open_genotypes
from feedframe.dna.keys import assign_keys
from feedframe.dna.part_files import PartWriter
from feedframe.dna.spills import Slab, Thinning, spill
from feedframe.errors import DataError, SchemaError
from feedframe.io import paths
from feedframe.outputs.spark import on_executors
from feedframe.progress import Progress
from feedframe.writers import commit, shards
from feedframe.writers.commit import Entry, holds_only

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Field = Literal["GT", "DS"]
WriteMode = Literal["error", "errorifexists", "overwrite", "ignore"]

_TASK_CALLS = 1 << 28  # in one Spark task, of a file that can be entered
_RECORD_COST = 32  # what a sample's record weighs, in stored entries, even if it has none


def _is_of_dataset(folder: Entry) -> bool:
    keys = {"data": folders.DATA_KEYS, "meta": folders.META_KEYS}.get(folder.name)
    is_part = partial(shards.is_shard, suffixes=(*shards.SUFFIXES, ".parquet.gz", ".json"))
    return keys is not None and holds_only(folder, lambda path: path.name in keys and holds_only(path, is_part))


def _run_all(
    tasks: Sequence[Callable[[], Any]], spark: Any, done: Callable[[int], object] = lambda _: None
) -> list[Any]:
    if spark is None:
        return [(task(), done(1))[0] for task in tasks]

    def run(task: Callable[[], Any]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"result": [pickle.dumps(task())]})

    return [pickle.loads(row.result) for row in on_executors(spark, tasks, run, "result binary").collect()]


class DNARecordsWriter:
    """Converts VCF, BCF, PLINK bed, PGEN or BGEN to DNARecords. A missing call is not stored, and so reads as 0.

    genotype_path: one file, or several with the same samples.
    block_size: how many stored entries are in memory at once, at about 80 bytes each, and so in one output file.
    staging: the folder on a disk to spill to; by default beside the output or, for a URL, the temporary folder.
    field: "GT" for counts of the alternate alleles, or "DS" for dosages. By default a VCF gives GT if it has it, and
        PGEN and BGEN give dosages. A call that has no dosage gives its count.

    >>> from feedframe.dna import DNARecordsReader, DNARecordsWriter
    >>> DNARecordsWriter("calls.vcf", field="GT").write("cohort")
    >>> DNARecordsReader("cohort").sample_wise().columns
    ['key', 'chr1', 'chr2']
    """

    def __init__(
        self,
        genotype_path: paths.Paths,
        block_size: int = 2_000_000,
        staging: paths.Path | None = None,
        *,
        field: Field | None = None,
    ) -> None:
        check_choice("field", field, (None, *get_args(Field)))
        self._block_size = check_integer("block_size", block_size, 1, 2**30)
        self._inputs, self._staging = open_genotypes(genotype_path, field), staging

    def write(
        self,
        output: paths.Path,
        sparse: bool = True,
        sample_wise: bool = True,
        variant_wise: bool = False,
        tfrecord_format: bool = True,
        parquet_format: bool = False,
        write_mode: WriteMode = "error",
        gzip: bool = True,
        *,
        af_threshold: float | None = None,
        flip: bool = False,
        sparse_threshold: float = 0.0,
        keep_empty_samples: bool = True,
        spark: SparkSession | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes the dataset to the folder or URL `output`. If no variant is left, it is an error.

        sparse: with False, zeros are stored, which tells them from missing calls.
        sample_wise, variant_wise: the orientations; at least one.
        tfrecord_format, parquet_format, gzip: the formats, at least one, and whether they are compressed.
        write_mode: if the folder exists, "error" (or "errorifexists"), "overwrite" or "ignore".
        af_threshold: keeps variants whose alternate frequency is strictly between it and 1 minus it.
        flip: stores 2 - dosage where that frequency is over a half, and says so in `dosage_flip`.
        sparse_threshold: dosages below it become 0.
        keep_empty_samples: whether a sample with nothing stored still gets a record.
        spark: a SparkSession to do the work on. Its executors must see the same paths, so a URL needs `staging`.
        storage_options: fsspec's, for the URL.

        >>> from feedframe.dna import DNARecordsReader, DNARecordsWriter
        >>> DNARecordsWriter("calls.vcf").write("cohort", variant_wise=True, af_threshold=0.2)
        >>> DNARecordsReader("cohort").variant_wise().count()
        2
        """
        check_choice("write_mode", write_mode, get_args(WriteMode))
        orientations = ["sw"] * bool(sample_wise) + ["vw"] * bool(variant_wise)
        formats = ["rec"] * bool(tfrecord_format) + ["par"] * bool(parquet_format)
        if not orientations or not formats:
            raise SchemaError("Choose at least one of sample_wise and variant_wise, and one of the two formats.")
        if not 0 <= (af_threshold or 0) < 0.5 or not sparse_threshold >= 0:
            raise SchemaError("af_threshold is from 0 to below 0.5, and sparse_threshold is not negative.")
        target = commit.place_of(output, storage_options)
        if spark is not None and not isinstance(target, Path):
            commit.check_shared(target)
            if self._staging is None:
                raise SchemaError("To write to a URL on Spark, pass staging=, a folder that all executors share.")
        if write_mode == "ignore" and commit.finished(target):
            return
        samples = self._inputs[0].samples
        with (
            commit.committing(target, write_mode == "overwrite", _is_of_dataset) as root,
            tempfile.TemporaryDirectory(prefix=".", dir=self._staging_folder(root)) as staging,
        ):
            (scratch := root / ".scratch").mkdir(parents=True, exist_ok=True)
            slabs = self._spill(Thinning(sparse, af_threshold, flip, sparse_threshold), Path(staging), spark)
            fractional = any(each.fractional for each in self._inputs)
            writer = PartWriter(root, scratch, formats, gzip, fractional, len(samples), assign_keys(slabs))
            writer.schemas(orientations)
            writer.table("skeys", 0, pa.table({"s": samples, "key": np.arange(len(samples))}))
            tasks = [partial(writer.variants, number, slab, variant_wise) for number, slab in enumerate(slabs)]
            for number, bounds in enumerate(self._sample_ranges(slabs) if sample_wise else ()):
                tasks.append(partial(writer.sample_records, number, slabs, *bounds, keep_empty_samples))
            with Progress("Writing", len(tasks), "parts") as bar:
                _run_all(tasks, spark, bar.advance)
            writer.finish(orientations)
            commit.remove(scratch)

    def _staging_folder(self, root: commit.Place) -> Path | None:
        if self._staging is None:
            return root if isinstance(root, Path) else None
        if not isinstance(folder := commit.place_of(self._staging), Path):
            raise SchemaError(f"staging is a folder on a disk, not a URL such as {folder}.")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _spill(self, thinning: Thinning, folder: Path, spark: Any) -> list[Slab]:
        counts = [each.variants for each in self._inputs]
        with Progress("Reading", None if None in counts else sum(filter(None, counts)), "variants") as bar:
            tasks = []
            for each in self._inputs:
                step = max(1, _TASK_CALLS // len(each.samples))
                cuts: list[Any] = (
                    [0, None]
                    if spark is None or each.variants is None
                    else [*range(0, each.variants, step), each.variants]
                )
                options: dict[str, Any] = {} if spark else {"advance": bar.advance}
                tasks += [
                    partial(spill, each, *span, thinning, folder, self._block_size, **options)
                    for span in itertools.pairwise(cuts)
                ]
            slabs = [slab for slabs in _run_all(tasks, spark) for slab in slabs]
        if not slabs:
            raise DataError(f"No variant is left to write from {self._inputs[0].file}.")
        return slabs

    def _sample_ranges(self, slabs: Sequence[Slab]) -> list[tuple[int, int]]:
        """Each with about `block_size` stored entries."""
        record_costs = _RECORD_COST * np.arange(len(self._inputs[0].samples) + 1)
        before = sum((slab.load("sample-offsets") for slab in slabs), record_costs)
        firsts = np.flatnonzero(np.diff(before[:-1] // self._block_size, prepend=-1))
        return list(itertools.pairwise([*firsts.tolist(), len(before) - 1]))
