"""What a message about a CSV file says to pass is parsed out of it, and run."""

import ast
import datetime
import pickle
import re
import warnings

import pytest

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")

ARGUMENT = r"""(\w+)=('[^']*'|"[^"]*"|\{.*?\}|\[.*?\]|True|False|None|\d+)"""


def advice_in(message):
    phrases = re.finditer(rf"{ARGUMENT}(?: and {ARGUMENT})*", str(message))
    return [{name: ast.literal_eval(value) for name, value in re.findall(ARGUMENT, each[0])} for each in phrases]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


def warned(path, **options):
    with pytest.warns(ff.FeedframeWarning) as caught:
        frame = ff.read_csv(path, **options)
    (warning,) = caught
    return frame, str(warning.message)


def values(path, **options):
    return ff.read_csv(path, **options).to_arrow().to_pydict()


day, moment = datetime.date, datetime.datetime
# The fields, and what each piece of advice makes of them.
DOUBTFUL = [
    (["1/11/99", "9/24/06"], [[day(1999, 1, 11), day(2006, 9, 24)]]),
    (["11.01.99", "24.09.06"], [[day(1999, 1, 11), day(2006, 9, 24)]]),
    (["99-01-11"], [[day(1999, 1, 11)]]),
    (["01/02/99"], [[day(1999, 1, 2)], [day(1999, 2, 1)]]),
    (["11-Jan-99"], [[day(1999, 1, 11)]]),
    (["11 January 99"], [[day(1999, 1, 11)]]),
    (["9/24/06 1:05 PM"], [[moment(2006, 9, 24, 13, 5)]]),
    (["9/24/06 13:05:07"], [[moment(2006, 9, 24, 13, 5, 7)]]),
    (["9/24/06", "24/9/99"], []),
    (["01/02/2024"], [[day(2024, 2, 1)], [day(2024, 1, 2)]]),
    (["2024-01-31", "soon", "2024-02-01"], [[day(2024, 1, 31), None, day(2024, 2, 1)]]),
    (["1", "2", "Unknown", "3"], [[1, 2, None, 3]]),
    (["1", "2", " it's ", "3"], [[1, 2, None, 3]]),
    (["true", "false", "maybe", "true"], [[True, False, None, True]]),
    (["1,234", "5,678"], [[1.234, 5.678], [1234, 5678]]),
    (["1.234", "12"], [[1.234, 12], [1234, 12]]),
    (["1,234.5", "12.5"], [[1234.5, 12.5]]),
    (["1.234,5", "12"], [[1234.5, 12]]),
    (["1 234,5", "12"], [[1234.5, 12]]),
    (["1'234", "12"], [[1234, 12]]),
    (["9007199254740993", "0.5"], [[2.0**53, 0.5]]),
    (["-9007199254740993", "0.5"], [[-(2.0**53), 0.5]]),
    (["18446744073709551615", "0.5"], [[2.0**64, 0.5]]),
    (["$5", "$7.50"], []),
    (["5 kg", "7.5 kg"], []),
    (["52.88%", "7%"], []),
    (["1", "16a", "16b"], []),
]


@pytest.mark.parametrize(("fields", "readings"), DOUBTFUL, ids=[fields[0] for fields, _ in DOUBTFUL])
def test_a_doubtful_column_is_text_and_all_the_advice_works(path, fields, readings):
    path.write_text("n;x\n" + "".join(f"1;{field}\n" for field in fields))
    frame, message = warned(path)
    assert re.search(r"a.csv, line \d, column 'x': ", message)
    assert frame.collect()["x"].tolist() == fields
    assert [values(path, **options)["x"] for options in advice_in(message)] == [*readings, fields]


def test_words_too_many_to_list_can_be_skipped(path):
    path.write_text("x\n" + "1\n" * 400 + "".join(f"{letter}\n" for letter in "abcdefghijkl"))
    with warnings.catch_warnings(action="ignore"):
        assert values(path, **advice_in(warned(path)[1])[0]) == {"x": [1] * 400}


def test_advice_keeps_the_null_values_that_were_given(path):
    path.write_text("x\n1\n2\n3\n-\nlost\n")
    assert values(path, **advice_in(warned(path, null_values="-")[1])[0]) == {"x": [1, 2, 3, None, None]}


@pytest.mark.parametrize("content", ['n,x\n1,"1,2"\n2,"4,17"\n', "a,x\n31.01.2024,01/02/2024\n"])
def test_one_column_does_not_settle_an_unlike_one(path, content):
    path.write_text(content)
    assert warned(path)[0].schema["x"] == ff.Dense("str")


def test_many_doubtful_columns_give_one_warning(path):
    path.write_text(",".join(f"c{n}" for n in range(12)) + "\n" + ",".join(["5%"] * 12))
    assert "doubt about 'c10', 'c11' too" in warned(path)[1]


def test_using_a_doubtful_column_as_a_number_repeats_the_cause(path):
    path.write_text("x\n1\n2\nlost\n3\n")
    frame, message = warned(path)
    assert repr(frame.schema["x"]) == "Dense('str')"
    with pytest.raises(ff.SchemaError, match=re.escape(message)):
        pickle.loads(pickle.dumps(frame)).rename({"x": "y"}).select(z=ff.col("y") * 2)
    with pytest.raises(ff.DataError, match=re.escape(message)):
        frame.select(y=ff.col("x").cast("float32")).collect()


@pytest.mark.parametrize(("field", "dtype"), [("01/02/2024", "datetime64[D]"), ("1,234", "float64")])
def test_doubt_about_a_declared_column_is_an_error(path, field, dtype):
    path.write_text(f"n;x\n1;{field}\n")
    with pytest.raises(ff.DataError, match="line 2, column 'x'") as error:
        ff.read_csv(path, schema_overrides={"x": dtype})
    assert ff.read_csv(path, schema_overrides={"x": dtype}, **advice_in(error.value)[0]).count() == 1


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\n\n# made on Monday, by hand\n\na,b\n1,2\n3,4\n", {}),
        ("ann\n\nbob\n\nx,1,2\ny,3,4\n", {"header": False}),
        ("a,b\n1,2\n3,4\nTotal,6\n", {}),
        ("a,b\n1,2\n,\n3,4\n", {"skip_footer": 0}),
        ("a,b;c\n1,2;x\n3,4;y\n", {}),
    ],
)
def test_advice_about_the_rows_works(path, content, options):
    path.write_text(content)
    with pytest.raises((ff.DataError, ff.FeedframeWarning)) as said:
        ff.read_csv(path, **options)
    counts = [len(ff.read_csv(path, **options, **advice).to_arrow()) for advice in advice_in(said.value)]
    assert 2 in counts


SEPARATED = {
    "savetxt": ("1.0e+00 2.5e+00\n3.0e+00 4.5e+00\n", False, {"column_1": [1, 3], "column_2": [2.5, 4.5]}),
    "savetxt with a header": ("# a b\n1 2.5\n3 4.5\n", True, {"a": [1, 3], "b": [2.5, 4.5]}),
    "R": ('"a" "b"\n"r1" "x y" 2\n"r2" "\\"z" NA\n"r3" "w" 3\n', True,
          {"column_1": ["r1", "r2", "r3"], "a": ["x y", '"z', "w"], "b": [2, None, 3]}),
    "PLINK": (" CHR    SNP \n   1    rs1 \n   \n  12 \t rs23 \n", True, {"CHR": [1, 12], "SNP": ["rs1", "rs23"]}),
    "MovieLens": ("1::Alien: 3::\n2::Up::5\n", False,
                  {"column_1": [1, 2], "column_2": ["Alien: 3", "Up"], "column_3": [None, 5]}),
}  # fmt: skip


@pytest.mark.parametrize("name", SEPARATED)
def test_spaces_and_double_colons_are_suggested(path, name):
    content, header, expected = SEPARATED[name]
    path.write_text(content)
    with pytest.raises(ff.FeedframeWarning, match="seems separated by") as said:
        ff.read_csv(path, header=header)
    assert values(path, header=header, **advice_in(said.value)[0]) == expected


@pytest.mark.parametrize(
    "content", ["full name\nAnn Lee\nBo Kim\n", "room\nRoom 12\nRoom 13\n", "f\nstd::min\nstd::max\n"]
)
def test_one_column_of_text_gives_no_warning(path, content):
    path.write_text(content)
    assert ff.read_csv(path).count() == 2


def test_text_after_a_closing_quote_is_joined_with_one_warning(path):
    path.write_text('n,x\n1,"Big" Joe\n2,"Big" Al\n')
    frame, message = warned(path)
    assert frame.collect()["x"].tolist() == ["Big Joe", "Big Al"]
    assert [values(path, **options)["x"][0] for options in advice_in(message)] == ['"Big" Joe', "Big Joe"]


@pytest.mark.parametrize(("written", "text"), [(r'"a \"b\" c"', 'a "b" c'), (r'"5\""', '5"'), (r'"a\",b"', 'a",b')])
def test_an_escape_far_down_is_an_error_that_names_the_argument(path, written, text):
    path.write_text("n,x\n" + "1,a\n" * 100 + f"2,{written}\n3,b\n")
    with pytest.raises(ff.DataError, match="line 102") as error:
        ff.read_csv(path)
    (options,) = advice_in(error.value)
    assert values(path, **options)["x"][-2:] == [text, "b"]


def test_repeated_names_get_pandas_suffixes_and_one_warning(tmp_path):
    pd = pytest.importorskip("pandas")
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("a,a,b,a.1,a,b,a.1\n1,2,3,4,5,6,7\n")
    frame, message = warned(tmp_path)
    assert "names=" in message
    assert frame.to_arrow().to_pylist() == 2 * pd.read_csv(tmp_path / "a.csv").to_dict("records")
    assert ff.read_csv(tmp_path, names=list("pqrstuv")).count() == 2
