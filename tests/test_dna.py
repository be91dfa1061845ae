import inspect
import os
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from genomes import EVERYTHING, in_key_order, loci, stored_matrix, vcf_rows, write_vcf
from public_data import DATA, each_file, needs_data

import feedframe as ff
from feedframe.dna import DNARecordsReader, DNARecordsUtils, DNARecordsWriter

GENOMICS = DATA / "genomics"
ORIGINALS = [
    ("dnarecords-1kg-genotypes", "dataset", "multipleChromosomes.vcf"),
    ("dnarecords-edge-cases", "chr_nogzip", "edge.vcf"),
]
FORMS = [(orientation, form) for orientation in ("sample", "variant") for form in ("tfrecord", "parquet")]


@needs_data
@pytest.mark.parametrize(("folder", "dataset", "vcf"), ORIGINALS)
def test_the_original_writers_data_and_ours_equal_cyvcf2s_matrix(tmp_path, folder, dataset, vcf):
    theirs, vcf = GENOMICS / folder / dataset, GENOMICS / folder / vcf
    DNARecordsWriter(vcf, block_size=1500).write(tmp_path, **EVERYTHING)
    expected = np.nan_to_num(in_key_order(theirs, vcf_rows(vcf)))
    for root in (theirs, tmp_path):
        for orientation, form in FORMS:
            np.testing.assert_array_equal(stored_matrix(root, orientation, format=form), expected)
    ours, original = (DNARecordsReader(root).metadata() for root in (tmp_path, theirs))
    for key in ("skeys", "vkeys"):
        pd.testing.assert_frame_equal(
            *(m[key][ours[key].columns].set_index("key").sort_index() for m in (ours, original))
        )
    assert sorted(ours["vwrfs"]["key"]) == sorted(original["vwrfs"]["key"])
    assert ours["vwrsc"].equals(original["vwrsc"])


@needs_data
def test_the_originals_dense_and_float_datasets():
    root = GENOMICS / "dnarecords-edge-cases"
    counts = in_key_order(root / "dense", vcf_rows(root / "edge.vcf"))
    for form in ("tfrecord", "parquet"):
        np.testing.assert_array_equal(stored_matrix(root / "dense", missing=np.nan, format=form), counts)
        np.testing.assert_array_equal(
            stored_matrix(root / "float32", format=form), np.where(counts == 2, np.nan, np.nan_to_num(counts))
        )


def library_rows(path):
    if path.suffix == ".bed":
        from bed_reader import open_bed

        bed = open_bed(path)
        return list(zip(zip(bed.chromosome, bed.bp_position, zip(bed.allele_2, bed.allele_1)), bed.read().T))
    if path.suffix == ".bgen":
        from bgen import BgenReader

        with BgenReader(path) as bgen:
            return [((v.chrom, v.pos, tuple(v.alleles)), v.alt_dosage) for v in bgen]
    if path.suffix != ".pgen":
        return vcf_rows(path, "DS" if "dosage" in path.name else "GT")
    import pgenlib

    table, rows = pgenlib.PvarReader(bytes(next(path.parent.glob(f"{path.stem}.pvar*")))), []
    pgen = pgenlib.PgenReader(bytes(path), pvar=table)
    for i in range(table.get_variant_ct()):
        alleles = tuple(table.get_allele_code(i, k).decode() for k in range(table.get_allele_ct(i)))
        values = np.empty(pgen.get_raw_sample_ct(), "f4" if len(alleles) == 2 else "i1")
        pgen.read_dosages(i, values) if len(alleles) == 2 else pgen.read(i, values, allele_idx=0)
        values = np.where(values == -9, np.nan, values if len(alleles) == 2 else 2 - values)
        rows.append(((table.get_variant_chrom(i).decode(), table.get_variant_pos(i), alleles), values))
    return rows


@each_file("genomics/vcf/*", "genomics/plink/*.bed", "genomics/pgen/*.pgen", "genomics/bgen/*.bgen")
def test_every_public_file_converts_to_its_librarys_values(tmp_path, path):
    refusals = {"sample_no_genotypes.vcf.gz": "has no samples", "complex.bgen": "more than two alleles"}
    if path.name in refusals:
        with pytest.raises(ff.DataError, match=refusals[path.name]):
            DNARecordsWriter(path).write(tmp_path / "out")
        assert not os.listdir(tmp_path)
        return
    DNARecordsWriter(path, block_size=400_000).write(tmp_path, sparse=False, variant_wise=True, gzip=False)
    expected = in_key_order(tmp_path, library_rows(path))
    for orientation in ("sample", "variant"):
        np.testing.assert_array_equal(stored_matrix(tmp_path, orientation, missing=np.nan), expected)


@pytest.fixture
def cohort(tmp_path):
    """One file for each chromosome, named out of order. D has nothing stored."""
    write_vcf(tmp_path / "chr10.vcf", "ABCD", ["chr10 5 A T 0/1 0/0 0/0 0/0", "chr10 5 A C 1/1 1/1 0/1 ./."])
    write_vcf(tmp_path / "chr2.vcf", "ABCD", ["chr2 9 A G,T 1/2 ./1 1 0/0", "chr2 7 A G 0/0 0/0 0/0 0/0"])
    return tmp_path / "*.vcf"


def test_keys_follow_the_genome_and_nobody_vanishes(cohort, tmp_path):
    DNARecordsWriter(cohort, block_size=1).write(out := tmp_path / "out", **EVERYTHING)
    assert [(contig, position, alleles[1]) for contig, position, alleles in loci(out)] == [
        ("chr2", 7, "G"),
        ("chr2", 9, "G"),
        ("chr10", 5, "C"),
        ("chr10", 5, "T"),
    ]
    reader = DNARecordsReader(out)
    batch = reader.sample_wise(ids=True).collect()
    assert batch["s"].tolist() == list("ABCD")
    assert (batch["chr2"].toarray().tolist(), batch["chr10"].toarray().tolist()) == (
        [[0, 2], [0, 0], [0, 1], [0, 0]],
        [[2, 1], [2, 0], [1, 0], [0, 0]],
    )
    assert reader.sample_wise([10], genome_wide=True).collect()["genome"].toarray()[0].tolist() == [0, 0, 2, 1]
    assert sorted(reader.variant_wise(["chr10"]).collect()["key"]) == [2, 3]
    DNARecordsWriter(cohort).write(out, write_mode="overwrite", keep_empty_samples=False)
    assert DNARecordsReader(out).sample_wise().count() == 3 and os.listdir(out / "data") == ["swrec"]
    with pytest.raises(ff.DataError, match="No DNARecords found at"):
        DNARecordsReader(out).variant_wise()


def test_phenotypes_follow_their_samples_through_shuffle_shards_and_resume(cohort, tmp_path):
    DNARecordsWriter(cohort).write(tmp_path / "out")
    table = pd.DataFrame({"id": list("DXAB"), "height": [4.0, 9.0, 1.0, 2.0]})
    frame = DNARecordsReader(tmp_path / "out").sample_wise(ids=True, phenotypes=table, on="id")
    first = frame.batches(1, shuffle=True)
    batches = [next(iter(first))]
    for rank in range(3):
        loader = frame.batches(1, shuffle=True, shard=(rank, 3))
        loader.load_state_dict(first.state_dict())
        batches += loader
    assert sorted(f"{batch['s'][0]} {batch['height'][0]}" for batch in batches) == ["A 1.0", "B 2.0", "C nan", "D 4.0"]
    with pytest.raises(ff.DataError, match="none of the samples"):
        DNARecordsReader(tmp_path / "out").sample_wise(phenotypes={"s": ["a"], "y": [1]})


def test_filtering_flipping_and_thresholding(cohort, tmp_path):
    DNARecordsWriter(cohort).write(out := tmp_path / "out", af_threshold=0.125, flip=True, sparse_threshold=0.5)
    assert DNARecordsReader(out).variants().to_arrow().sort_by("key")["dosage_flip"].to_pylist() == [False, True]
    assert stored_matrix(out, "sample").tolist() == [[2, 0, 1, 0], [0, 0, 1, 0]]
    DNARecordsWriter(cohort).write(out, write_mode="overwrite", sparse_threshold=1.5)
    assert stored_matrix(out, "sample")[:, 0].tolist() == [0, 2, 2, 0]


def test_refusals_leave_the_old_dataset(cohort, tmp_path):
    DNARecordsWriter(cohort).write(out := tmp_path / "out")
    DNARecordsWriter(cohort).write(out, write_mode="ignore", variant_wise=True)
    with pytest.raises(FileExistsError):
        DNARecordsWriter(cohort).write(out)
    for samples, row, message in [
        ("ABDC", "3 1 A G 0 0 0 0", "same samples"),
        ("ABCD", "2 1 A G 0 0 0 0", "'chr2'"),
        ("ABCD", "3 1 A G 0 0", "cannot be read"),
    ]:
        write_vcf(tmp_path / "other.vcf", samples, [row])
        with pytest.raises(ff.DataError, match=message):
            DNARecordsWriter(cohort).write(out, write_mode="overwrite")
    assert os.listdir(out / "data") == ["swrec"] and len(os.listdir(tmp_path)) == 4


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_size": 2, "drop_remainder": True}])
def test_the_original_reader_reads_what_we_write_as_ours_does(tf, tmp_path, options):
    original = pytest.importorskip("dnarecords.reader", reason="`make test` installs the original reader")
    rows = ["1 5 A T 0/1 0/0 0/0 0/0", "1 9 A C 1/1 1/1 0/1 ./.", "chrX 9 A G 0/0 1 1/1 0/0"]
    vcf = write_vcf(tmp_path / "a.vcf", "ABCD", rows)  # one file gives one part: the original reads parts in any order
    DNARecordsWriter(vcf).write(out := str(tmp_path / "out"), **EVERYTHING)
    ours, theirs = DNARecordsReader(out), original.DNARecordsReader(out)

    def contents(dataset):
        dense = [{k: v if k == "key" else tf.sparse.to_dense(v) for k, v in item.items()} for item in dataset]
        return [{k: (v.dtype, v.numpy().tolist()) for k, v in item.items()} for item in dense]

    for method in ("sample_wise_dataset", "variant_wise_dataset"):
        assert (
            contents(getattr(ours, method)(**options))
            == contents(getattr(theirs, method)(deterministic=True, num_parallel_reads=1, **options))
            != []
        )
    assert ours.datafiles() == {key: sorted(paths) for key, paths in theirs.datafiles().items()}
    for (key, mine), (their_key, expected) in zip(ours.metadata().items(), theirs.metadata().items(), strict=True):
        assert key == their_key
        assert sorted(map(str, mine.to_dict("records"))) == sorted(map(str, expected.to_dict("records")))


def test_a_file_cut_between_two_blocks_is_refused(tmp_path):
    import cyvcf2

    write_vcf(tmp_path / "a.vcf", "AB", ["1 1 A G 0/1 0/0"])
    vcf = cyvcf2.VCF(str(tmp_path / "a.vcf"))
    writer = cyvcf2.Writer(str(path := tmp_path / "a.vcf.gz"), vcf, "wz")
    writer.write_record(next(vcf)), writer.close()
    DNARecordsWriter(path).write(tmp_path / "out")
    path.write_bytes(path.read_bytes()[:-28])
    with pytest.raises(ff.DataError, match="cut short"):
        DNARecordsWriter(path)


def test_a_folder_that_only_looks_like_a_dataset_is_not_replaced(tmp_path):
    (tmp_path / "data").mkdir()
    write_vcf(path := tmp_path / "data" / "a.vcf", "AB", ["1 1 A G 0/1 0/0"])
    with pytest.raises(FileExistsError, match="also holds 'data'"):
        DNARecordsWriter(path).write(tmp_path, write_mode="overwrite")
    DNARecordsWriter(path).write(out := tmp_path / "out")
    (out / "meta" / "skeys" / "phenotypes.csv").touch()
    with pytest.raises(FileExistsError, match="also holds 'meta'"):
        DNARecordsWriter(path).write(out, write_mode="overwrite")


def test_phenotypes_are_not_joined_on_an_id_that_two_samples_have(tmp_path):
    from bed_reader import to_bed

    to_bed(tmp_path / "a.bed", [[1], [2]], {"fid": ["f", "g"], "iid": ["1", "1"]})
    DNARecordsWriter(tmp_path / "a.bed").write(tmp_path / "out")
    with pytest.raises(ff.DataError, match='on="key"'):
        DNARecordsReader(tmp_path / "out").sample_wise(phenotypes={"s": ["1"], "y": [0.5]})


def dosage_vcf(path, type_, *rows):
    """Three samples, and two alternate alleles. Each row is "format call call call"."""
    lines = write_vcf(path, "ABC", []).read_text().splitlines()
    lines[1:1] = ["##contig=<ID=1>"] + [f'##FORMAT=<ID=DS,Number=A,Type={type_},Description="">'] * bool(type_)
    lines += ["\t".join(f"1 {n} . A C,G . . . {row}".split()) for n, row in enumerate(rows, 1)]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")
@pytest.mark.parametrize("type_", ["Float", "Integer"])
@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_missing_dosage_is_the_call_and_never_a_marker(tmp_path, type_, mode):
    import cyvcf2

    expected = {
        "GT:DS 0/0:1,1 1/1 ./.:.": [2, 2, np.nan],
        "GT:DS 1/2:1,. 0/0:1 .:.,.": [2, 1, np.nan],
        "GT:DS 0/1 1/1 0/0": [1, 2, 0],
        "GT 1 0/1/2 1|.": [1, 2, np.nan],
        "DS 0,1 . 1,.": [1, np.nan, np.nan],
    }
    vcf = cyvcf2.VCF(dosage_vcf(tmp_path / "a.vcf", type_, *expected))
    writer = cyvcf2.Writer(str(tmp_path / "written"), vcf, mode)
    for record in vcf:
        writer.write_record(record)
    writer.close()
    DNARecordsWriter(tmp_path / "written", field="DS").write(tmp_path / "out", sparse=False)
    np.testing.assert_array_equal(stored_matrix(tmp_path / "out", "sample", np.nan), list(expected.values()))


def test_dosages_that_would_be_lost_or_are_not_declared_are_named(tmp_path):
    with pytest.warns(ff.FeedframeWarning, match='no GT in 1 of its 2 records.*field="DS"'):
        DNARecordsWriter(dosage_vcf(tmp_path / "a.vcf", "Float", "GT 0 1 1", "DS 1 1 1")).write(tmp_path / "out")
    with pytest.raises(ff.DataError, match="Put ##FORMAT=<ID=DS"):
        DNARecordsWriter(dosage_vcf(tmp_path / "b.vcf", None, "DS 1 1 1"), field="DS").write(tmp_path / "other")


def write_bgen(path, samples=()):
    """Phased, which older versions of the library decode wrongly."""
    from bgen import BgenWriter

    with BgenWriter(path, 3, samples=list(samples)) as writer:
        haplotypes = np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1]], float)
        writer.add_variant("v", "rs1", "1", 1, ["A", "C"], haplotypes, phased=True)
    return path


@pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")
@pytest.mark.parametrize(
    ("own", "text", "ids"),
    [
        ([], "ID_1 ID_2 missing\n0 0 0\n0 a 0\n0 b 0\n0 c 0\n", "a b c"),
        ([], "ID_1 ID_2 missing\n0 0 0\nf 1 0\nf 2 0\ng 1 0\n", "f_1 f_2 g_1"),
        ([], "ID_1\tID_2\r\n0\t0\r\nf\ta\r\ng\tb\r\nh\tc\r\n\r\n", "f g h"),
        ([], "ID sex\n0 D\na 1\nb 2\nc NA", "a b c"),
        (["x", "y", "z"], "ID\n0\na\nb\nc\n", "x y z"),
        (["0", "0", "0"], "ID_1 ID_2\n0 0\n0 a\n0 b\n0 c\n", "a b c"),
    ],
)
def test_bgen_samples_get_distinct_ids(tmp_path, own, text, ids):
    (tmp_path / "a.sample").write_bytes(text.encode())
    DNARecordsWriter(write_bgen(tmp_path / "a.bgen", own)).write(out := tmp_path / "out")
    assert DNARecordsReader(out).samples().collect()["s"].tolist() == ids.split()
    assert stored_matrix(out, "sample").tolist() == [[0, 1, 2]]


def test_a_missing_or_short_sample_file_is_named(tmp_path):
    with pytest.warns(ff.FeedframeWarning, match=r"holds no ids.*put a\.sample beside it"):
        DNARecordsWriter(path := write_bgen(tmp_path / "a.bgen"))
    (tmp_path / "a.sample").write_text("ID\n0\na\n")
    with pytest.raises(ff.DataError, match=r"has 3 samples, but a\.sample lists 1"):
        DNARecordsWriter(path)


def test_the_helpers_are_the_originals(monkeypatch):
    original = pytest.importorskip("dnarecords.helper", reason="`make test` installs the original").DNARecordsUtils
    assert {name for name in vars(original) if inspect.isfunction(getattr(original, name))} <= set(
        vars(DNARecordsUtils)
    )
    assert list(DNARecordsUtils.dnarecords_tree("gs://a/b").items()) == list(
        original.dnarecords_tree("gs://a/b").items()
    )
    monkeypatch.setitem(sys.modules, "hail", hail := mock.Mock())
    assert DNARecordsUtils.init_hail() is hail and hail.init.call_args.kwargs["idempotent"]
