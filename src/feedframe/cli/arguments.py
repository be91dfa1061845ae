"""The commands and their flags."""

from __future__ import annotations

import argparse
import ast
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import feedframe
from feedframe.cli import converting, looking, opening, report

_LISTS_OF_TEXT = ("names", "null_values", "keys")


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, as in header=False, not {text!r}")
    name = name.replace("-", "_")
    try:
        parsed = ast.literal_eval({"true": "True", "false": "False", "\\t": "'\\t'"}.get(value, value))
    except (ValueError, SyntaxError):
        parsed = value
    if name in _LISTS_OF_TEXT and not isinstance(parsed, list):
        return name, (parsed if isinstance(parsed, str) else value).split(",")
    return name, parsed


def _proportions(text: str) -> dict[str, float]:
    try:
        pairs = [(name, float(share)) for name, share in (part.split("=") for part in text.split(","))]
        if len(dict(pairs)) == len(pairs) and all(name.isidentifier() for name, _ in pairs):
            return dict(pairs)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected names and proportions, as in train=0.8,test=0.2, not {text!r}")


def _dict(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            if isinstance(parsed := parse(text), dict):
                return parsed
    raise argparse.ArgumentTypeError('expected a dict, as in {"profile": "team"}')


def _replacing(flag: Callable[..., Any]) -> None:
    flag("--overwrite", action="store_true", help="replace OUT if it exists")
    flag("--storage-options", type=_dict, metavar="DICT", help="fsspec's, if OUT is a URL")


def _decoding(flag: Callable[..., Any]) -> None:
    flag("--decode", type=lambda text: text.split(","), default=[], metavar="A,B", help="columns of encoded images")
    flag("--size", type=int, metavar="N", help="resize those to N x N")


def parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    examples = (
        "examples:\n  feedframe inspect 'clicks/*.gz'\n  feedframe head table.csv --json\n  feedframe convert --help"
    )
    top = argparse.ArgumentParser(
        "feedframe", description="Look at, check and convert training data.", epilog=examples, formatter_class=raw
    )
    top.add_argument("--version", action="version", version=f"feedframe {feedframe.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], None], summary: str, *examples: str, reads: bool = True
    ) -> Callable[..., Any]:
        epilog = "examples:\n" + "\n".join(f"  feedframe {name} {example}" for example in examples)
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=raw)
        sub.set_defaults(run=run)
        sub.add_argument(
            "paths", nargs="+", metavar="PATH", help="files, folders, globs or URLs" if reads else "genotype files"
        )
        if reads:
            group = sub.add_argument_group("reading")
            group.add_argument("--format", choices=opening.READERS, help="by default, told by content and name")
            group.add_argument("--key", help="the table in an HDF5 file, or the split of a TFDS folder")
            group.add_argument("--columns", type=lambda text: text.split(","), metavar="A,B", help="only these columns")
            group.add_argument(
                "-o",
                "--option",
                type=_option,
                action="append",
                default=[],
                metavar="NAME=VALUE",
                help="an argument of the read_* function",
            )
        return sub.add_argument

    flag = command(
        "inspect",
        report.inspect,
        "Show the files, rows and schema, and how to read them.",
        "data/",
        "images/ --html report.html",
    )
    flag("--html", metavar="FILE", help="also write a page with histograms and thumbnails")
    flag(
        "--rows", type=int, metavar="N", help="take statistics from the first N rows (default 100,000; 500 with images)"
    )
    flag("--overwrite", action="store_true", help="replace the page if it exists")

    flag = command(
        "head", looking.head, "Show the first rows.", "data.tfrecord -n 3", "data.csv -o header=False --json"
    )
    flag("-n", "--rows", type=int, default=5, metavar="N", help="how many (default 5)")
    flag("--json", action="store_true", help="a JSON object on each line, with whole values")

    command("count", looking.count, "Print the number of rows.", "'data/*.parquet'")
    flag = command(
        "verify", looking.verify, "Check every CRC and decode every row; exit with 1 at the first fault.", "train@10"
    )
    _decoding(flag)

    flag = command("index", looking.index, "Build the cached index ahead of a job.", "data/")
    flag("--buffer", default="256MiB", help="that of the job's loader (default 256MiB)")

    flag = command(
        "bench",
        looking.bench,
        "Time a shuffled epoch, and name the bottleneck.",
        "data/ --batch-size 256",
        "images/ -o size=224",
    )
    _decoding(flag)
    flag("--batch-size", type=int, default=256, metavar="N", help="default 256")
    flag("--seconds", type=float, default=10, help="stop after this long (default 10)")
    flag("--buffer", default="256MiB", help="default 256MiB")
    flag("--threads", type=int, metavar="N", help="by default, one for each core")

    flag = command(
        "convert",
        converting.convert,
        "Rewrite data as TFRecord or Parquet.",
        "data.csv data.parquet",
        "sorted/ mixed/ --to tfrecord --shards 16 --shuffle",
        "data.csv parts/ --to parquet --split-by user_id",
    )
    flag("output", metavar="OUT", help="a file or a URL; with --shards or --split-by, a folder")
    flag("--to", choices=("tfrecord", "parquet"), help="by default from OUT's name, or else the input's format")
    flag("--shards", type=int, metavar="N", help="write a folder of N files")
    flag("--compression", help="gzip or zlib for TFRecord; snappy, zstd, gzip or none for Parquet")
    flag("--float32", action="store_true", help="round float64 columns, which TFRecord cannot hold")
    flag("--images", choices=("bytes", "pixels"), help="store images as they were encoded, or decoded (the default)")
    flag("--shuffle", action="store_true", help="put the rows in a uniform random order, spilling them to disk")
    flag("--seed", type=int, default=0, help="of the shuffle (default 0)")
    flag("--buffer", default="256MiB", help="the memory for the shuffle (default 256MiB)")
    flag("--split-by", metavar="COLUMN", help="divide the rows by a hash of this column")
    flag("--proportions", type=_proportions, metavar="NAME=P,...", help="of the split (default train=0.8,test=0.2)")
    _replacing(flag)

    flag = command(
        "dna",
        converting.dna,
        "Convert VCF, BCF, PLINK bed, PGEN or BGEN files to DNARecords.",
        "calls.vcf.gz dataset/",
        "chr*.pgen dataset/ --by sample variant --to parquet",
        reads=False,
    )
    flag("output", metavar="OUT", help="the dataset's folder")
    flag("--by", nargs="+", choices=("sample", "variant"), default=["sample"], help="the orientations (default sample)")
    flag(
        "--to", nargs="+", choices=("tfrecord", "parquet"), default=["tfrecord"], help="the formats (default tfrecord)"
    )
    flag("--field", choices=("GT", "DS"), help="hard calls or dosages")
    flag("--af-threshold", type=float, metavar="F", help="keep variants whose frequency is between F and 1 - F")
    flag("--flip", action="store_true", help="count the minor allele")
    flag("--sparse-threshold", type=float, default=0.0, metavar="D", help="dosages below D become 0")
    flag("--keep-zeros", action="store_true", help="store zeros, so that only missing calls are absent")
    flag("--no-gzip", action="store_true", help="leave TFRecord files uncompressed")
    _replacing(flag)
    return top
