"""The page of `inspect --html`: one file, with no script, in which whatever comes from the data is escaped."""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from feedframe import display
from feedframe.cli.contents import Encoded
from feedframe.columns.ragged import RaggedArray
from feedframe.errors import printable
from feedframe.extras import require
from feedframe.frame import Frame
from feedframe.schema import Sparse, depth_of, item_of
from feedframe.summary import Summary

_BINS, _THUMBNAILS = 24, 12
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --bar: #4c78c8; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.3rem; } h2 { font-size: 1rem; margin: 0; } h1, h2, pre { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1.2rem; } dd { margin: 0; }
dt, small { opacity: .7; } small { display: block; }
pre { padding: .7rem; background: #8882; border-radius: 6px; white-space: pre-wrap; }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr)); gap: 1rem; }
section { border: 1px solid var(--line); border-radius: 8px; padding: .8rem; min-width: 0; }
svg { display: block; width: 100%; height: 5rem; margin-top: .6rem; fill: var(--bar);
  border-bottom: 1px solid var(--line); }
.pair { display: flex; justify-content: space-between; gap: .6rem; font-size: .85rem; white-space: nowrap; }
.pair span:first-child { overflow: hidden; text-overflow: ellipsis; }
.bar { height: 3px; margin-bottom: 3px; background: var(--bar); }
img { width: 3.4rem; height: 3.4rem; object-fit: contain; margin: .3rem .2rem 0 0; }
"""


def holds_pixels(type_: Any) -> bool:
    item = item_of(type_)
    rank = depth_of(type_) + len(item.shape)
    return (
        item.dtype == "uint8" and not isinstance(type_, Sparse) and rank >= 3 and item.shape[-1:] in ((1,), (3,), (4,))
    )


def _first_image(value: Any) -> Any:
    """Of a row, which may hold a list of them."""
    value = value.to_padded() if isinstance(value, RaggedArray) else value
    while np.ndim(value) > 3 and len(value):
        value = value[0]
    return value


def _thumbnail(value: Any) -> str | None:
    from feedframe.expr.images import decode

    if isinstance(value, bytes):
        try:
            value = decode(value, "RGB")
        except Exception:  # one that is damaged does not spoil the page
            return None
    if np.ndim(value) != 3 or not value.size:
        return None
    image = require("PIL.Image", "images").fromarray(value[..., 0] if value.shape[2] == 1 else value)
    image.thumbnail((112, 112))
    image.save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


def thumbnails(frame: Frame, encoded: Mapping[str, Encoded]) -> dict[str, list[str]]:
    """By column, its first images as base64 PNG."""
    found = {name: images.files[:_THUMBNAILS] for name, images in encoded.items()}
    for name in (name for name, type_ in frame.schema.items() if holds_pixels(type_)):
        with contextlib.suppress(Exception):  # such as a null, which no array can hold
            rows = frame.select(name).head(_THUMBNAILS).collect()[name]
            found[name] = [_first_image(rows[row]) for row in range(len(rows))]
    return {printable(name): list(filter(None, map(_thumbnail, images))) for name, images in found.items()}


def _pair(left: str, right: str) -> str:
    return f'<div class="pair"><span>{escape(left)}</span><span>{escape(right)}</span></div>'


def _histogram(summary: Summary) -> str:
    if not summary.quantiles or not summary.quantiles.count:
        return ""
    values, weights = summary.quantiles.weighted()
    low, high = float(values[0]), float(values[-1])
    whole = values.dtype.kind in "biu" and high - low < _BINS
    bins = int(high - low) + 1 if whole or low == high else _BINS
    places = (values.astype(np.float64) / 2 - low / 2) / ((high / 2 - low / 2) or 1)  # halved, so as not to overflow
    counts = np.bincount(np.minimum((places * bins).astype(int), bins - 1), weights, bins)
    heights = np.where(counts > 0, np.maximum(counts / counts.max(), 0.02), 0)
    bars = "".join(
        f'<rect x="{i + 0.05}" y="{1 - h:.3f}" width="0.9" height="{h:.3f}"><title>{int(count):,}</title></rect>'
        for i, (h, count) in enumerate(zip(heights, counts))
    )
    return f'<svg viewBox="0 0 {bins} 1" preserveAspectRatio="none" role="img">{bars}</svg>' + _pair(
        display.number(low), display.number(high)
    )


def _commonest(summary: Summary) -> str:
    lines = []
    for value, count in (pairs := summary.counts.commonest(6) if summary.counts else []):
        text = value[:80].decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)[:80]
        lines.append(
            _pair(printable(text), f"{count:,}") + f'<div class="bar" style="width:{count / pairs[0][1]:.1%}"></div>'
        )
    return "".join(lines)


def _card(facts: Sequence[str], summary: Summary | None, pictures: Sequence[str]) -> str:
    name, type_, missing, lengths, values = facts
    details = [type_, *[f"{missing} missing"] * (missing not in ("", "0")), *[f"length {lengths}"] * bool(lengths)]
    details += [values] * bool(values and summary and not summary.moments)  # or else the histogram shows them
    body = "".join(f'<img alt="" src="data:image/png;base64,{png}">' for png in pictures)
    body = body or (summary and (_histogram(summary) or _commonest(summary))) or ""
    return f"<section><h2>{escape(name)}</h2><small>{escape(', '.join(details))}</small>{body}</section>"


def render(
    title: str,
    facts: Mapping[str, str],
    call: str,
    notes: Sequence[str],
    table: Sequence[Sequence[str]],
    summaries: Sequence[Summary | None],
    pictures: Mapping[str, list[str]],
) -> str:
    title = escape(printable(title))
    rows = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items())
    paragraphs = "".join(f"<p>{escape(printable(note))}</p>" for note in notes)
    cards = "\n".join(_card(row, summary, pictures.get(row[0], ())) for row, summary in zip(table, summaries))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1><dl>{rows}</dl><pre>{escape(printable(call))}</pre>{paragraphs}
<main>
{cards}
</main></html>
"""
