"""Genotype files, each as its samples and a stream of variants with one dosage per sample (NaN where it is missing)."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedframe.errors import DataError, SchemaError, printable, warn
from feedframe.extras import require
from feedframe.io.files import File, LocalFile, blaming
from feedframe.io.paths import SIDECARS, Paths, find_files

_COMPANIONS = SIDECARS + r"|.*\.(bim|fam|pvar|pvar\.zst|psam|sample|bgi|tbi|csi|log|nosex)"
_BLOCK_CALLS = 1 << 20
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
# htslib's marks for a missing value and for the end of a short list, as the bits of an integer and of a float.
_MARKS = {"i": (0x80000000, 0x80000001), "f": (0x7F800001, 0x7F800002)}


class Variant(NamedTuple):
    contig: str
    position: int
    alleles: list[str]  # the one that is not counted first
    rsid: str | None
    qual: float = -10.0  # Hail's value for none
    filters: list[str] | None = None


Calls = Iterator[tuple[Variant, np.ndarray]]


class Genotypes(Protocol):
    """It holds no open file, and can be pickled."""

    file: LocalFile
    samples: list[str]
    variants: int | None  # None if it can only be read as a whole
    fractional: bool

    def calls(self, start: int, stop: int | None) -> Calls: ...


def _alt_counts(alleles: np.ndarray, missing: int) -> np.ndarray:
    """From (samples, ploidy) allele numbers. Other negative numbers pad a lower ploidy. A half call is missing."""
    counts = np.zeros(len(alleles), np.float32)
    for copy in alleles.T:
        counts += copy > 0
        counts[copy == missing] = np.nan
    return counts


def _rsid(text: str | None) -> str | None:
    return None if text in (".", "") else text


class _Vcf:
    variants: int | None = None

    def __init__(self, file: LocalFile, field: str | None) -> None:
        self.file = file
        head, tail = file.read(0, 14).tobytes(), file.read(max(0, file.size - len(_BGZF_END))).tobytes()
        if (head[:4], head[12:]) == (_BGZF_END[:4], b"BC") and tail != _BGZF_END:
            raise DataError(f"{file} lacks the block that ends a BGZF file, so it was cut short. Copy it again.")
        with closing(self._open()) as vcf:
            self.samples = list(vcf.samples)
            declared = [line["ID"] for line in vcf.header_iter() if line["HeaderType"] == "FORMAT"]
            self._field = field or ("DS" if "DS" in declared and "GT" not in declared else "GT")
        self.fractional = self._field == "DS"

    def _open(self) -> Any:
        return require("cyvcf2", "genomics").VCF(self.file.absolute)

    def _counts(self, record: Any) -> np.ndarray:
        # gt_types is a class, not a count, and goes wrong beside other ploidies
        return _alt_counts(record.genotype.array()[:, :-1], missing=-1)

    def _dosages(self, record: Any) -> np.ndarray:
        values = record.format("DS")
        if values.dtype.kind not in _MARKS:
            line = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">'
            raise DataError(f"{self.file} does not declare DS as a number. Put {line} in its header.")
        missing, ended = (values.view(np.uint32) == mark for mark in _MARKS[values.dtype.kind])
        dosages = np.where(missing | ended, 0, values).sum(axis=1, dtype=np.float32)
        dosages[missing.any(axis=1) | ended[:, 0]] = np.nan
        return dosages

    def calls(self, start: int, stop: int | None) -> Calls:
        records = found = only_dosages = 0
        with closing(self._open()) as vcf:
            for record in vcf:
                fields = record.FORMAT
                records, found = records + 1, found + (self._field in fields)
                if self._field in fields:
                    dosages = self._dosages(record) if self.fractional else self._counts(record)
                else:
                    dosages = np.full(len(self.samples), np.nan, np.float32)
                    only_dosages += "DS" in fields
                if self.fractional and fields[:1] == ["GT"] and (absent := np.isnan(dosages)).any():
                    dosages[absent] = self._counts(record)[absent]  # writers leave DS out where it equals the call
                filters = [name for name in record.FILTERS if name != "PASS"] if record.FILTERS else None
                quality = -10.0 if record.QUAL is None else record.QUAL
                yield Variant(record.CHROM, record.POS, [record.REF, *record.ALT], record.ID, quality, filters), dosages
        if records and not found:
            raise DataError(f'No record of {self.file} has {self._field}. Pass field="GT" or field="DS".')
        if only_dosages:
            warn(
                f"{self.file} has DS but no GT in {only_dosages:,} of its {records:,} records, so their calls are "
                'missing and read as 0. Pass field="DS" to store dosages, and GT where there are none.'
            )


def _companion(file: LocalFile, *suffixes: str) -> str:
    stem = os.path.splitext(file.absolute)[0]
    for suffix in suffixes:
        if os.path.isfile(stem + suffix):
            return stem + suffix
    raise DataError(f"{file} needs {printable(os.path.basename(stem) + suffixes[0])} beside it.")


class _Bed:
    fractional = False

    def __init__(self, file: LocalFile, field: str | None) -> None:
        if field == "DS":
            raise SchemaError(f"{file} holds hard calls, and no dosages.")
        self.file = file
        with self._open() as bed:
            self.samples, self.variants = bed.iid.tolist(), bed.sid_count

    def _open(self) -> Any:
        companions = {f"{kind}_location": _companion(self.file, f".{kind}") for kind in ("fam", "bim")}
        return require("bed_reader", "genomics").open_bed(self.file.absolute, num_threads=1, **companions)

    def calls(self, start: int, stop: int | None) -> Calls:
        step, stop = max(1, _BLOCK_CALLS // len(self.samples)), stop or self.variants
        with self._open() as bed:
            fields = bed.chromosome, bed.bp_position, bed.sid, bed.allele_1, bed.allele_2
            for first in range(start, stop, step):
                block = slice(first, min(stop, first + step))
                sites = zip(*(values[block].tolist() for values in fields))
                for (contig, position, rsid, counted, other), dosages in zip(
                    sites, bed.read(np.s_[:, block], "float32").T
                ):
                    yield Variant(contig, position, [other, counted], _rsid(rsid)), dosages


class _Pgen:
    def __init__(self, file: LocalFile, field: str | None) -> None:
        self.file, self.fractional = file, field != "GT"
        with open(_companion(file, ".psam"), encoding="utf-8") as lines:
            rows = [line.split() for line in lines if line.strip() and not line.startswith("##")]
        header = [name.lstrip("#") for name in rows.pop(0)] if rows[0][0].startswith("#") else ["FID", "IID"]
        self.samples = [row[header.index("IID")] for row in rows]
        with closing(self._variant_table()) as table:
            self.variants = table.get_variant_ct()

    def _variant_table(self) -> Any:
        return require("pgenlib", "genomics").PvarReader(os.fsencode(_companion(self.file, ".pvar", ".pvar.zst")))

    def calls(self, start: int, stop: int | None) -> Calls:
        import pgenlib

        count = len(self.samples)
        with (
            closing(self._variant_table()) as table,
            pgenlib.PgenReader(os.fsencode(self.file.absolute), count, pvar=table) as pgen,
        ):
            for i in range(start, stop or self.variants):
                alleles = [table.get_allele_code(i, k).decode() for k in range(table.get_allele_ct(i))]
                if self.fractional and len(alleles) <= 2:
                    pgen.read_dosages(i, dosages := np.empty(count, np.float32))
                    dosages[dosages == -9] = np.nan
                else:  # the other ways to read count the first ALT alone
                    pgen.read_alleles(i, numbers := np.empty(2 * count, np.int32))
                    dosages = _alt_counts(numbers.reshape(count, 2), missing=-9)
                contig, rsid = table.get_variant_chrom(i).decode(), _rsid(table.get_variant_id(i).decode())
                yield Variant(contig, table.get_variant_pos(i), alleles, rsid), dosages


def _oxford_ids(path: str) -> list[str]:
    """From a .sample file. PLINK puts the family first, which many samples may share."""
    with open(path, encoding="utf-8") as lines:
        header, _types, *rows = (line.split() for line in lines if line.strip())
    choices = [[row[0] for row in rows]]
    if header[1:2] == ["ID_2"]:
        choices += [[row[1] for row in rows], [f"{row[0]}_{row[1]}" for row in rows]]
    return next((ids for ids in choices if len(set(ids)) == len(ids)), choices[0])


class _Bgen:
    variants: int | None = None
    fractional = True

    def __init__(self, file: LocalFile, field: str | None) -> None:
        if field == "GT":
            raise SchemaError(f"{file} holds probabilities, and no hard calls.")
        self.file = file
        with self._open() as bgen:
            self.samples, named = list(bgen.samples), bgen.header.has_sample_ids
        if named and len(set(self.samples)) == len(self.samples):
            return
        path = os.path.splitext(file.absolute)[0] + ".sample"
        name = printable(os.path.basename(path))
        if os.path.isfile(path):
            if len(ids := _oxford_ids(path)) != len(self.samples):
                raise DataError(f"{file} has {len(self.samples):,} samples, but {name} lists {len(ids):,}.")
            self.samples = ids
        elif not named:
            warn(
                f"{file} holds no ids, so its samples are called 0, 1, 2 and so on. To name them, put {name} beside it."
            )

    def _open(self) -> Any:
        return require("bgen", "genomics").BgenReader(self.file.absolute, delay_parsing=True)

    def calls(self, start: int, stop: int | None) -> Calls:
        with self._open() as bgen:
            for record in bgen:
                try:
                    dosages = record.alt_dosage.astype(np.float32)
                except ValueError:
                    problem = "has more than two alleles or an unusual ploidy, and so no one dosage"
                    raise DataError(
                        f"{self.file}: variant {record.rsid!r} {problem}. Filter or split it first."
                    ) from None
                yield Variant(record.chrom, record.pos, list(record.alleles), _rsid(record.rsid)), dosages


def _open(file: File, field: str | None) -> Genotypes:
    if not isinstance(file, LocalFile):
        raise SchemaError(f"Genotype libraries read local files only. Download {file} first.")
    head = file.read(0, 20).tobytes()
    with blaming(file, "genotypes"):
        if head[:2] == b"\x6c\x1b":
            return (_Bed if head[2:3] in b"\0\1" and not file.path.endswith(".pgen") else _Pgen)(file, field)
        if head.startswith((b"\x1f\x8b", b"##fileformat", b"BCF")):
            return _Vcf(file, field)
        if head[16:20] in (b"bgen", bytes(4)):
            return _Bgen(file, field)
    raise DataError(f"{file} is no VCF, BCF, PLINK bed, PGEN or BGEN file.")


def open_genotypes(paths: Paths, field: str | None) -> list[Genotypes]:
    if isinstance(paths, str | os.PathLike) and not os.path.exists(paths):  # PLINK's users give a prefix
        paths = next((f"{paths}{suffix}" for suffix in (".pgen", ".bed") if os.path.exists(f"{paths}{suffix}")), paths)
    inputs = [_open(file, field) for file in find_files(paths, ignore=_COMPANIONS)]
    for each in inputs:
        if not each.samples:
            raise DataError(f"{each.file} has no samples, and so no genotypes.")
        if each.samples != inputs[0].samples:
            raise DataError(f"{each.file} and {inputs[0].file} must have the same samples, in the same order.")
    return inputs
