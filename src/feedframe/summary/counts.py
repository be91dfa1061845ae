"""How often each value occurs: exactly while the distinct values fit, and for the commonest ones beyond."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

_ENTRY_BYTES = 64  # in Arrow's hash table, beside the value


class Counts:
    """When there are too many values, all counts are lowered until enough reach zero (Misra and Gries, 1982)."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = max(most_bytes, 1 << 16)
        self._pieces: list[pa.StructArray] = []
        self._bytes = 0
        self.error = 0  # how much too low a count can be

    @staticmethod
    def count(values: pa.Array) -> pa.StructArray:
        import pyarrow.compute as pc

        if pa.types.is_floating(values.type):
            values = values.cast(pa.float64())
            values = pc.add(values.filter(pc.is_finite(values)), 0.0)  # which makes -0.0 one with 0.0
        return values.drop_null().value_counts()

    def add(self, counted: pa.StructArray) -> None:
        self._pieces.append(counted)
        self._bytes += counted.nbytes + _ENTRY_BYTES * len(counted)
        if self._bytes > self._most_bytes:
            self._merge(self._most_bytes // 2)

    def _merge(self, most_bytes: float) -> None:
        values, counts = pa.concat_arrays(self._pieces).flatten()
        coded = values.dictionary_encode()
        values, totals = coded.dictionary, np.zeros(len(coded.dictionary), np.int64)
        np.add.at(totals, coded.indices.to_numpy(), counts.to_numpy())
        if (size := values.nbytes + _ENTRY_BYTES * len(values)) > most_bytes:
            lowered = int(np.sort(totals)[::-1][int(len(totals) * most_bytes / size)])
            values, totals = values.filter(totals > lowered), totals[totals > lowered] - lowered
            self.error += lowered
        self._pieces = [pa.StructArray.from_arrays([values, pa.array(totals)], ["values", "counts"])]
        self._bytes = values.nbytes + _ENTRY_BYTES * len(values)

    def commonest(self, most: int | None = None, least_count: int = 1) -> list[tuple[Any, int]]:
        """By falling count, then by rising value."""
        if not self._pieces:
            return []
        self._merge(np.inf)
        table = pa.Table.from_struct_array(self._pieces[0]).sort_by([("counts", "descending"), ("values", "ascending")])
        table = table[:most]
        return [
            pair for pair in zip(table["values"].to_pylist(), table["counts"].to_pylist()) if pair[1] >= least_count
        ]
