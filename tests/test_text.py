import gzip
import random
from pathlib import Path

import pyarrow as pa
import pytest

import feedframe as ff
from feedframe import _native
from feedframe.columns.parts import text_buffers

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(data, **options):
    Path("a.txt").write_bytes(data)
    return ff.read_text("a.txt", **options)


def lines_of(frame, **options):
    return [line for batch in frame.batches(100, **options) for line in batch["text"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\ufeff", []),
        ("\n", [""]),
        ("\ufeffa\r\n\r\n b \r\n\r\n", ["a", "", " b ", ""]),
        ("a\rb\u2028c\x85d\f\0\nlast", ["a\rb\u2028c\x85d\f\0", "last"]),
        ('{"json": "too"}\n', ['{"json": "too"}']),
    ],
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_row_for_each_line(text, expected, compress):
    frame = read(compress(text.encode()))
    assert lines_of(frame) == expected and frame.count() == len(expected)
    assert sorted(lines_of(frame, shuffle=True)) == sorted(expected)


def test_blank_lines_at_the_edges_of_blocks_are_kept():
    rng = random.Random(0)
    expected = ["x" * rng.choice([0, 0, 0, 1, 200]) for _ in range(5000)]
    frame = read("".join(line + rng.choice(["\n", "\r\n"]) for line in expected).encode())
    assert [line for rank in range(3) for line in lines_of(frame, shard=(rank, 3), buffer=60_000)] == expected


def test_exactly_the_lines_that_python_cannot_decode_are_bad():
    rng, edges = random.Random(0), bytes.fromhex("41 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")
    lines = [
        b"a" * rng.choice([1, 61, 62, 63, 64, 130]) + bytes(rng.choices(edges, k=rng.randint(1, 4)))
        for _ in range(9000)
    ]
    lines = [line + b"a" * rng.choice([0, 70]) for line in [*lines, "a😀".encode(), b"a\xf0\x90\x41\x80"]]
    sound = [line.decode() for line in lines if line.decode(errors="ignore").encode() == line]
    with pytest.warns(ff.FeedframeWarning):
        assert lines_of(read(b"\n".join(lines), on_error="skip")) == sound


def test_native_strings_are_those_that_python_makes():
    rng, widths = random.Random(0), ["\0a\x7f", "\x80\xff", "\u0100\u07ff\u0800\uffff", "\U00010000\U0010ffff"]
    pieces = [["", "x" * 7, "x" * 70, *"".join(widths[: rng.randint(1, 4)])] for _ in range(2000)]
    texts = ["".join(rng.choices(each, k=rng.randint(0, 6))) for each in pieces]
    made = _native.make_strings(*text_buffers(pa.array(texts, pa.large_string())[1:]))
    assert made == texts[1:] and [text.isascii() for text in made] == [text.isascii() for text in texts[1:]]


def test_other_encodings():
    with pytest.raises(ff.DataError, match=r"a.txt, line 3, column 'text': b'caf\\xe9.* is not UTF-8.*cp1252"):
        read(b"a\n\ncaf\xe9\n").collect()
    assert lines_of(ff.read_text("a.txt", encoding="cp1252"))[2] == "café"
    assert lines_of(ff.read_text("a.txt", schema_overrides={"text": "bytes"}))[2] == b"caf\xe9"
    with pytest.raises(ff.DataError, match='encoding="utf-16"'):
        read("é\r\nb".encode("utf-16"))
    assert lines_of(ff.read_text("a.txt", encoding="utf-16")) == ["é", "b"]


def test_lines_that_end_with_cr_alone_are_warned_of():
    with pytest.warns(ff.FeedframeWarning, match="CR alone"):
        read(b"a\rb\rc\r")


def test_a_folder_with_notes_and_partitions():
    for name in ("README.txt", "LICENSE", "dataset_info.json", "lang=de/a.txt", "lang=en/a.txt"):
        Path("c", name).parent.mkdir(parents=True, exist_ok=True)
        Path("c", name).write_text(name)
    found = ff.read_text("c", partitions=True).to_arrow().to_pydict()
    assert found == {"text": ["lang=de/a.txt", "lang=en/a.txt"], "lang": ["de", "en"]}
    assert lines_of(ff.read_text("c/README.txt")) == ["README.txt"]


def test_files_whose_names_only_begin_like_a_note_are_data():
    Path("c").mkdir()
    for name in ("LICENSE-MIT.txt", "license.txt", "citation-001.txt", "license_plates.txt"):
        Path("c", name).write_text(name)
    assert lines_of(ff.read_text("c")) == ["citation-001.txt", "license_plates.txt"]


def test_each_member_of_braces_is_chosen_from_by_itself():
    for name in ("en/a.txt", "en/b.md", "en/README.txt", "de/c.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    assert lines_of(ff.read_text("en/*.{md,txt}")) == ["en/b.md", "en/a.txt"]
    assert lines_of(ff.read_text("{en,de}")) == ["en/a.txt", "de/c.txt"]
    assert lines_of(ff.read_text("en/{README,a}.txt")) == ["en/README.txt", "en/a.txt"]
