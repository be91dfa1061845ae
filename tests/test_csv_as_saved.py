"""CSV as people really save it gives the clean file's result, or a message that names the place and the way out."""

import datetime

import pytest

import feedframe as ff

HEADER = ["id", "day", "name", "amount", "paid"]
ROWS = [
    ["1", "2024-01-03", "José", "12.5", "true"],
    ["2", "2024-02-25", "Lee, A", "", "false"],
    ["3", "2024-03-05", "Müller", "1234.75", "true"],
    ["4", "2024-12-01", "Kim", "-0.25", "false"],
    ["5", "2025-01-02", "Rao", "8.0", "true"],
]


def text(delimiter=",", end="\n", rows=ROWS, **changes):
    """`changes` are functions of a column's fields."""
    rows = [HEADER, *([changes.get(name, str)(field) for name, field in zip(HEADER, row)] for row in rows)]
    return "".join(delimiter.join(f'"{f}"' if delimiter.strip(" ") in f else f for f in row) + end for row in rows)


def dates(form):
    return lambda day: datetime.date.fromisoformat(day).strftime(form)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return ff.read_csv(tmp_path / "a.csv", **options).to_arrow()

    return read


SAME = {
    "bom": "\ufeff" + text(),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "no last line end": text().rstrip(),
    "blank lines": "\n" + text(end="\n\n  \n"),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "sep line": "sep=|\r\n" + text("|"),
    "spaces": text(", "),
    "trailing separator": text(end=",\n"),
    "trailing separator in rows only": text(end=",\n").replace(",\n", "\n", 1),
    "title": "Orders, first quarter\n\n" + text(),
    "padded title": "Orders;;;;\n;;;;\nPrinted:;today;;;\n" + text(";"),
    "decimal commas": text(";", amount=lambda field: field.replace(".", ",")),
    "quoted decimal commas": text(amount=lambda field: field.replace(".", ",")),
    "NA": text(amount=lambda field: field or "NA"),
    "truth in any case": text(paid=lambda field: field.upper() if field == "true" else field.title()),
    **{
        form: text(day=dates(form))
        for form in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", "%B %d, %Y"]
    },
}


@pytest.mark.parametrize("name", SAME)
def test_other_ways_to_save_give_the_clean_result(read, name):
    clean = read(text())
    assert [str(field.type) for field in clean.schema] == ["int64", "date32[day]", "large_string", "double", "bool"]
    assert read(SAME[name]) == clean


def test_empty_rows_are_left_out_with_a_warning_or_kept_on_request(read):
    with pytest.warns(ff.FeedframeWarning, match="line 7 has nothing but delimiters"):
        assert read(text() + ",,,,\n") == read(text())
    assert read(text() + ",,,,\n", skip_empty_rows=False).to_pylist()[-1] == dict.fromkeys(HEADER)


REFUSED = {
    "total": (text() + "Total,,,1255,\n", "line 7", {"skip_footer": 1}),
    "cp1252": (text().encode("cp1252"), "line 2, column 'name'", {"encoding": "cp1252"}),
    "utf-16": (text("\t").encode("utf-16"), "a.csv", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_place_and_the_argument_that_settles_it(read, name):
    content, place, options = REFUSED[name]
    with pytest.raises(ff.DataError, match=f"{place}.*{next(iter(options))}="):
        read(content)
    assert read(content, **options) == read(text())


def test_times_of_day_zones_and_impossible_dates(read):
    spellings = ["2024-03-01 13:05:00", "2024-03-01T14:05:00+01:00", "2024-03-01T13:05Z", "1 Mar 2024 1:05 PM"]
    assert {str(moment) for moment in read("t\n" + "\n".join(spellings))["t"].to_pylist()} == {"2024-03-01 13:05:00"}
    with pytest.warns(ff.FeedframeWarning, match="line 4, column 't': found '2023-02-29' in a column of dates"):
        read("t\n2023-02-27\n2023-02-28\n2023-02-29\n")


def test_a_quoted_empty_field_is_missing_only_where_every_field_is_quoted(read):
    assert read('n,s\n1,""\n2,\n')["s"].to_pylist() == [None, None]  # with no text at all, a column of nulls
    assert read('n,s\n1,""\n2,\n3,x\n')["s"].to_pylist() == ["", None, "x"]
    assert read('"n","s"\n"1",""\n"3","x"\n')["s"].to_pylist() == [None, "x"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\nSmith, J\nLee, A\nKim, B\n", "line 1 could be a title, or the header.*skip_rows="),
        ("a,\nx,y\nz,w\n", "line 1 could be a title, or the header"),
        ("a,b\nx,y\na,b\nz,w\n", "line 3.*the header is repeated"),
        ("a,b\nx,y\n\ufeffa,b\nz,w\n", "line 3.*the header is repeated"),
        ("alice,25,180\nbob,31,175\n", "line 1 looks like data"),
        ("alice,1990,2010\nbob,1985,2001\n", "line 1 looks like data"),
        ("0,17\n1,23\n", "line 1 looks like data"),
        ("39,?,77516\n50,12,83311\n", "line 1 looks like data"),
        ("2024-01-01,a\n2024-01-02,b\n", "line 1 looks like data"),
        ("id,\nann,NA\nbob,2\ncat,3\n", "line 1 could be a title"),
        ("Report\nGenerated,today\na,b\nx,1\ny,2\n", "line 1 could be a title"),
        ("a.jpg,3,4\nb.jpg,2,9\n", "line 1 looks like data"),
        ("0,1,2,3,4\n5,6,7,8,9\n", "line 1 looks like data"),
        ("item,qty,,,\napple,1,,,\n\n,,,Checked by,Ann\nfig,4,,,\n", "line 1 could be a title"),
        ("label,text,,,\nham,Go,,,\nham,Ok,a,b,c\nspam,2 nights,,,\n", "line 1 could be a title"),
        ("address\nBaker St, London\n10 Downing St, London\nRue X, Paris\n", "line 1 could be a title"),
        ("# made on Monday, by hand\na,b\n1,2\n", "line 1 could be a title.*skip_rows=1"),
        ("1,a0000001\n0,68190411\n1,a0000003\n", "line 1 looks like data"),
        ("1,a0000001\n0,68190411\n1,68190411\n", "line 1 looks like data"),
        ("1,red\n0,7\n1,blue\n0,green\n", "line 1 looks like data"),
        ("1,X\n0,7\n1,8\n0,X\n1,9\n", "line 1 looks like data"),
        ("1,inf\n0,7\n", "line 1 looks like data"),
    ],
)
def test_nothing_is_guessed_without_evidence(read, content, message):
    with pytest.raises(ff.DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "0,1\n0.5,1.5\n",
        ",0,1\n0,4,2\n",
        "land,2019,2020,2023\nfr,5,6,7\n",
        "0,1,2,3,4\n7,7,0,2,1\n",
        "# a,b\n1,2\n3,4\n",
        "#id,p\n1,1e-5\n2,0.5\n3,0.25\n",
        "#id,sex\nA,NA\nB,1\nC,2\n",
        "land,2020-01-01,2020-01-02\nfr,5,6\n",
    ],
)
def test_headers_of_numbers_and_comments(read, content):
    header, *rows = content.splitlines()
    table = read(content)
    assert (table.column_names[-1], len(table)) == (header.split(",")[-1], len(rows))


def test_a_date_format_leaves_other_numbers_alone(read):
    table = read("day,user\n20240131,104729\n20240201,250013\n", date_format="%Y%m%d")
    assert table.to_pylist()[0] == {"day": datetime.date(2024, 1, 31), "user": 104729}
    table = read("year,price\n2024,1500\n", date_format="%Y", schema_overrides={"year": "datetime64[D]"})
    assert table.to_pylist() == [{"year": datetime.date(2024, 1, 1), "price": 1500}]


@pytest.mark.parametrize("zone", ["", "+00:00"])
def test_nanoseconds_are_kept(read, zone):
    moments = ["2024-01-31T10:00:00.123456789", "1969-12-31T23:59:59.000000001"]
    assert read("t\n" + "".join(f"{m}{zone}\n" for m in moments))["t"].to_numpy().astype(str).tolist() == moments


@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        ("a,", "a,1234567890123456789", "column 'x': expected float64.*'str'"),
        ("a,", "a,01234", "column 'x': expected float64.*'str'"),
        ("a,0.5", "a,-9007199254740993", "column 'x': expected float64.*'str'"),
        ("a,b", "s,x", "the header is repeated"),
        ('"a\nb",1', "Total,9", "looks like a total"),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_what_the_sample_missed_is_refused_when_it_is_read(tmp_path, usual, odd, message, shuffle):
    rows = f"{usual}\n".replace("a", "a" * 2000) * 4500
    (tmp_path / "a").write_text(f"s,x\n{rows}{odd}\n{rows}" if "Total" not in odd else f"s,x\n{rows}{rows}{odd}\n")
    frame = ff.read_csv(tmp_path / "a")
    with pytest.raises(ff.DataError, match=message):
        list(frame.batches(1000, shuffle=shuffle))


def test_skipping_does_not_lose_the_lines_after_a_stray_quote(read):
    with pytest.raises(ff.DataError, match="line 2: a quote opens and takes in the next 1,000 lines"):
        read('a,b\n1,"x\n' + "2,y\n" * 1000, on_error="skip")


def test_with_no_header_a_title_is_left_out_with_a_warning(read):
    with pytest.warns(ff.FeedframeWarning, match="line 1 is left out as a title"):
        assert len(read("ann\nbob,1,2\ncat,3,4\n", header=False)) == 2
