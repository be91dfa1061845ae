"""The command `inspect`."""

from __future__ import annotations

import argparse
import math
from collections import Counter
from typing import Any

from feedframe import display
from feedframe.cli import contents, page
from feedframe.cli.opening import Opened, open_arguments, usable, with_encoded_images
from feedframe.errors import printable
from feedframe.execute.preparing import prepare
from feedframe.frame import Frame
from feedframe.io import magic
from feedframe.io.codecs import CODECS
from feedframe.io.files import File, spread_sample
from feedframe.order import shuffle
from feedframe.order.blocks import DEFAULT_BUFFER, block_size, window_bytes
from feedframe.schema import item_of, kind_of
from feedframe.summary import Summary, Wanted, summarize
from feedframe.workers import Workers
from feedframe.writers.commit import committing

_ROWS, _ROWS_WITH_IMAGES, _SAMPLE_BYTES = 100_000, 500, 256 << 20
_LEAST_ROWS, _SNIFFED_ROWS = 12, 64


def _size(count: float) -> str:
    power = min(4, int(math.log(max(count, 1), 1024)))
    return f"{count / 1024**power:.{1 if power else 0}f} {['bytes', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"


def _compression(format_: str, files: list[File]) -> str:
    sampled = [files[number] for number in spread_sample(len(files), 64) if files[number].size]
    heads = [file.read(0, magic.HEAD_BYTES).tobytes() for file in sampled]
    kinds = Counter(kind if (kind := magic.kind_of_content(head) or "") in CODECS else "none" for head in heads)
    if (set(kinds) == {"none"} and format_ in ("parquet", "arrow", "hdf5", "images")) or (
        heads[:1] and heads[0][:2] == b"PK"
    ):
        return "the format's own"
    return " and ".join(kinds) or "none"


def _mixing(frame: Frame) -> str:
    with Workers() as workers:
        table = prepare(frame._plan, workers).block_table(block_size(DEFAULT_BUFFER), workers)
    epoch = shuffle.EpochOrder(table, table.first_rows, window_bytes(DEFAULT_BUFFER), 0, 0, 1)
    window = next(epoch.windows([(0, int(table.first_rows[-1]))]), None)
    if window is None or len(window.blocks) == len(table):
        return "uniform: all the rows are shuffled together in the default buffer"
    places = f"each batch draws on {shuffle.places_in(window, table):,} places in the data"
    if shuffle.mixes_poorly(window, table):
        return f"poor if the rows are sorted: {places}. To mend that, run feedframe convert --shuffle"
    return f"good: {places}"


def _span(values: Any) -> str:
    return " to ".join(dict.fromkeys(map(display.number, values)))


def column_facts(name: str, type_: Any, summary: Summary | None, images: contents.Encoded | None) -> list[str]:
    """Its name, type, missing rows, lengths and range of values."""
    facts = [printable(name), display.type_label(type_)]
    if summary is None:
        return [*facts, "", "", ""]
    moments = summary.moments
    values = _span([moments.least, moments.most]) if moments and moments.count else str(images or "")
    return [*facts, f"{summary.missing:,}", _span(sorted(summary.lengths)), values]


def _facts(opened: Opened, rows: int) -> dict[str, str]:
    files = list(opened.frame._plan.source.traits.files)
    return {
        "Format": opened.format,
        "Files": f"{len(files):,}, of {_size(sum(file.size for file in files))}",
        "Compression": _compression(opened.format, files),
        "Rows": f"{rows:,}",
        "Shuffling": _mixing(opened.frame),
    }


def _affordable_rows(frame: Frame, rows: int) -> int:
    stored = sum(file.size for file in frame._plan.source.traits.files)
    return max(_LEAST_ROWS, rows * _SAMPLE_BYTES // max(stored, 1))


def inspect(arguments: argparse.Namespace) -> None:
    opened = open_arguments(arguments)
    schema, rows = opened.frame.schema, opened.frame.count()
    frame = usable(opened.frame)
    if opened.format == "tfds":  # an episode's pixels can take gigabytes, and say less than the files they come from
        frame = with_encoded_images(opened, arguments.paths).frame.select(frame.columns)
    most = _affordable_rows(frame, rows) if arguments.rows is None else arguments.rows
    images = contents.encoded_images(frame.head(min(most, _SNIFFED_ROWS)))
    if arguments.rows is None:
        most = min(most, _ROWS_WITH_IMAGES if images or any(map(page.holds_pixels, frame.schema.values())) else _ROWS)
    plotted = bool(arguments.html)
    wanted = {
        name: Wanted(plotted, plotted and kind_of(item_of(type_).dtype) in "USM" and name not in images)
        for name, type_ in frame.schema.items()
    }
    summaries = summarize(frame.head(most)._plan, wanted)
    facts, sampled = _facts(opened, rows), max((summary.rows for summary in summaries.values()), default=rows)
    notes = [f"Missing values, lengths and ranges are those of the first {sampled:,} rows."] * (sampled < rows)
    if images and sampled > _SNIFFED_ROWS:
        notes.append(f"The images' kinds and sizes are those of the first {_SNIFFED_ROWS} rows.")
    if encoded := {name: each for name, each in images.items() if item_of(schema[name]).dtype == "bytes"}:
        notes.append(contents.decoding_advice(encoded))
    if episodes := contents.episodes(schema, summaries):
        facts["Rows"] += f", each an episode of {episodes.lengths} steps"
        notes.append(episodes.advice)
    table = [column_facts(name, type_, summaries.get(name), images.get(name)) for name, type_ in schema.items()]

    print(display.text_table([list(facts), list(facts.values())], width=10**6), end="\n\n")
    print(display.text_table(list(zip(("column", "type", "missing", "length", "values"), *table)), width=10**6))
    print(*[""] * bool(notes), *map(printable, notes), f"\n{printable(opened.call)}", sep="\n")
    if arguments.html:
        title, pictures = ", ".join(arguments.paths[:3]), page.thumbnails(frame, images)
        text = page.render(title, facts, opened.call, notes, table, [summaries.get(n) for n in schema], pictures)
        with committing(arguments.html, arguments.overwrite) as draft:
            draft.write_text(text, "utf-8")
