"""The commands that write: convert and dna."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedframe.arguments import check_integer, parse_bytes
from feedframe.cli.opening import DECODING, open_arguments
from feedframe.errors import SchemaError, listing, warn, without_secrets
from feedframe.execute.external_shuffle import shuffled
from feedframe.expr import col
from feedframe.frame import Frame
from feedframe.plan import Plan
from feedframe.schema import depth_of, item_of, type_of
from feedframe.writers import shards
from feedframe.writers.commit import Entry, Place, committing, holds_only, place_of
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


def _store_of(url: str) -> tuple[str, str]:
    """Buckets share their keys, but a server's password must not go to another."""
    scheme, _, rest = url.partition("://")
    return scheme, "" if scheme in ("s3", "s3a", "gs", "gcs", "az", "abfs") else rest.partition("/")[0]


def _target(arguments: argparse.Namespace, read_with: Any) -> Place:
    """An input's storage options serve an output in the same store."""
    is_alike = _store_of(arguments.output) in map(_store_of, arguments.paths)
    given = arguments.storage_options
    return place_of(arguments.output, read_with if given is None and is_alike else given)


@contextmanager
def _ordered(arguments: argparse.Namespace, frame: Frame, beside: Place) -> Iterator[Plan]:
    if not arguments.shuffle:
        yield frame._plan
        return
    if disk := beside.parent if isinstance(beside, Path) else None:
        disk.mkdir(parents=True, exist_ok=True)
    seed, buffer = check_integer("--seed", arguments.seed, 0), parse_bytes("--buffer", arguments.buffer)
    with tempfile.TemporaryDirectory(prefix=".shuffle-", dir=disk) as folder:
        yield shuffled(frame._plan, Path(folder), seed, buffer)


def convert(arguments: argparse.Namespace) -> None:
    frame, stored_as, _, options = open_arguments(arguments, encoded_images=arguments.images == "bytes")
    if stored_as in ("images", "tfds") and not arguments.images and not options.keys() & DECODING:
        _warn_of_decoded_images(arguments, frame)
    if arguments.float32:
        wide = [name for name in frame.columns if item_of(type_of(frame.schema, name)).dtype == "float64"]
        frame = frame.assign({name: col(name).cast("float32") for name in wide})
    format_ = _format(arguments, frame, stored_as, options.get("record"))
    if arguments.proportions and not arguments.split_by:
        raise SchemaError("--proportions goes with --split-by.")

    target, counts = _target(arguments, options.get("storage_options")), {}
    if not arguments.split_by:
        shards.check_target(target, arguments.shards, arguments.overwrite)  # before a shuffle's long first pass
        with _ordered(arguments, frame, target) as plan:
            counts[arguments.output] = shards.write(plan, target, format_, arguments.shards, arguments.overwrite)
    else:
        proportions = arguments.proportions or {"train": 0.8, "test": 0.2}
        sides = frame.split(arguments.split_by, list(proportions.values()))
        names = [name + format_.suffix * (arguments.shards is None) for name in proportions]

        def is_side(path: Entry) -> bool:
            if path.is_file():
                return any(path.name == name + suffix for name in proportions for suffix in shards.SUFFIXES)
            return path.name in proportions and holds_only(path, shards.is_shard)

        with committing(target, arguments.overwrite, is_side) as draft:
            for name, side in zip(names, sides):
                with _ordered(arguments, side, draft / name) as plan:
                    rows = shards.fill(plan, draft / name, format_, arguments.shards)
                counts[os.path.join(arguments.output, name)] = rows
    for path, rows in counts.items():
        print(f"Wrote {rows:,} rows to {without_secrets(path)}")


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
        storage_options=arguments.storage_options,
    )
    reader = DNARecordsReader(arguments.output, storage_options=arguments.storage_options)
    samples, variants = reader.samples().count(), reader.variants().count()
    print(f"Wrote {samples:,} samples and {variants:,} variants to {without_secrets(arguments.output)}")
