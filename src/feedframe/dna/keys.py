"""Numbering the variants as Hail does: by contig, position and alleles, whatever their order in the files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedframe.columns.parts import offsets_of
from feedframe.dna.folders import contig_rank, prefix_of
from feedframe.dna.spills import Slab
from feedframe.errors import DataError


class Contigs(NamedTuple):
    names: list[str]
    first_keys: np.ndarray  # (contigs + 1,)


def assign_keys(slabs: Sequence[Slab]) -> Contigs:
    """Saves each slab's keys with it. Only a contig and a position per variant are in memory."""
    numbers: dict[str, int] = {}
    contigs, positions = [], []
    for slab in slabs:
        table = slab.variants()
        coded = table["locus.contig"].combine_chunks().dictionary_encode()
        known = np.array([numbers.setdefault(name, len(numbers)) for name in coded.dictionary.to_pylist()], np.int32)
        contigs.append(known[coded.indices.to_numpy()])
        positions.append(table["locus.position"].to_numpy().copy())
    names = sorted(numbers, key=contig_rank)
    by_prefix: dict[str, str] = {}
    for name in names:
        if (other := by_prefix.setdefault(prefix_of(name), name)) != name:
            raise DataError(
                f"The contigs {other!r} and {name!r} would both be stored as {prefix_of(name)!r}. Rename one."
            )
    ranks = np.argsort([numbers[name] for name in names])[np.concatenate(contigs)]
    loci = ranks << 32 | np.concatenate(positions).view(np.uint32)
    order, firsts = np.argsort(loci, kind="stable"), offsets_of([len(each) for each in positions])
    _order_ties(order, loci[order], slabs, firsts)
    keys = np.empty_like(order)
    keys[order] = np.arange(len(order))
    for slab, slab_keys in zip(slabs, np.split(keys, firsts[1:-1])):
        slab.save("keys", slab_keys)
    return Contigs(names, offsets_of(np.bincount(ranks)))


def _order_ties(order: np.ndarray, loci: np.ndarray, slabs: Sequence[Slab], firsts: np.ndarray) -> None:
    same = loci[1:] == loci[:-1]
    places = np.flatnonzero(np.append(same, False) | np.append(False, same))
    tied = np.sort(order[places])
    alleles: dict[int, list[str]] = {}
    for slab, first, mine in zip(slabs, firsts, np.split(tied, np.searchsorted(tied, firsts[1:-1]))):
        if len(mine):
            alleles |= zip(mine.tolist(), slab.variants()["alleles"].take(mine - first).to_pylist())
    entries = sorted(
        (locus, alleles[variant], variant) for locus, variant in zip(loci[places].tolist(), order[places].tolist())
    )
    order[places] = [variant for _, _, variant in entries]
