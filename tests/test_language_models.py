"""Packed rows in a real model, and the two examples in real processes."""

import json
import runpy
import subprocess
import sys

import pytest
import torch
from public_data import ROOT
from scripts import run_example, run_python, torchrun
from tokenizers import Tokenizer

import feedframe as ff

PRETRAIN = ROOT / "examples" / "pretrain.py"
DYING = f"""
import os, pathlib, runpy, signal, sys
def die(step):
    if step == 33:
        os.kill(os.getpid(), signal.SIGKILL)
runpy.run_path({str(PRETRAIN)!r})["main"](pathlib.Path(sys.argv[1]), die)
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")


def test_a_packed_rows_loss_is_that_of_its_documents_apart(tmp_path):
    example = runpy.run_path(str(PRETRAIN))
    example["write_data"](tmp_path)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    torch.manual_seed(0)
    model = example["make_model"](tokenizer).eval()
    for parameter in model.parameters():  # so large that attention across documents would show
        torch.nn.init.normal_(parameter)

    texts = ["1 + 1 = 2", "the cat sees the owl .", "3 + 4 = 7"]
    (tmp_path / "few.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (row,) = example["corpus"](tmp_path / "few.jsonl", tokenizer).batches(1).to_torch()
    apart = [torch.tensor([tokenizer.encode(f"{text} <end>").ids]) for text in texts]
    targets = [ids.shape[1] - 1 for ids in apart]
    expected = sum(model(ids, labels=ids).loss.item() * count for ids, count in zip(apart, targets)) / sum(targets)

    assert model(**row).loss.item() == pytest.approx(expected, rel=1e-5)
    for mistake in ({"attention_mask": torch.ones(1, 32)}, {"use_cache": True}, {"labels": row["input_ids"].long()}):
        assert model(**row | mistake).loss.item() != pytest.approx(expected, rel=1e-3)


def test_pretraining_is_killed_on_two_ranks_and_goes_on_with_three(tmp_path):
    (dying := tmp_path / "dying.py").write_text(DYING)
    done = subprocess.run([sys.executable, *torchrun(2, dying, tmp_path)], capture_output=True, text=True)
    assert "SIGKILL" in done.stderr and (tmp_path / "checkpoint.pt").exists(), done.stderr
    result = json.loads(run_python(*torchrun(3, PRETRAIN, tmp_path)))

    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for name, share in {"stories": 900, "sums": 300}.items():
        texts = ff.read_json(tmp_path / name).collect()["text"]
        rows = -(-sum(len(tokenizer.encode(text).ids) + 1 for text in texts) // 32)
        passes, more = divmod(share, rows)
        assert result["rows_by_uses"][name] == [0] * passes + [rows - more, more]
    assert result["loss"] < 1


def test_the_chat_model_learns_its_answers(tmp_path):
    output = run_example("finetune_chat.py", cwd=tmp_path)
    assert "the cat says meow\nthe dog says woof\nthe cow says moo\nthe owl says hoot" in output
