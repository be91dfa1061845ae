"""From paths to a frame, telling the format by content, and kinds of text by name."""

from __future__ import annotations

import argparse
import inspect
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import feedframe as ff
from feedframe.errors import SchemaError, listing, warn
from feedframe.formats.text.files import COMPRESSED, name_of, without_notes
from feedframe.formats.tfds import split_names
from feedframe.formats.tfrecord.inference import OtherRecords
from feedframe.io import magic
from feedframe.io.files import File
from feedframe.io.paths import find_files, store_of
from feedframe.io.streams import open_stream
from feedframe.schema import item_of, kind_of


def _read_dnarecords(path: str) -> ff.Frame:
    from feedframe.dna import DNARecordsReader

    reader = DNARecordsReader(path)
    files = reader.datafiles()
    return reader.sample_wise() if files["swrec"] or files["swpar"] else reader.variant_wise()


# Every exported read_* function is a format of the command, under the rest of its name.
READERS: dict[str, Callable[..., ff.Frame]] = {
    **{name[5:].replace("hdf", "hdf5"): getattr(ff, name) for name in ff.__all__ if name.startswith("read_")},
    "dnarecords": _read_dnarecords,
}
_BY_CONTENT = {
    "tfrecord": "tfrecord",
    "parquet": "parquet",
    "hdf5": "hdf5",
    "npy": "numpy",
    "zip": "numpy",
    "image": "images",
    "json": "json",
    "arrow": "arrow",
    "tar": "webdataset",
}
_BY_ENDING = {"json|jsonl|ndjson": "json", "txt|text": "text", "arrow|feather|ipc": "arrow"}
DECODING = {"size", "mode", "crop", "flip", "channels_first", "page", "exif"}  # the options that ask for pixels


class Opened(NamedTuple):
    frame: ff.Frame
    format: str
    call: str  # the Python that gives the frame
    options: dict[str, Any]


def _format_by_name(file: File) -> str | None:
    name = name_of(file).lower()
    return next((kind for end, kind in _BY_ENDING.items() if re.search(rf"\.({end})({COMPRESSED})?$", name)), None)


def _is_table(head: bytes) -> bool:
    """Whether the first lines all have one delimiter equally often, as sentences seldom do."""
    lines = [line for line in re.sub(rb'"[^"]*"|, ', b"", head).splitlines()[:-1][:20] if line.strip()]
    counts = ({line.count(mark) for line in lines} for mark in b",;\t|")
    return len(lines) > 1 and any(len(each) == 1 and 0 not in each for each in counts)


def _format_of_file(file: File) -> str | None:
    start = open_stream(file).read(1 << 16).tobytes()
    head, named = start[: magic.HEAD_BYTES], _format_by_name(file)
    kind = magic.kind_of_content(head)
    if kind in _BY_CONTENT:
        return _BY_CONTENT[kind]
    if head.startswith((b"##fileformat=VCF", b"BCF\2", b"\x6c\x1b")) or file.path.endswith(".bgen"):
        raise SchemaError(f"{file} holds genotypes. Convert it first: feedframe dna IN OUT")
    magic.refuse_other_format(file, head, "")
    if (
        head.startswith((b"GIF8", b"II*\0", b"MM\0*"))
        or head[8:12] in (b"WEBP", b"avif")
        or head[:2] + head[6:10] == b"BM\0\0\0\0"
    ):
        return "images"
    if any(word in os.path.basename(file.path).lower() for word in (".tfrec", ".records")):  # so that damage is found
        return "tfrecord"
    if re.search(rf"\.(tar({COMPRESSED})?|tgz)$", name_of(file).lower()):
        return "webdataset"
    if named and not (named == "text" and _is_table(start + b"\n.")):
        return named
    return "csv" if magic.is_text(head.replace(b"\0", b"").replace(b"\x1b", b"")) else None


def _format_of(paths: Sequence[str], storage_options: Any) -> str:
    with warnings.catch_warnings(action="ignore"):  # the reader will look again
        everything = [file for file in without_notes(find_files(paths, storage_options, ignore=None)) if file.size]
    # Beside any other kind of file, JSON and text are taken for its notes.
    are_named = everything and all(map(_format_by_name, everything))
    if are_named and (found := _format_of_file(max(everything, key=lambda file: file.size))):
        return found
    store, folder = store_of(paths[0].rstrip("/"), storage_options)
    if not store.file(folder):
        if store.file(f"{folder}/dataset_info.json") or store.file(f"{folder}/.config/metadata.json"):
            return "arrow" if store.file(f"{folder}/state.json") or store.matching(f"{folder}/*.arrow") else "tfds"
        if store.below(f"{folder}/meta/vkeys"):
            return "dnarecords"
    with warnings.catch_warnings(action="ignore"):
        files = [file for file in find_files(paths, storage_options) if file.size]
    if not files:
        return "csv"
    formats = [_format_of_file(files[number]) for number in (0, len(files) // 2, -1)]
    if "images" in formats:  # a folder of images often has notes beside them
        return "images"
    if "webdataset" in formats:  # and one of shards has their tables
        return "webdataset"
    if formats[0] == "tfrecord" and not store.file(folder) and not set(folder) & set("*?[@"):
        beside = files[0].path.rpartition("/")[0]
        if store.file(f"{beside}/features.json") and store.file(f"{beside}/dataset_info.json"):
            return "tfds"
    if formats[0] is None:
        raise SchemaError(f"The format of {files[0]} cannot be told from its content. Name it with --format.")
    return formats[0]


def open_paths(paths: Sequence[str], format_: str | None = None, key: str | None = None, /, **options: Any) -> Opened:
    format_ = format_ or _format_of(paths, options.get("storage_options"))
    read, where = READERS[format_], paths[0] if len(paths) == 1 else list(paths)
    if format_ in ("tfds", "dnarecords") and len(paths) > 1:
        raise SchemaError("Give one dataset's folder at a time.")
    if format_ == "tfds":
        options.setdefault("split", key or "+".join(split_names(paths[0], options.get("storage_options"))))
    elif key is not None:
        options["key"] = key
    known = list(inspect.signature(read).parameters)[1:]
    for name in options:
        if name not in known:
            raise SchemaError(f"{format_} takes no option {name!r}. Its options are {listing(known, 30) or 'none'}.")
    if format_ == "raw" and "dtype" not in options:
        raise SchemaError("A raw array does not say what it holds. Add an option such as -o dtype=uint16.")
    try:
        frame = read(where, **options)
    except OtherRecords as other:
        if "record" in options:
            raise
        options["record"] = other.record
        frame = read(where, **options)
    shown = "".join(
        f", {name}={'...' if name == 'storage_options' else repr(value)}" for name, value in options.items()
    )
    if format_ == "dnarecords":
        method = "variant_wise" if "tensor" in frame else "sample_wise"
        return Opened(frame, format_, f"feedframe.dna.DNARecordsReader({where!r}).{method}()", options)
    return Opened(frame, format_, f"ff.{read.__name__}({where!r}{shown})", options)


def with_encoded_images(opened: Opened, paths: Sequence[str]) -> Opened:
    if opened.format == "tfds":
        return open_paths(paths, "tfds", None, **opened.options | {"decode_images": False})
    if opened.format != "images":
        return opened
    if changes := opened.options.keys() & DECODING:
        raise SchemaError(f"--images bytes keeps each file as it is, so it does not go with -o {min(changes)}.")
    files = ff.Frame._of(opened.frame._plan.source).rename({"bytes": "image"})
    return opened._replace(frame=files.select(opened.frame.columns))


def open_arguments(arguments: argparse.Namespace, *, encoded_images: bool = False) -> Opened:
    options = dict(arguments.option)
    key = options.pop("key", arguments.key)
    opened = open_paths(arguments.paths, arguments.format, key, **options)
    if encoded_images:
        opened = with_encoded_images(opened, arguments.paths)
    if arguments.columns:
        return opened._replace(
            frame=opened.frame.select(arguments.columns), call=f"{opened.call}.select({arguments.columns!r})"
        )
    return opened


def usable(frame: ff.Frame) -> ff.Frame:
    """Without the columns that no batch can hold, which a warning names."""
    others = [name for name, type_ in frame.schema.items() if not isinstance(type_, ff.Dense | ff.Ragged | ff.Sparse)]
    if others:
        warn(f"Leaving out {listing(others)}, which no batch can hold.")
    return frame.drop(others) if others else frame


def without_null_integers(frame: ff.Frame) -> ff.Frame:
    names = [name for name, type_ in frame.schema.items() if kind_of(item_of(type_).dtype) in "biu"]
    return frame.assign({name: ff.col(name).fill_null(0) for name in names})
