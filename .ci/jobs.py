"""A small job for the base install and for each extra, which imports nothing else: jobs.py NAME..."""

import sys
from pathlib import Path

import numpy as np

import feedframe as ff


def base():
    frame = ff.from_arrays({"id": range(1000), "s": ["a", None] * 500, "r": [[1], [2, 3]] * 500})
    frame.write_tfrecord("a.tfrecord.gz"), frame.write_parquet("a.parquet")
    Path("a.jsonl").write_text("".join(f'{{"id": {n}, "r": [1]}}\n' for n in range(1000)))
    for stored in (ff.read_tfrecord("a.tfrecord.gz"), ff.read_parquet("a.parquet"), ff.read_json("a.jsonl")):
        stored = stored.assign(v=ff.sparse("r", "r", 4)).filter(ff.col("id") % 2 == 0)
        batches = [batch for rank in (0, 1) for batch in stored.batches(64, shuffle=True, shard=(rank, 2))]
        assert sorted(n for batch in batches for n in batch["id"]) == list(range(0, 1000, 2))
    rows = ff.mix([frame.pack("r", 10)] * 2, [1, 1]).batches(100, shuffle=True)
    assert sum(rows.map(lambda batch: batch["r"].sum(), processes=True)) == 6000
    frame.join({"id": [7], "city": ["Oslo"]}, on="id", how="left").select("city").transform().save("transform.json")
    assert ff.Transform.load("transform.json")({"id": 7}) == {"city": "Oslo"}


def images():
    from PIL import Image

    Path("pets/cat").mkdir(parents=True)
    for name in ("1.jpg", "2.png"):
        Image.new("RGB", (60, 40), "white").save(f"pets/cat/{name}", progressive=True)
    assert (ff.read_images("pets", size=8, crop="random").collect()["image"] == np.full((2, 8, 8, 3), 255)).all()


def hdf5():
    import h5py
    import hdf5plugin

    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(100), **hdf5plugin.Zstd())
    assert ff.read_hdf("a.h5").collect()["x"].tolist() == list(range(100))


def genomics():
    from feedframe.dna import DNARecordsReader, DNARecordsWriter

    head = ["##fileformat=VCFv4.2", "##contig=<ID=1>", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    rows = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT A B", "1 5 . A G . . . GT 0/1 1/1"]
    Path("a.vcf").write_text("\n".join([*head, *(row.replace(" ", "\t") for row in rows), ""]))
    DNARecordsWriter("a.vcf").write("cohort")
    assert DNARecordsReader("cohort").sample_wise().collect()["chr1"].toarray().tolist() == [[1], [2]]


def spark():
    from pyspark.sql import SparkSession

    import feedframe.spark

    session = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    feedframe.spark.register(session)
    assert session.read.format("tfrecord").load(str(Path("a.tfrecord.gz").resolve())).count() == 1000
    assert ff.read_parquet("a.parquet").explode("r").to_spark(session).count() == 1500


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
