import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from public_data import DATA, each_file, needs_data

import feedframe as ff
from feedframe.io.streams import Stream


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return ff.read_csv(tmp_path / "a.csv", **options)

    return read


def assert_same_as_text(table, names, rows):
    assert table.column_names == names
    for name, texts in zip(names, zip(*rows)):
        kind = str if table[name].type == "large_string" else int if table[name].type == "int64" else float
        expected = [text if kind is str else None if text in ("", "NA") else kind(text) for text in texts]
        assert [value or "" if kind is str else value for value in table[name].to_pylist()] == expected


@each_file("csv/*.csv", "csv/spectrum/*.csv")
def test_public_files_hold_what_pythons_csv_reads(path):
    with path.open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    assert_same_as_text(ff.read_csv(path).to_arrow(), names, rows)


@needs_data
def test_the_adult_census_needs_only_header_false():
    with (DATA / "csv/adult.test").open(newline="") as file:
        rows = [row for row in csv.reader(file, skipinitialspace=True) if len(row) > 1]
    table = ff.read_csv(DATA / "csv/adult.test", header=False).to_arrow()
    assert_same_as_text(table, [f"column_{i}" for i in range(1, 16)], rows)
    with pytest.raises(ff.DataError, match=r"line 2 looks like data.*header=False"):
        ff.read_csv(DATA / "csv/adult.test")


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.text('ab,;"\r\n é', max_size=6), min_size=2, max_size=2), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_that_python_writes_comes_back(read, rows, line_end, quoting):
    lines = []
    for row in [["id", "a", "b"], *([number, *row] for number, row in enumerate(rows))]:
        csv.writer(line := io.StringIO(newline=""), quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    frame = read(
        line_end.join(lines), delimiter=",", skip_initial_space=False, schema={"id": "int64", "a": "str", "b": "str"}
    )
    found = sorted(row for batch in frame.batches(3, shuffle=True, buffer=4096) for row in zip(*batch.values()))
    assert [[a or "", b or ""] for _, a, b in found] == rows


@given(
    st.lists(st.floats(allow_nan=False) | st.decimals(-1e9, 1e9, places=4), min_size=1),
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1),
)
def test_numbers_parse_to_the_nearest_value(read, reals, integers):
    assert read("x\n" + "\n".join(map(str, reals)), schema={"x": "float64"}).collect()["x"].tolist() == list(
        map(float, reals)
    )
    assert read("n\n" + "\n".join(map(str, integers))).collect()["n"].tolist() == integers


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_quoted_line_ends_survive_every_edge_of_a_large_shuffled_file(read, compress):
    notes = [f'{i}\r\n{"x" * (i % 50)}\n,"' for i in range(60_000)]
    csv.writer(text := io.StringIO(newline="")).writerows([("id", "note"), *enumerate(notes)])
    frame = read(compress(text.getvalue().encode()))
    assert frame.collect()["note"].tolist() == notes
    rows = sorted(row for batch in frame.batches(999, shuffle=True, buffer="16MiB") for row in zip(*batch.values()))
    assert rows == list(enumerate(notes))


def test_text_stays_text(read):
    frame = read("word,code,big,n\nnull,00123,123456789012345678901234,1\nNA,5,1,NA\nNone,6,2,9007199254740993\n")
    assert frame.to_arrow().to_pydict() == {
        "word": ["null", "NA", "None"],
        "code": ["00123", "5", "6"],
        "big": ["123456789012345678901234", "1", "2"],
        "n": [1, None, 2**53 + 1],
    }


def test_a_late_fraction_makes_a_float_column(read):
    assert read("n\n" + "1\n" * 200_000 + "0.25\n").collect()["n"][-2:].tolist() == [1.0, 0.25]


@pytest.mark.parametrize(("late", "dtype"), [("0.25", "float64"), ("007", "str"), ("many", "str")])
def test_a_surprise_after_the_sample_names_line_column_and_remedy(read, late, dtype):
    filler = f"1,{'x' * 997}\n" * 9000
    frame = read(f"n,pad\n{filler}{late},x\n{filler}")
    with pytest.raises(
        ff.DataError, match=rf"a.csv, line 9002, column 'n': expected int64, but found '{late}'.*'n': '{dtype}'"
    ):
        frame.collect()


def test_names_types_and_defaults(read):
    schema = {
        "a": ff.Dense("int8", default=-1),
        "b": ff.Dense("float32", default=0.5),
        "c": ff.Dense("str", default="?"),
    }
    expected = {"a": [1, -1], "b": [0.5, 2.0], "c": ["x", "?"]}
    assert read("1,,x\n,2,\n", header=False, schema=schema).to_arrow().to_pydict() == expected
    assert read("p,q,r\n1,,x\n,2,\n", names=list("abc"), schema_overrides=schema).to_arrow().to_pydict() == expected
    assert read("a,b\n-999,x\n3,-999\n", null_values="-999").to_arrow().to_pydict() == {
        "a": [None, 3],
        "b": ["x", None],
    }
    with pytest.raises(ff.DataError, match="header=False"):
        read("1,2.5,x\n3,4.5,y\n", names=list("abc"))
    with pytest.raises(ff.SchemaError, match="Did you mean 'price'"):
        read("price\n1\n", schema_overrides={"Price": "float32"})


def test_columns_are_matched_by_name_in_either_file_order(tmp_path):
    files = [tmp_path / name for name in "abc"]
    for file, text in zip(files, ["", "x,y\n1,a\n", "z;x\n0.5;2\n"]):
        file.write_text(text)
    rows = [{"x": 1, "y": "a", "z": None}, {"x": 2, "y": None, "z": 0.5}]
    assert ff.read_csv(files).to_arrow().to_pylist() == rows
    assert ff.read_csv(files[::-1]).to_arrow().to_pylist() == rows[::-1]
    (batch,) = ff.read_csv(files).batches(2, shuffle=True)
    assert dict(zip(batch["x"], batch["y"])) == {1: "a", 2: None}


@pytest.mark.parametrize(
    ("bad", "message"),
    [("3", "expected 2 fields, but found 1"), ("3,a,", "expected 2 fields, but found 3"), ('3,"a', "quote")],
)
def test_a_broken_row_is_an_error_with_its_line_or_is_skipped(read, bad, message):
    text = f'n,s\n1,"two\nlines"\n\n2,b\n4,c\n{bad}\n'
    with pytest.raises(ff.DataError, match=f"line 7: .*{message}"):
        read(text)
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1 bad row.*line 7"):
        assert read(text, on_error="skip").select("n").collect()["n"].tolist() == [1, 2, 4]


def test_a_stray_quote_cannot_swallow_rows(read):
    with pytest.raises(ff.DataError, match=r"line 2: a quote opens.*quote_char=None"):
        read('n,s\n1,"tall\n2,b\n3,"wide\n4,d\n')
    assert read('n,s\n1,"tall\n2,b\n3,"wide\n', quote_char=None).count() == 3


def test_locate_gives_the_line(read):
    assert read('n,s\r\n1,"a\r\nb"\r\n\r\n2,c\r\n').locate(1).line == 5


def test_float32_is_rounded_once(read):
    texts = ["0.1", "16777217", "1.00000005960464477539062500001", "-0.0", "1e-3", "inf"]
    values = read("x\n" + "\n".join(texts), schema={"x": "float32"}).collect()["x"]
    assert values.tobytes() == np.array([0.1, 16777216, 1 + 2**-23, -0.0, 1e-3, np.inf], "f4").tobytes()


@pytest.mark.parametrize(
    ("other", "message"), [("Collected in May\nby hand\n", "no column in common"), ('{"x": 1, "y": 2}\n', "is JSON")]
)
def test_other_text_in_the_folder_does_not_become_rows(tmp_path, other, message):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "notes.txt").write_text(other)
    with pytest.raises(ff.DataError, match=message):
        ff.read_csv(tmp_path)


# What Spark's defaults write for each text.
SPARK = {
    'said "hi" twice': r'"said \"hi\" twice"',
    '{"a":1,"b":"x"}': r'"{\"a\":1,\"b\":\"x\"}"',
    "a\\\\b": r"a\\b",
    "end\\": "end\\",
    "x,end\\": r'"x,end\\"',
    'q\\"r': r'"q\\\"r"',
    '"': r'"\""',
    'a", "b': r'"a\", \"b"',
    'one\ntwo"': '"one\ntwo\\""',
    "": '""',
}


@pytest.mark.parametrize("options", [{}, {"escape_char": "\\"}])
def test_what_spark_writes_comes_back(read, options):
    frame = read("text,n\n" + "".join(f"{written},1\n" for written in SPARK.values()), **options)
    assert frame.collect()["text"].tolist() == list(SPARK)


@given(
    st.lists(st.lists(st.text('a,:"\\\n ', max_size=6), min_size=2, max_size=2), min_size=1, max_size=6),
    st.sampled_from([(",", ","), ("::", "::"), (r"\s+", " \t ")]),
    st.sampled_from(["\\", '"']),
)
def test_quoted_text_comes_back_in_every_dialect(read, rows, delimiters, escape):
    def quoted(text):
        style = {} if escape == '"' else {"escapechar": escape, "doublequote": False}
        csv.writer(out := io.StringIO(newline=""), quoting=csv.QUOTE_ALL, **style).writerow([text])
        return out.getvalue().removesuffix("\r\n")

    content = "".join(delimiters[1].join(["1", *map(quoted, row)]) + "\n" for row in rows)
    schema = {"n": "int64", "a": "str", "b": "str"}
    frame = read(content, header=False, delimiter=delimiters[0], escape_char=escape, schema=schema)
    assert [[row["a"] or "", row["b"] or ""] for row in frame.to_arrow().to_pylist()] == rows


def test_a_backslash_before_a_closing_quote_is_no_escape(read):
    assert read('a,b\n"C:\\","D:\\"\n"x ""y""",z\n').collect()["a"].tolist() == ["C:\\", 'x "y"']


def test_lines_are_counted_once(read, monkeypatch):
    frame = read("n,xxxxxxxxxxxxx\r\n" + "1,abcdefghijkl\r\n" * 300_000)  # line ends straddle every round offset
    assert frame.locate(299_999).line == 300_001
    counted, read_stream = [], Stream.read
    monkeypatch.setattr(Stream, "read", lambda self, size: counted.append(size) or read_stream(self, size))
    assert [frame.locate(row).line for row in (270_000, 140_000)] == [270_002, 140_002]
    assert 0 < sum(counted) < 1 << 20
