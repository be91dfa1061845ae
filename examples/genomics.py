"""From a VCF to DNARecords, then a sparse model over samples and an association scan over variants.

    python examples/genomics.py PLOT.png

The phenotype is simulated from five planted variants, and both analyses should find them.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats
import torch
from matplotlib.figure import Figure

from feedframe.dna import DNARecordsReader, DNARecordsWriter

SAMPLES, VARIANTS, PLANTED = 1500, 1200, [70, 310, 555, 840, 1111]


def simulate(path):
    """Writes the VCF, and returns the phenotype table."""
    random = np.random.default_rng(0)
    counts = random.binomial(2, random.uniform(0.03, 0.2, (VARIANTS, 1)), (VARIANTS, SAMPLES))
    ids = [f"person{number}" for number in range(SAMPLES)]
    lines = ["##fileformat=VCFv4.2", *(f"##contig=<ID={contig}>" for contig in range(1, 5))]
    lines.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">')
    lines.append("\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]))
    for number, calls in enumerate(np.array(["0/0", "0/1", "1/1"])[counts]):
        lines.append("\t".join([f"{1 + number // 300}\t{1000 * (number + 1)}\t.\tA\tG\t.\tPASS\t.\tGT", *calls]))
    path.write_text("\n".join(lines) + "\n")
    height = counts[PLANTED].sum(axis=0) + random.normal(size=SAMPLES)
    return {"s": ids, "height": ((height - height.mean()) / height.std()).astype("float32")}


def fit_lasso(reader, phenotypes):
    frame = reader.sample_wise(genome_wide=True, phenotypes=phenotypes)
    frame = frame.assign(genome=frame["genome"].cast("float32"))
    weights, bias = torch.zeros(VARIANTS, 1, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adam([weights, bias], 0.01)
    for batch in frame.batches(128, shuffle=True, epochs=15).to_torch():
        error = (batch["genome"] @ weights)[:, 0] + bias - batch["height"]
        optimizer.zero_grad()
        (error.square().mean() + 0.05 * weights.abs().sum()).backward()
        optimizer.step()
    return weights.detach().numpy()[:, 0]


def scan(reader, phenotypes):
    """-log10 p of each variant's correlation with the phenotype, by key."""
    height, scores = phenotypes["height"], np.zeros(VARIANTS)  # sample keys follow the VCF's order
    for batch in reader.variant_wise().batches(256):
        dosages = batch["tensor"]
        spread = np.sqrt(dosages.power(2).mean(axis=1) - dosages.mean(axis=1) ** 2)
        correlation = dosages @ height / SAMPLES / spread
        t = correlation * np.sqrt((SAMPLES - 2) / (1 - correlation**2))
        scores[batch["key"]] = -np.log10(2 * scipy.stats.t.sf(np.abs(t), SAMPLES - 2))
    return scores


with tempfile.TemporaryDirectory() as scratch:
    phenotypes = simulate(vcf := Path(scratch, "calls.vcf"))
    DNARecordsWriter(vcf).write(Path(scratch, "dataset"), variant_wise=True)
    reader = DNARecordsReader(Path(scratch, "dataset"))
    weights, scores = fit_lasso(reader, phenotypes), scan(reader, phenotypes)
    variants = reader.variants().select("key", "locus.contig").to_pandas()

print("planted:", PLANTED)
print("largest weights:", sorted(np.argsort(weights)[-5:].tolist()))
print("significant:", np.flatnonzero(scores > -np.log10(5e-8)).tolist())

figure = Figure(figsize=(7, 3), layout="constrained")
axes = figure.add_subplot(xlabel="chromosome", ylabel="-log10 p")
groups = variants.groupby("locus.contig")["key"]
for _, keys in groups:
    axes.scatter(keys, scores[keys], s=8)
axes.set_xticks(groups.mean(), groups.groups)
axes.axhline(-np.log10(5e-8), color="grey", linestyle="--")
figure.savefig(sys.argv[1], dpi=100)
