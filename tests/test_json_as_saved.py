"""JSON from real writers at their defaults, in folders as they are published, and from the command line."""

import gzip
import json
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import feedframe as ff
from feedframe.cli import main

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")

ROWS = [
    {"id": 2**53 + 1, "x": 0.5, "text": 'a/"é😀\n\u2028', "chat": [{"role": "user", "n": 1}], "meta": {"ok": True}},
    {"id": 2, "x": 2.0, "text": "2024-01-31", "chat": [], "meta": {"ok": False}},
    {"id": 3, "x": None, "text": None, "chat": [{"role": None, "n": 2}, {"role": "b", "n": 3}], "meta": {"ok": True}},
]
TABLE = pa.Table.from_pylist(ROWS)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values(frame):
    return frame.to_arrow().to_pydict()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(text.encode()))


def _duckdb(options):
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("rows", TABLE).execute(f"COPY rows TO 'a.json' {options}")


WRITERS = {
    "json": lambda: Path("a.json").write_text(json.dumps(ROWS)),
    "pandas": lambda: pd.DataFrame(ROWS).to_json("a.json", orient="records"),
    "pandas indented": lambda: pd.DataFrame(ROWS).to_json("a.json", orient="records", indent=2),
    "pandas lines": lambda: pd.DataFrame(ROWS).to_json("a.json", orient="records", lines=True),
    "pandas lines indented": lambda: pd.DataFrame(ROWS).to_json("a.json", orient="records", lines=True, indent=2),
    "polars": lambda: pytest.importorskip("polars").from_arrow(TABLE).write_json("a.json"),
    "polars lines": lambda: pytest.importorskip("polars").from_arrow(TABLE).write_ndjson("a.json"),
    "duckdb": lambda: _duckdb(""),
    "duckdb array": lambda: _duckdb("(ARRAY true)"),
    "datasets": lambda: pytest.importorskip("datasets").Dataset(TABLE).to_json("a.json"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_real_writers(writer, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    WRITERS[writer]()
    assert values(ff.read_json("a.json")) == values(ff.from_arrow(TABLE))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", [None, "index", "split", "table", "values"])
def test_the_other_orients_of_pandas_are_named(orient, indent):
    pd.DataFrame(ROWS).to_json("a.json", orient=orient, indent=indent)
    with pytest.raises(ff.DataError, match=r'pandas.*orient="records"'):
        ff.read_json("a.json")


def test_one_object_is_one_row_with_a_warning_if_it_seems_to_hold_the_rows():
    pd.DataFrame({"x": [1, 2]}, index=["p", "q"]).to_json("labelled.json")
    write({"lists.json": '{"x": [1, 2], "y": [3, 4]}'})
    write({"squad.json": json.dumps({"version": 2, "data": ROWS}), "chat.jsonl": json.dumps(ROWS[0])})
    for name, cause in [("labelled.json", "pandas"), ("squad.json", "its list 'data'"), ("lists.json", "from_arrays")]:
        with pytest.warns(ff.FeedframeWarning, match=cause):
            assert ff.read_json(name).count() == 1
    assert ff.read_json("chat.jsonl").count() == 1
    write({f"each/{number}.json": json.dumps(row, indent=4) for number, row in enumerate(ROWS)})
    assert values(ff.read_json("each")) == values(ff.from_arrow(TABLE))


def test_utf_16_as_powershell_saves_it():
    Path("a.json").write_text(json.dumps(ROWS, ensure_ascii=False), "utf-16")
    with pytest.raises(ff.DataError, match='encoding="utf-16"'):
        ff.read_json("a.json")
    assert values(ff.read_json("a.json", encoding="utf-16")) == values(ff.from_arrow(TABLE))


CORPUS = {
    "c/README.md": "# Corpus",
    "c/LICENSE": "MIT",
    "c/.gitattributes": "*",
    "c/dataset_info.json": '{"description": ""}',
    "c/load.py": "pass",
    "c/data/0.jsonl": '{"n": 0}',
    "c/data/1.jsonl.gz": '{"n": 1}',
    "c/data/2.json.gz": '{"n": 2}',
    "c/data/3.NDJSON": '{"n": 3}',
}


def test_a_folder_is_read_without_its_notes():
    write(CORPUS)
    assert values(ff.read_json("c")) == {"n": [0, 1, 2, 3]}
    assert ff.read_json("c/dataset_info.json").columns == ["description"]
    write({"c/stats.json": '{"rows": 4}'})
    with pytest.warns(ff.FeedframeWarning, match="stats.json is not named like"):
        assert ff.read_json("c").count() == 4
    assert ff.read_json("c/*.json").columns == ["rows"]
    write({"only/dataset_info.json": "{}"})
    with pytest.raises(FileNotFoundError, match="only notes"):
        ff.read_json("only")


@pytest.mark.parametrize("ending", ["jsonl", "json", "jsonl.gz"])
def test_splits_and_missing_shards_are_warned_of(ending):
    write({f"{name}.{ending}": '{"n": 0}\n' * 2 for name in ("s/train", "s/test", "p/a-0-of-3", "p/a-2-of-3")})
    for folder, cause in [("s", "holds the splits"), ("p", "lacks 1 of its 3")]:
        with pytest.warns(ff.FeedframeWarning, match=cause) as caught:
            ff.read_json(folder)
        assert len(caught) == 1


def test_the_command_line(capsys, monkeypatch):
    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["feedframe", *arguments])
        with warnings.catch_warnings():
            assert main() == status
        return capsys.readouterr()[status]

    text = {"t/a.txt": "Well, well\nNo, sir\n", "t/b.txt.gz": "c", "t/README.txt": "x", "table.txt": "a\tb\n1\t2\n"}
    write(CORPUS | text | {"pretty.json": json.dumps(ROWS, indent=1), "nameless": '{"n": 1}', "bad.jsonl": "{}\n{"})
    readers = {"c": "json", "pretty.json": "json", "nameless": "json", "t": "text", "table.txt": "csv"}
    for path, reader in readers.items():
        assert f"ff.read_{reader}('{path}')" in run("inspect", path)
    assert "All 4 rows" in run("verify", "c") and "3 rows" in run("index", "t") and "4 rows" in run("bench", "c")
    run("convert", "pretty.json", "a.parquet")
    assert values(ff.read_parquet("a.parquet")) == values(ff.from_arrow(TABLE))
    assert "line 2" in run("verify", "bad.jsonl", status=1)


def test_json_lines_are_data_whatever_their_name():
    write(
        {
            "c/README.md": "#",
            "c/python.jsonl": '{"n": 0}',
            "c/readme.jsonl": '{"n": 1}',
            "c/readme_2.json.gz": '{"n": 2}',
        }
    )
    assert values(ff.read_json("c")) == {"n": [0, 1, 2]}
