"""A user's program, for mypy to check and never run. Each `type: ignore` marks an error that mypy must find."""

import datetime
from pathlib import Path
from typing import assert_type

import numpy as np

import feedframe as ff
from feedframe.dna import DNARecordsReader, DNARecordsWriter


def expressions(x: ff.Expr) -> None:
    assert_type(ff.col("x") + 1, ff.Expr)
    assert_type((x + x - 1) * 2.5 / x // 2 % 3**x, ff.Expr)
    assert_type(1 + (1 - 2 * (1 / (1 // (1 % x**2)))), ff.Expr)
    assert_type((x & x | x ^ x) & (1 & (1 | (1 ^ x))), ff.Expr)
    assert_type((x == 1, x != "a", x < 1, x <= 1), tuple[ff.Expr, ff.Expr, ff.Expr, ff.Expr])
    assert_type((x > datetime.date(2024, 1, 1)) & (x >= np.float32(1)), ff.Expr)
    assert_type(abs(-(~x)) * [1, 2] + np.ones(2), ff.Expr)
    assert_type(x.abs().sign().reciprocal().square().sqrt().rsqrt().exp().log().log1p(), ff.Expr)
    assert_type(x.ceil().floor().cos().sin().lgamma().digamma().erf().erfc().round(), ff.Expr)
    assert_type(x.str.lower().str.len_chars().clip(0, x).fill_null(0), ff.Expr)
    x.log().lgo()  # type: ignore[attr-defined]
    x + {1: 2}  # type: ignore[operator]
    x.cast(32)  # type: ignore[arg-type]


def frames(frame: ff.Frame) -> None:
    assert_type(frame[frame["x"] == 1], ff.Frame)
    assert_type(frame.split("id", 0.8), tuple[ff.Frame, ff.Frame])
    assert_type(frame.split("id", [0.8, 0.1, 0.1]), tuple[ff.Frame, ...])
    assert_type(frame.schema["x"].shape, tuple[int, ...])
    assert_type(frame.batches(8, last="fill", shard="auto").to_torch("cpu"), ff.Loader)
    if isinstance(type_ := frame.schema["x"], ff.Sparse):
        assert_type(type_.size, int)


def what_runs_is_accepted(frame: ff.Frame, x: ff.Expr) -> None:
    schema, columns = {"a": "str", "b": ff.Dense(np.float32, [2, 3])}, {"a": x, "b": 1}
    ff.read_csv(Path("a.csv"), schema=schema, schema_overrides=frame.schema).assign(columns, **columns)
    dense: ff.Dense = frame.schema["x"]
    ff.Ragged(ff.Ragged(dense.dtype, np.int64(2)))
    x.cast(float).cast(np.dtype("f4")).cast(frame.schema["x"].dtype).reshape(-1, 2).reshape([None, 2]).reshape(())
    x.decode_image([8, 8]).decode_raw(np.uint8, (-1, 3)).pad(3, "").to_sparse(np.nan)
    frame.select(y=np.ones(2) * x, z=np.float32(2) * x, none=ff.where(x > 0, None, b"a"))
    x[-50:][0, ..., ::2][[1, 2]][np.arange(3)][x > 0].transpose(1, 0).sum(axis=(0, -1)).dt.truncate("1d").dt.hour()
    frame.select(a=ff.hstack(["a", x], "float32"), b=ff.cross(["a", x + "!"], 10))
    frame.batches(8, shard=[0, 2])
    frame.split("id", np.array([0.5, 0.5]))
    frame.write_parquet("a", compression=None)


def wrong_choices(frame: ff.Frame) -> None:
    frame.batches(8, last="nonsense")  # type: ignore[arg-type]
    frame.batches(8, shard="all")  # type: ignore[arg-type]
    frame.write_tfrecord("a", record="Example")  # type: ignore[arg-type]
    frame.write_tfrecord("a", compression="zstd")  # type: ignore[arg-type]
    frame.write_parquet("a", compression="zlib")  # type: ignore[arg-type]
    ff.read_tfrecord("a", record="raw")  # type: ignore[arg-type]
    ff.read_tfrecord("a", on_error="ignore")  # type: ignore[arg-type]
    ff.read_csv("a", on_error="ignore")  # type: ignore[arg-type]
    ff.read_files("a", on_error="ignore")  # type: ignore[arg-type]
    ff.read_tfds("a", "train", on_error="ignore")  # type: ignore[arg-type]
    ff.read_images("a", on_error="ignore")  # type: ignore[arg-type]
    ff.read_images("a", mode="BGR")  # type: ignore[arg-type]
    ff.col("x").decode_image(mode="BGR")  # type: ignore[arg-type]
    ff.fit.fill("x", by="max")  # type: ignore[arg-type]
    DNARecordsWriter("a", field="GP")  # type: ignore[arg-type]
    DNARecordsWriter("a").write("b", write_mode="append")  # type: ignore[arg-type]
    DNARecordsReader("a").sample_wise(format="csv")  # type: ignore[arg-type]
    DNARecordsReader("a").variant_wise(format="csv")  # type: ignore[arg-type]
