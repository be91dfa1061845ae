"""The command `inspect`."""

from __future__ import annotations

import argparse
import math
from collections import Counter
from typing import Any

from feedframe import display
from feedframe.cli import page
from feedframe.cli.opening import Opened, open_arguments, usable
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


def column_facts(name: str, type_: Any, summary: Summary | None) -> list[str]:
    """Its name, type, missing rows, lengths and range of values."""
    facts = [printable(name), display.type_label(type_)]
    if summary is None:
        return [*facts, "", "", ""]
    moments = summary.moments
    values = _span([moments.least, moments.most]) if moments and moments.count else ""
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


def inspect(arguments: argparse.Namespace) -> None:
    opened = open_arguments(arguments)
    frame, rows = usable(opened.frame), opened.frame.count()
    items = {name: item_of(type_) for name, type_ in frame.schema.items()}
    pictures = [name for name, item in items.items() if page.holds_pixels(frame.schema[name])]
    sample = frame.head(arguments.rows if arguments.rows is not None else 500 if pictures else 100_000)
    plotted = bool(arguments.html)
    wanted = {name: Wanted(plotted, plotted and kind_of(item.dtype) in "USM") for name, item in items.items()}
    summaries = summarize(sample._plan, wanted)
    facts, sampled = _facts(opened, rows), max((summary.rows for summary in summaries.values()), default=rows)
    note = f"Missing values, lengths and ranges are those of the first {sampled:,} rows." if sampled < rows else ""
    table = [column_facts(name, type_, summaries.get(name)) for name, type_ in opened.frame.schema.items()]

    print(display.text_table([list(facts), list(facts.values())], width=10**6), end="\n\n")
    print(display.text_table(list(zip(("column", "type", "missing", "length", "values"), *table)), width=10**6))
    print(*filter(None, [note]), f"\n{printable(opened.call)}", sep="\n")
    if arguments.html:
        title = ", ".join(arguments.paths[:3])
        text = page.render(
            title,
            facts,
            opened.call,
            note,
            table,
            [summaries.get(n) for n in opened.frame.schema],
            page.thumbnails(frame),
        )
        with committing(arguments.html, arguments.overwrite) as draft:
            draft.write_text(text, "utf-8")
