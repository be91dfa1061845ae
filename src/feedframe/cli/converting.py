"""The commands that write: convert and dna."""

from __future__ import annotations

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from feedframe.arguments import check_integer, parse_bytes
from feedframe.cli.opening import open_arguments
from feedframe.errors import SchemaError, listing, printable, warn
from feedframe.execute.external_shuffle import shuffled
from feedframe.expr import col
from feedframe.frame import Frame
from feedframe.schema import depth_of, item_of, type_of
from feedframe.writers import shards
from feedframe.writers.commit import committing, holds_only, local_path
from feedframe.writers.parquet import ParquetFormat, has_struct
from feedframe.writers.tfrecord import Record, TFRecordFormat


def _format(arguments: argparse.Namespace, frame: Frame, stored_as: str, record: Record | None) -> shards.Format:
    name = Path(arguments.output).name.lower()
    named = "parquet" if name.endswith((".parquet", ".pq")) else "tfrecord" if ".tfrec" in name else None
    kind = arguments.to or named or (stored_as if "." not in name else None)
    compression: Any = arguments.compression  # the format checks it
    if kind == "parquet":
        compression = None if compression == "none" else compression or "snappy"
        return ParquetFormat(
            frame.schema, compression, [f for f in frame._plan.source.arrow_fields if not has_struct(f.type)]
        )
    if kind != "tfrecord":
        raise SchemaError(
            f"{arguments.output!r} does not say which format to write. Add --to tfrecord or --to parquet."
        )
    nested = any(depth_of(type_of(frame.schema, name)) > 1 for name in frame.columns)
    compression = None if compression == "none" else compression or ("gzip" if name.endswith(".gz") else None)
    return TFRecordFormat(frame.schema, record or ("sequence_example" if nested else "example"), compression)


def _warn_of_decoded_images(arguments: argparse.Namespace, frame: Frame) -> None:
    encoded = open_arguments(arguments, encoded_images=True).frame
    if names := [name for name in frame.columns if frame.schema[name] != encoded.schema[name]]:
        warn(
            f"The images of {listing(names)} are stored as decoded pixels, which can take many times the room. Add "
            "--images bytes to keep them as they were encoded, or --images pixels if this is meant."
        )


def convert(arguments: argparse.Namespace) -> None:
    frame, stored_as, _, options = open_arguments(arguments, encoded_images=arguments.images == "bytes")
    if stored_as in ("images", "tfds") and not arguments.images and not options.keys() & {"size", "mode"}:
        _warn_of_decoded_images(arguments, frame)
    if arguments.float32:
        wide = [name for name in frame.columns if item_of(type_of(frame.schema, name)).dtype == "float64"]
        frame = frame.assign({name: col(name).cast("float32") for name in wide})
    format_ = _format(arguments, frame, stored_as, options.get("record"))
    if arguments.proportions and not arguments.split_by:
        raise SchemaError("--proportions goes with --split-by.")

    def write(rows: Frame, path: Path, overwrite: bool) -> int:
        plan = rows._plan
        with ExitStack() as stack:
            if arguments.shuffle:
                shards.check_target(path, arguments.shards, overwrite)  # before the long first pass
                path.parent.mkdir(parents=True, exist_ok=True)
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".shuffle-", dir=path.parent)))
                plan = shuffled(
                    plan, folder, check_integer("--seed", arguments.seed, 0), parse_bytes("--buffer", arguments.buffer)
                )
            return shards.write(plan, path, format_, arguments.shards, overwrite)

    if not arguments.split_by:
        counts = {arguments.output: write(frame, local_path(arguments.output), arguments.overwrite)}
    else:
        proportions = arguments.proportions or {"train": 0.8, "test": 0.2}
        sides = frame.split(arguments.split_by, list(proportions.values()))
        names = [name + format_.suffix * (arguments.shards is None) for name in proportions]

        def is_side(path: Path) -> bool:
            if path.is_file():
                return any(path.name == name + suffix for name in proportions for suffix in shards.SUFFIXES)
            return path.name in proportions and holds_only(path, shards.is_shard)

        with committing(arguments.output, arguments.overwrite, is_side) as draft:
            counts = {
                str(Path(arguments.output, name)): write(side, draft / name, False) for name, side in zip(names, sides)
            }
    for path, rows in counts.items():
        print(f"Wrote {rows:,} rows to {printable(path)}")


def dna(arguments: argparse.Namespace) -> None:
    from feedframe.dna import DNARecordsReader, DNARecordsWriter

    paths = arguments.paths[0] if len(arguments.paths) == 1 else arguments.paths
    DNARecordsWriter(paths, field=arguments.field).write(
        arguments.output,
        sparse=not arguments.keep_zeros,
        sample_wise="sample" in arguments.by,
        variant_wise="variant" in arguments.by,
        tfrecord_format="tfrecord" in arguments.to,
        parquet_format="parquet" in arguments.to,
        write_mode="overwrite" if arguments.overwrite else "error",
        gzip=not arguments.no_gzip,
        af_threshold=arguments.af_threshold,
        flip=arguments.flip,
        sparse_threshold=arguments.sparse_threshold,
    )
    reader = DNARecordsReader(arguments.output)
    samples, variants = reader.samples().count(), reader.variants().count()
    print(f"Wrote {samples:,} samples and {variants:,} variants to {printable(arguments.output)}")
