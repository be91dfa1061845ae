"""Writing both orientations of DNARecords from a VCF, beside one cyvcf2 pass over it; and at ten times the variants."""

import tempfile
import time

from measuring import in_process, main, peak_mib


def make(root):
    import make_data
    import numpy as np

    (root / "large").mkdir()
    make_data.vcf(root / "large", np.random.default_rng(0), 100_000)


def convert(root):
    import cyvcf2  # noqa: F401

    from feedframe.dna import DNARecordsWriter

    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        DNARecordsWriter(root / "calls.vcf.gz").write(f"{folder}/out", variant_wise=True)
        return time.perf_counter() - start, peak_mib()


def one_pass(root):
    import cyvcf2

    start = time.perf_counter()
    for record in cyvcf2.VCF(root / "calls.vcf.gz"):
        record.genotype.array()
    return time.perf_counter() - start


def report(root):
    if not (root / "large").exists():
        in_process(__file__, root, "make")
    for folder, variants in [(root, "10,000"), (root / "large", "100,000")]:
        (seconds, mib), floor = in_process(__file__, folder, "convert"), in_process(__file__, folder, "one_pass")
        print(
            f"2,000 x {variants}: {seconds:.1f} s and {mib} MiB; one cyvcf2 pass {floor:.1f} s: {seconds / floor:.1f}x"
        )


if __name__ == "__main__":
    main({"report": report, "make": make, "convert": convert, "one_pass": one_pass})
