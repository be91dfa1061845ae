"""What a type checker and an editor see."""

import os
from collections.abc import Hashable

from public_data import ROOT
from scripts import run_python

import feedframe as ff


def test_mypy_sees_the_types_and_the_mistakes(tmp_path):
    options = ["--warn-unused-ignores", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    environment = {**os.environ, "MYPYPATH": str(ROOT / "src")}
    printed = run_python("-m", "mypy", *options, "tests/typed_program.py", cwd=ROOT, env=environment)
    assert printed.startswith("Success")


def test_an_expression_cannot_be_a_key():
    assert not isinstance(ff.col("x"), Hashable)
