"""The first pass: genotypes spilled to disk as slabs of variants, each stored both by variant and by sample."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedframe.columns.parts import offsets_of
from feedframe.dna.genotypes import Genotypes, Variant
from feedframe.io.files import blaming

_VARIANT_COST = 16  # what a variant's own fields weigh, in stored entries
_FIELDS = pa.schema(
    {"locus.contig": pa.string(), "locus.position": pa.int32(), "alleles": pa.list_(pa.string()), "rsid": pa.string(),
     "qual": pa.float64(), "filters": pa.list_(pa.string())}
)  # fmt: skip


class Thinning(NamedTuple):
    """Which dosages are stored."""

    sparse: bool
    af_threshold: float | None
    flip: bool
    sparse_threshold: float

    def apply(self, dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool] | None:
        """The samples and values to store, and whether they were flipped; None to leave the variant out."""
        flipped = False
        if self.flip or self.af_threshold is not None:
            called = dosages[~np.isnan(dosages)]
            frequency = called.mean(dtype=np.float64) / 2 if len(called) else np.nan
            if self.af_threshold is not None and not self.af_threshold < frequency < 1 - self.af_threshold:
                return None
            if flipped := bool(self.flip and frequency > 0.5):
                dosages = 2 - dosages
        if self.sparse_threshold:
            dosages = np.where(dosages < self.sparse_threshold, np.float32(0), dosages)
        samples = np.flatnonzero(np.abs(dosages) > 0 if self.sparse else ~np.isnan(dosages))
        return samples.astype(np.int32), dosages[samples], flipped


class Slab(NamedTuple):
    stem: Path

    def _path(self, name: str) -> str:
        return f"{self.stem}.{name}"

    def save(self, name: str, array: np.ndarray) -> None:
        np.save(self._path(f"{name}.npy"), array)

    def load(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.array(np.load(self._path(f"{name}.npy"), mmap_mode="r")[start:stop])

    def lists(self, by: str, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets, indices and values of these variants (by="variant") or samples (by="sample")."""
        offsets = self.load(f"{by}-offsets", start, None if stop is None else stop + 1)
        indices, values = (self.load(f"{by}-{part}", offsets[0], offsets[-1]) for part in ("indices", "values"))
        return offsets - offsets[0], indices, values

    def save_variants(self, table: pa.Table) -> None:
        with pa.ipc.new_file(self._path("arrow"), table.schema) as file:
            file.write_table(table)

    def variants(self) -> pa.Table:
        with pa.OSFile(self._path("arrow")) as file:
            return pa.ipc.open_file(file).read_all()


def _write_slab(folder: Path, rows: list[tuple[Variant, Any, Any, bool]], samples: int, with_flips: bool) -> Slab:
    from scipy.sparse import csr_array

    slab = Slab(folder / uuid.uuid4().hex)  # a retried task never meets the files of an earlier attempt
    variants, indices, values, flips = zip(*rows)
    table = pa.table([list(column) for column in zip(*variants)], schema=_FIELDS)
    slab.save_variants(table.append_column("dosage_flip", pa.array(flips)) if with_flips else table)
    offsets = offsets_of([len(each) for each in indices])
    matrix = csr_array(
        (np.concatenate(values), np.concatenate(indices), offsets.astype(np.int32)), (len(rows), samples)
    )
    for by, stored in (("variant", matrix), ("sample", matrix.tocsc())):
        for part, array in (("offsets", stored.indptr), ("indices", stored.indices), ("values", stored.data)):
            slab.save(f"{by}-{part}", array)
    return slab


def spill(
    genotypes: Genotypes,
    start: int,
    stop: int | None,
    thinning: Thinning,
    folder: Path,
    block_size: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[Slab]:
    """Those variants of one file, in slabs of about `block_size` stored entries."""
    slabs, rows, weight = [], [], 0
    calls = genotypes.calls(start, stop)
    while True:
        with blaming(genotypes.file, "genotypes"):
            call = next(calls, None)
        if call and (stored := thinning.apply(call[1])):
            rows.append((call[0], *stored))
            weight += len(stored[0]) + _VARIANT_COST
        if rows and (not call or weight >= block_size):
            slabs.append(_write_slab(folder, rows, len(genotypes.samples), thinning.flip))
            rows, weight = [], 0
        if not call:
            return slabs
        advance(1)
