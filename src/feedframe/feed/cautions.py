"""What a loop warns of, once it has seen its windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from feedframe.errors import warn
from feedframe.order.blocks import window_bytes
from feedframe.sources.contract import Rows

_SPARE_BYTES = 48 << 20
_ENOUGH_EPISODES = 64


class Cautions:
    def __init__(self, buffer: int, warn_once: Callable[[str], None]) -> None:
        self._buffer, self._warn_once, self._told_of_memory = buffer, warn_once, False

    def of_memory(self, windows: Sequence[Rows]) -> None:
        """Given those that are held together."""
        buffer, held = self._buffer, sum(rows.nbytes for rows in windows)
        if 2 * held > buffer + _SPARE_BYTES and not self._told_of_memory:  # a third is in pieces as it is read
            self._told_of_memory, rows = True, max(windows, key=lambda rows: rows.nbytes)
            warn(
                f"Reading takes about {(3 * held + buffer // 5) >> 20:,} MiB, more than the buffer: "
                f"{rows.count:,} rows from {rows.locate(0)} on take {rows.nbytes >> 20:,} MiB, and have to be "
                "read together. The cause is large HDF5 chunks, Parquet row groups or compressed Arrow batches, or "
                "rows of very uneven size. Write the data in smaller chunks (feedframe convert IN OUT does), or allow "
                "for that much memory."
            )

    def of_mixing(self, places: int) -> None:
        self._warn_once(
            f"Each batch draws on only {places} {'place' if places == 1 else 'places'} in the data, because "
            "compressed files and batches, Parquet row groups and HDF5 chunks can only be read from their start. If "
            "the rows are sorted, batches will be poorly mixed. Raise buffer=, or rewrite the data uncompressed, in "
            "more files or in random order: feedframe convert --shuffle IN OUT"
        )

    def of_episodes(self, places: int) -> None:
        each, enough = window_bytes(self._buffer) / places / 2**20, self._buffer * _ENOUGH_EPISODES // places >> 20
        self._warn_once(
            f"Each batch draws on only {places} {'episode' if places == 1 else 'episodes'} of about {each:,.1f} MiB, "
            "because a row is read whole before explode, and a shuffle window holds no more. So batches will be "
            f'poorly mixed. For {_ENOUGH_EPISODES} episodes, pass buffer="{enough + 1}MiB". Or write the steps out, '
            "with their images still encoded, and run feedframe convert --shuffle IN OUT"
        )

    def of_rereading(self, frame: int, passes: int, read: int) -> None:
        self._warn_once(
            f"Frame {frame} of the mixture is read {passes:,} times in an epoch, and its filter keeps only one row in "
            f"{read:,} of those read. To read it once and hold only the kept rows, give ff.mix frame.materialize()."
        )
