"""TFDS's spellings of a split, such as "train[:80%]+test"."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from feedframe.errors import SchemaError, listing

_PART = re.compile(r"\s*(?P<name>[\w.-]+)(?:\[(?P<slice>.*)\])?\s*")
_BOUND = re.compile(r"(?P<number>-?[\d_.]+)(?P<unit>%|shard)?")


class Slice(NamedTuple):
    split: str
    start: int | None = None
    stop: int | None = None


def _row(number: str, unit: str | None, lengths: Sequence[int], *, is_stop: bool) -> int:
    rows = sum(lengths)
    if unit == "shard":  # to TFDS, a stop at shard 0 is the end
        return sum(lengths[: (int(number) or None) if is_stop else int(number)])
    row = round(float(number) * rows / 100) if unit == "%" else int(number)
    return max(0, row + rows if row < 0 else row)


def _bounds(text: str, lengths: Sequence[int]) -> list[int | None]:
    if text.endswith("shard") and ":" not in text:
        text += f":{int(text.removesuffix('shard')) + 1}"
    start, stop = text.split(":")
    matches = [_BOUND.fullmatch(bound) for bound in (start, stop)]
    if (start and not matches[0]) or (stop and not matches[1]):
        raise ValueError(text)
    # One unit serves both bounds. A bare number that cannot be a percentage, which TFDS refuses, counts rows.
    unit = next((match["unit"] for match in matches if match and match["unit"]), None)
    bounds: list[int | None] = [None, None]
    for side, match in enumerate(matches):
        if match:
            counts_rows = unit == "%" and not match["unit"] and abs(float(match["number"])) > 100
            bounds[side] = _row(match["number"], None if counts_rows else unit, lengths, is_stop=side == 1)
    return bounds


def slices(spelling: str, shard_lengths: Mapping[str, Sequence[int]]) -> Iterator[Slice]:
    if not isinstance(spelling, str):
        raise SchemaError(f'split is text, such as "train[:80%]", not a {type(spelling).__name__}.')
    for part in spelling.split("+"):
        match = _PART.fullmatch(part)
        if part.strip() == "all" and "all" not in shard_lengths:
            yield from map(Slice, shard_lengths)
        elif not match or match["name"] not in shard_lengths:
            raise SchemaError(f"There is no split {part!r}. The splits are {listing(shard_lengths)}.")
        elif match["slice"] is None:
            yield Slice(match["name"])
        else:
            try:
                yield Slice(match["name"], *_bounds(match["slice"], shard_lengths[match["name"]]))
            except (ValueError, OverflowError):
                raise SchemaError(f"{part!r} is no slice such as [:100], [12.5%:] or [:2shard].") from None
