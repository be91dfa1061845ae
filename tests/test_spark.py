"""A real Spark, on loopback."""

import os

import numpy as np
import pytest
import scipy.sparse
from genomes import EVERYTHING, loci, stored_matrix, write_vcf
from public_data import DATA, needs_data

import feedframe as ff
from feedframe.dna import DNARecordsWriter, DNASparkReader


def test_a_large_plain_file_is_split_across_tasks(spark, tmp_path):
    ff.from_arrays({"n": np.arange(50_000), "s": ["é", None] * 25_000, "m": np.ones((50_000, 2), "f4")}).write_tfrecord(
        tmp_path / "a"
    )
    df = spark.read.format("tfrecord").option("maxPartitionBytes", "1MB").load(str(tmp_path))
    assert df.rdd.getNumPartitions() >= 3
    assert df.toArrow().to_pydict() == ff.read_tfrecord(tmp_path).to_arrow().to_pydict()
    typed = spark.read.format("tfrecord").schema("s string, n int").load([str(tmp_path / "a")])
    assert [tuple(row) for row in typed.head(2)] == [("é", 0), (None, 1)]


def test_sequences_go_out_to_tensorflow_and_come_back(spark, tf, tmp_path):
    rows = [(1, "a", [[1.5], [2.5, 3.5]]), (2, None, [])]
    df = spark.createDataFrame(rows, "n int, s string, steps array<array<float>>")
    df.write.format("tfrecord").options(recordType="SequenceExample", compression="gzip").mode("append").save(
        str(tmp_path / "out")
    )
    records = (
        tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("out/*.tfrecord.gz"))), "GZIP")
        .batch(9)
        .get_single_element()
    )
    assert tf.io.parse_sequence_example(records, None, {"steps": tf.io.RaggedFeature(tf.float32)})[1][
        "steps"
    ].to_list() == [row[2] for row in rows]
    back = (
        spark.read.format("tfrecord")
        .option("recordType", "SequenceExample")
        .schema(df.schema)
        .load(str(tmp_path / "out"))
    )
    assert [tuple(row) for row in back.collect()] == rows


def test_save_modes_and_failed_or_retried_tasks(spark, tmp_path):
    def save(df, mode, **options):
        df.write.format("tfrecord").mode(mode).options(**options).save(str(tmp_path / "out"))
        return stored()

    def stored():
        return sorted(ff.read_tfrecord(tmp_path / "out").collect()["id"].tolist())

    def failing(attempts):
        def work(batches):
            from pyspark import TaskContext

            for number, batch in enumerate(batches):
                yield batch
                if number == 1 and TaskContext.get().attemptNumber() < attempts:
                    raise RuntimeError("lost")

        return spark.range(50_000, numPartitions=2).mapInArrow(work, "id long")

    assert save(spark.range(2), "append") == save(spark.range(9), "append", ifExists="ignore") == [0, 1]
    assert save(spark.range(1), "append") == [0, 0, 1]
    with pytest.raises(Exception, match="already exists"):
        save(spark.range(9), "append", ifExists="error")
    assert save(failing(1), "overwrite") == list(range(50_000))
    assert os.listdir(tmp_path) == ["out"]
    with pytest.raises(Exception, match="lost"):
        save(failing(2), "overwrite")
    assert stored() == list(range(50_000))


def test_to_spark_runs_the_plan_on_the_executors(spark, tmp_path):
    columns = {
        "n": np.arange(100, dtype="u1"),
        "v": scipy.sparse.eye_array(100),
        "when": np.arange(100).astype("M8[ms]"),
    }
    ff.from_arrays(columns).write_parquet(tmp_path, shards=3)
    frame = ff.read_parquet(tmp_path).filter(ff.col("n") % 3 == 0).with_index().limit(30)
    assert frame.to_spark(spark).toArrow().to_pylist() == frame.to_arrow().to_pylist()
    processes = frame.map_batches(lambda batch: {"process": [os.getpid()] * len(batch["n"])}).to_spark(spark).collect()
    assert len(processes) == 30 and os.getpid() not in {row.process for row in processes}


def test_json_and_text_that_spark_writes_come_back_to_it(spark, tmp_path):
    rows = [(1, float("nan"), None, [("user",)], "en"), (2, 0.5, "é", [], "de")]
    written = spark.createDataFrame(
        rows, "id long, x double, text string, chat array<struct<role string>>, lang string"
    )
    written.write.partitionBy("lang").json(str(tmp_path / "j"))
    written.select("lang").write.text(str(tmp_path / "t"), compression="gzip")
    found = ff.read_json(str(tmp_path / "j"), partitions=True).to_spark(spark).orderBy("id").toArrow().to_pydict()
    assert repr(found.pop("x")) == "[nan, 0.5]"
    assert found == {"id": [1, 2], "text": [None, "é"], "chat.role": [["user"], []], "lang": ["en", "de"]}
    assert sorted(row.text for row in ff.read_text(str(tmp_path / "t")).to_spark(spark).collect()) == ["de", "en"]


def test_dnarecords_on_spark_equal_the_local_ones(spark, tmp_path):
    random = np.random.default_rng(0)
    for contig in "12":
        rows = [
            f"{contig} {n} A G " + " ".join(random.choice(["0/0", "0/1", "1/1", "./."], 6)) for n in range(40, 0, -1)
        ]
        write_vcf(tmp_path / f"{contig}.vcf", "ABCDEF", rows)
    for name, session in [("local", None), ("spark", spark)]:
        DNARecordsWriter(tmp_path / "*.vcf", block_size=300).write(tmp_path / name, **EVERYTHING, spark=session)
    assert loci(tmp_path / "spark") == loci(tmp_path / "local")
    for orientation in ("sample", "variant"):
        np.testing.assert_array_equal(*(stored_matrix(tmp_path / name, orientation) for name in ("local", "spark")))


@needs_data
def test_the_spark_reader_finds_the_same_records_in_both_formats(spark):
    def rows(df):
        return sorted((row.asDict() for row in df.collect()), key=lambda row: row["key"])

    reader = DNASparkReader(DATA / "genomics/dnarecords-edge-cases/chr_nogzip")
    assert rows(reader.sample_wise_dnarecords()) == rows(reader.sample_wise_dnaparquet()) != []
    assert rows(reader.variant_wise_dnarecords()) == rows(reader.variant_wise_dnaparquet()) != []
    tables = DNASparkReader(DATA / "genomics/dnarecords-edge-cases/dense").metadata()
    assert tables["swrsc"] is None and tables["vwrsc"].columns == ["fields", "type"]
    assert [row["chr_key"] for row in rows(tables["vkeys"])] == [0, 1, 2, 3, 0, 0, 0]


def test_every_sql_type_in_parquet_comes_back_to_spark(spark, tmp_path):
    values = [
        *("1Y", "2S", "3", "4L", "1.5F", "2.5D", "true", "'é'", "X'00ff'", "date'2024-01-31'"),
        *("1.25BD", "cast(1.5 as decimal(15, 3))", "cast(0 as decimal(38, 18))", "array(1.5BD, null)"),
        *("timestamp_ntz'2024-01-31 01:02:03.000004'", "array(array(1), null)", "map('a', 1, 'b', null)"),
        *("map(1, map('a', array(1.5BD)))", "array(named_struct('a', 1, 'm', map('k', date'2024-01-31')))"),
    ]
    df = spark.range(3, numPartitions=1).selectExpr(*(f"if(id = 1, null, {v}) as c{n}" for n, v in enumerate(values)))
    df.write.parquet(str(tmp_path / "in"))
    ff.read_parquet(tmp_path / "in").write_parquet(tmp_path / "out.parquet", nested=True)
    back = spark.read.parquet(str(tmp_path / "out.parquet"))
    assert back.dtypes == df.dtypes
    assert back.collect() == df.collect()


def test_assembled_vectors_are_one_sparse_column(spark, tmp_path):
    from pyspark.ml.feature import VectorAssembler

    matrix = [[0.0] * 7 + [9.0], [1.0, 0.0, *[3.0] * 6], [0.0] * 8]
    df = spark.createDataFrame(matrix, list("abcdefgh")).coalesce(1)
    VectorAssembler(inputCols=df.columns, outputCol="v").transform(df).write.parquet(path := str(tmp_path / "in"))
    with pytest.warns(ff.FeedframeWarning, match=r"""schema_overrides={'v': ff.Sparse\("float64", 8\)}"""):
        assert ff.read_parquet(path).to_arrow()["v.type"].to_pylist() == [0, 1, 0]
    vectors = ff.read_parquet(path, schema_overrides={"v": ff.Sparse("float32", 8)}).collect()["v"]
    assert (vectors.toarray().tolist(), vectors.nnz, vectors.dtype) == (matrix, 8, np.float32)
    with pytest.raises(ff.DataError, match="row 0, column 'v': the vector has size 8, not 9"):
        ff.read_parquet(path, schema={"v": ff.Sparse("float64", 9)}).collect()


def test_the_executors_read_the_files_that_a_shard_names(spark, tmp_path):
    from archives import write_samples

    write_samples(tmp_path / "a.tar", ({"__key__": str(n), "txt": f"{n}.bin"} for n in range(20)))
    for n in range(1, 20):
        (tmp_path / f"{n}.bin").write_text(str(n))
    number = ff.col("txt").read_file(tmp_path, on_error="skip").cast("int64")
    rows = ff.read_webdataset(tmp_path / "a.tar").select(n=number).to_spark(spark).collect()
    assert [row.n for row in rows] == list(range(1, 20))


def test_other_formats_and_derived_frames_run_on_the_executors(spark, tmp_path):
    from sources import ROWS, SOURCES

    for name in ("arrow-file", "raw", "packed", "exploded", "windowed", "tfrecord-codecs"):
        (folder := tmp_path / name).mkdir()
        assert [row.id for row in SOURCES[name](folder)(folder).to_spark(spark).collect()] == list(range(ROWS))
    assert spark.read.format("tfrecord").load(f"{folder}/part-{{0..6}}").count() == ROWS


def test_a_joined_frame_runs_on_the_executors(spark, tmp_path):
    ff.from_arrays({"id": np.arange(300), "user": np.arange(300) % 7}).write_parquet(tmp_path / "events", shards=3)
    users = ff.from_arrays({"user": [5, 1, 3], "name": ["e", "a", "c"]})
    events, theirs = ff.read_parquet(tmp_path / "events"), spark.read.parquet(str(tmp_path / "events"))
    for how in ("left", "inner", "anti"):
        expected = theirs.join(spark.createDataFrame(users.to_arrow()), "user", how).orderBy("id").toArrow()
        assert events.join(users, "user", how=how).to_spark(spark).toArrow().to_pylist() == expected.to_pylist()


def test_after_prepare_a_loader_scans_nothing(spark, tmp_path, cache_folder, monkeypatch):
    import feedframe.spark
    from feedframe.sources.records import RecordSource

    def frames():
        rows = ff.read_tfrecord(tmp_path / "data", schema={"id": "int64", "ids": ff.Ragged("int64"), "pad": "bytes"})
        odd, items = rows.filter(ff.col("id") % 2 == 1).select("id"), rows.explode("ids").select("id")
        return items.filter(ff.col("id") < 5000), ff.mix([odd, items], [1, 1])

    columns = {"id": np.arange(6000), "ids": np.ones((6000, 2), int), "pad": [bytes(200)] * 6000}
    ff.from_arrays(columns).write_tfrecord(tmp_path / "data", shards=3)
    for name in ("_index_file", "stream"):  # in this process only
        monkeypatch.setattr(RecordSource, name, None)
    monkeypatch.setattr("feedframe.execute.sweeps.consecutive", None)
    for each, buffer in zip(frames(), ("8MiB", "1MiB")):
        feedframe.spark.prepare(each, spark, buffer=buffer)
    frame, mixture = frames()
    ids = [b["id"] for rank in range(2) for b in frame.batches(500, shuffle=True, shard=(rank, 2), buffer="8MiB")]
    assert sorted(np.concatenate(ids)) == sorted([*range(5000)] * 2)
    assert sum(len(b["id"]) for b in mixture.batches(500, shuffle=True, shard=(0, 2), buffer="1MiB")) == 7500


def test_prepare_fails_where_it_would_keep_nothing(spark, tmp_path, monkeypatch):
    from feedframe.spark import prepare

    (tmp_path / "a.csv").write_text("n\n1\n")
    frame = ff.read_csv(tmp_path / "a.csv")
    with pytest.raises(ff.SchemaError, match="cannot be cached"):
        prepare(ff.concat([frame, frame.filter(ff.apply(np.isfinite, "n", type="bool"))]), spark)
    monkeypatch.setenv("FEEDFRAME_CACHE", str(tmp_path / "a.csv" / "cache"))
    with pytest.raises(ff.DataError, match="cannot be written"):
        prepare(frame, spark)
    monkeypatch.setenv("FEEDFRAME_CACHE", "memory://only-the-driver")
    with pytest.raises(Exception, match="An executor does not see"):
        prepare(frame, spark)
