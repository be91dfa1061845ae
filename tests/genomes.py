"""Genotype matrices, as {(contig, position, alleles): values per sample}, with NaN for missing."""

import cyvcf2
import numpy as np

from feedframe.dna import DNARecordsReader

EVERYTHING = {"variant_wise": True, "parquet_format": True}


def write_vcf(path, samples, rows):
    """Each row is "contig position ref alt call call ..."."""
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *samples]))
    for contig, position, ref, alt, *calls in map(str.split, rows):
        lines.append("\t".join([contig, position, ".", ref, alt, ".", ".", ".", "GT", *calls]))
    path.write_text("\n".join(lines) + "\n")
    return path


def vcf_rows(path, field="GT"):
    """In key order within each contig."""
    vcf, rows = cyvcf2.VCF(path), []
    for record in vcf:
        if field not in record.FORMAT:
            values = [np.nan] * len(vcf.samples)
        elif field == "DS":
            values = record.format("DS").sum(axis=1)
        else:
            values = [
                np.nan if -1 in call[:-1] else sum(allele > 0 for allele in call[:-1]) for call in record.genotypes
            ]
        rows.append(((record.CHROM, record.POS, (record.REF, *record.ALT)), values))
    return rows


def stored_matrix(root, orientation="variant", missing=0.0, **options):
    """(variants, samples), by key."""
    reader = DNARecordsReader(root)
    matrix = np.full((reader.variants().count(), reader.samples().count()), missing)
    by_sample = orientation == "sample"
    batch = (reader.sample_wise(genome_wide=True, **options) if by_sample else reader.variant_wise(**options)).collect()
    entries = batch["genome" if by_sample else "tensor"].tocoo()
    (matrix.T if by_sample else matrix)[batch["key"][entries.row], entries.col] = entries.data
    return matrix


def loci(root):
    table = DNARecordsReader(root).variants().to_arrow().sort_by("key").to_pydict()
    return list(zip(table["locus.contig"], table["locus.position"], map(tuple, table["alleles"])))


def in_key_order(root, rows):
    """The oracle's rows as a matrix. Variants that are alike in every field keep the file's order."""
    by_locus = {}
    for locus, values in rows:
        by_locus.setdefault(locus, []).append(values)
    assert len(rows) == len(loci(root))
    return np.array([by_locus[locus].pop(0) for locus in loci(root)], float)
