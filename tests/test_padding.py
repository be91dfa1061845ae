"""`pad_side` and `pad_multiple`."""

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models

import feedframe as ff

CHOICES = pytest.mark.parametrize(("side", "multiple"), [("left", 1), ("right", 4), ("left", 3)])


@CHOICES
@pytest.mark.parametrize("last", ["short", "fill"])
def test_as_transformers_pads(side, multiple, last):
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({"a": 0, "<pad>": 1}, unk_token="a"))
    oracle = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", padding_side=side)
    rng = np.random.default_rng(0)
    rows = [rng.integers(2, 99, rng.integers(9)).tolist() for _ in range(40)] + [[]] * 4 + [None, [5]]
    loader = ff.from_arrays({"x": rows}).batches(4, last=last, pad={"x": 1}, pad_side=side, pad_multiple=multiple)
    rows = [row or [] for row in rows] + [[], []] * (last == "fill")
    for start, batch in zip(range(0, 48, 4), loader, strict=True):
        wanted = oracle.pad({"input_ids": rows[start : start + 4]}, pad_to_multiple_of=multiple)
        assert batch["x"].tolist() == wanted["input_ids"] and batch["x"].flags.writeable
        assert batch["x_length"].tolist() == list(map(sum, wanted["attention_mask"]))


@pytest.mark.parametrize(
    ("rows", "value", "wanted"),
    [
        ([["a"], None, ["b", "c"]], "", [["", "", "a"], ["", "", ""], ["", "b", "c"]]),
        ([[[1], [2, 3]], [[4]], []], 0, [[[0, 0, 1], [0, 2, 3]], [[0, 0, 0], [0, 0, 4]], [[0, 0, 0], [0, 0, 0]]]),
        (pa.array([[[1, 2]]], pa.list_(pa.list_(pa.int8(), 2))), -1, [[[-1, -1], [-1, -1], [1, 2]]]),
    ],
)
def test_text_nests_and_tensors(rows, value, wanted):
    (batch,) = ff.from_arrays({"x": rows}).batches(3, pad={"x": value}, pad_side="left", pad_multiple=3)
    assert batch["x"].tolist() == wanted


@CHOICES
@pytest.mark.parametrize("nested", [False, True])
def test_a_batch_whose_rows_were_all_skipped(side, multiple, nested, tmp_path):
    (tmp_path / "a.csv").write_text("x\nbad\n1\nbad\n")
    lists = ff.col("x").str.split().str.split() if nested else ff.col("x").str.split()
    frame = ff.read_csv(tmp_path / "a.csv", on_error="skip").select(x=lists.cast(int))
    with pytest.warns(ff.FeedframeWarning, match="Skipping"):
        batches = list(frame.batches(1, pad={"x": 0}, pad_side=side, pad_multiple=multiple))
    empty = (0,) * (2 + nested)
    assert [batch["x"].shape for batch in batches] == [empty, (*[1] * (1 + nested), multiple), empty]


@pytest.mark.parametrize("mapped", [False, True])
def test_tensorflow_leaves_rounded_lengths_open(mapped):
    frame = ff.from_arrays({"x": pa.array([[[1] * length] for length in range(1, 7)])})
    loader = frame.batches(1, pad={"x": 0}, pad_multiple=4)
    dataset = (loader.map(dict) if mapped else loader).to_tensorflow()
    assert [batch["x"].shape[-1] for batch in dataset] == [4, 4, 4, 4, 8, 8]


@pytest.mark.parametrize("options", [{"pad_side": "top"}, {"pad_multiple": 0}, {"pad_side": "left", "pad": None}])
def test_refusals(options):
    with pytest.raises(ff.SchemaError, match=next(iter(options))):
        ff.from_arrays({"x": [[1], []]}).batches(1, **{"pad": {"x": 0}} | options)
