import datetime
import operator
import pickle

import numpy as np
import pyarrow as pa
import pytest
import scipy.special

import feedframe as ff
from feedframe import col

COLUMNS = {
    "i": np.array([3, -7, 0, 12], "int32"),
    "j": np.array([2, 5, 1, 3]),
    "f": np.array([0.25, -1.5, np.nan, 8.0], "float32"),
    "d": np.array([1.5, 2.0, -0.5, 1e300]),
    "b": np.array([True, False, True, False]),
}
NUMBERS = ff.from_arrays(COLUMNS)
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge and_ or_ xor".split()


def values(expression, **columns):
    """With nulls."""
    return ff.from_arrays(columns).select(y=expression).to_arrow()["y"].to_pylist()


def assert_as_numpy(expression, compute):
    try:
        with np.errstate(all="ignore"):
            expected = compute()
    except (TypeError, ValueError):
        with pytest.raises(ff.FeedframeError):
            NUMBERS.select(y=expression).collect()
    else:
        np.testing.assert_array_equal(NUMBERS.select(y=expression).collect()["y"], expected, strict=True)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_equal_numpys_with_a_scalar_on_either_side(name):
    apply = getattr(operator, name)
    sides = [
        *((col(name), array) for name, array in COLUMNS.items()),
        (3, 3),
        (0.5, 0.5),
        (np.float64(2), np.float64(2)),
    ]
    for left, left_value in sides:
        for right, right_value in sides:
            if isinstance(left, ff.Expr) or isinstance(right, ff.Expr):
                function = np.power if name == "pow" else apply  # an array's ** takes shortcuts that change the dtype
                assert_as_numpy(apply(left, right), lambda: function(left_value, right_value))  # noqa: B023


FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in "abs sign reciprocal square round sqrt exp log log1p ceil floor cos sin".split()
    },
    **{name: getattr(scipy.special, name) for name in ("digamma", "erf", "erfc")},
    "lgamma": scipy.special.gammaln,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "nan_to_num": np.nan_to_num,
    "__neg__": np.negative,
    "__invert__": np.invert,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("column", "jfd")
def test_functions_equal_numpys(name, column):
    assert_as_numpy(getattr(col(column), name)(), lambda: FUNCTIONS[name](COLUMNS[column]))


def test_nulls_follow_sql():
    import duckdb

    truth = [True, False, None]
    table = pa.table({"a": [a for a in truth for _ in truth], "b": truth * 3, "n": [1, None, 3] * 3})
    a, b, n = col("a"), col("b"), col("n")
    cases = {
        "a AND b": a & b,
        "a OR b": a | b,
        "NOT a": ~a,
        "n + 1 > 2": n + 1 > 2,
        "n IS NULL": n.is_null(),
        "n IN (1, 2)": n.is_in([1, 2]),
        "coalesce(n, 9)": n.fill_null(9),
        "coalesce(a, b)": a.fill_null(b),
        "CASE WHEN a THEN n ELSE 0 END": ff.where(a, n, 0),
        "CASE WHEN a THEN 'x' END": ff.where(a, "x", None),
    }
    for sql, expression in cases.items():
        expected = [row[0] for row in duckdb.from_arrow(table).select(sql).fetchall()]
        assert ff.from_arrow(table).select(y=expression).to_arrow()["y"].to_pylist() == expected, sql
    assert ff.from_arrow(table).filter(a).count() == ff.from_arrow(table).filter(~a).count() == 3


def test_tensors_and_lists_broadcast_within_the_row():
    lists, scale = [[1, 2], None, [], [3]], [10, 20, 30, None]
    assert values(col("r") * col("s"), r=lists, s=scale) == [[10, 20], None, [], [None]]
    assert values(col("r") + col("q"), r=lists, q=[[1, 1], [5, 5, 5], [], [1]]) == [[2, 3], None, [], [4]]
    assert values(col("m") - col("s") + [0, 100], m=np.ones((2, 2), int), s=[1, 2]) == [[0, 100], [-1, 99]]
    assert values(col("n") * col("r"), n=[[[1], [2, 3]], []], r=[[10, 100], []]) == [[[10], [200, 300]], []]
    with pytest.raises(ff.DataError, match="row 1, column 'y': the lists differ in length"):
        values(col("r") + col("q"), r=[[1], [1, 2]], q=[[1], []])


def test_text_compares_as_str_or_bytes():
    for column in (["jp", "é", None], [b"jp", "é".encode(), None]):
        assert values(col("s") == "jp", s=column) == [True, False, None]
        assert values(col("s") != "é".encode(), s=column) == [True, False, None]
        assert values(col("s").is_in(["é", "x"]), s=column) == [False, True, None]
        assert values(col("s").fill_null("?").str.upper(), s=column) == ["JP", "É", "?"]


def test_text_functions_equal_pythons():
    texts = [" Hé, llo ", "", "a.b"]
    s = col("s").str
    cases = [
        (s.lower(), str.lower),
        (s.strip(), str.strip),
        (s.strip(" a"), lambda t: t.strip(" a")),
        (s.len_chars(), len),
        (s.len_bytes(), lambda t: len(t.encode())),
        (s.starts_with("a"), lambda t: t.startswith("a")),
        (s.ends_with(" "), lambda t: t.endswith(" ")),
        (s.contains("."), lambda t: "." in t),
        (s.contains("l+o", regex=True), lambda t: "lo" in t),
        (s.replace(".", "!"), lambda t: t.replace(".", "!")),
        (s.slice(1, -1), lambda t: t[1:-1]),
        (s.slice(-2), lambda t: t[-2:]),
        (s.split(","), lambda t: t.split(",")),
    ]
    for expression, function in cases:
        assert values(expression, s=[*texts, None]) == [*map(function, texts), None], expression


def test_hash_bucket_equals_tensorflows(tf):
    random = np.random.default_rng(0)
    keys, numbers = [random.bytes(length) for length in range(600)], random.integers(-(2**63), 2**63 - 1, 600)
    frame = ff.from_arrays({"k": keys, "n": numbers})
    batch = frame.select(
        a=col("k").hash_bucket(10), b=col("k").hash_bucket(2**62 + 1), c=col("n").hash_bucket(1000)
    ).collect()
    assert batch["a"].tolist() == tf.strings.to_hash_bucket_fast(keys, 10).numpy().tolist()
    assert batch["b"].tolist() == tf.strings.to_hash_bucket_fast(keys, 2**62 + 1).numpy().tolist()
    assert batch["c"].tolist() == tf.strings.to_hash_bucket_fast(tf.strings.as_string(numbers), 1000).numpy().tolist()


def test_ids_from_values():
    assert values(col("x").bucketize([0, 10]), x=[-1.0, 0.0, 10.0, np.nan]) == [0, 1, 2, None]
    assert values(col("x").bucketize([0, 10], right=True), x=[-1, 0, 10, 11]) == [0, 0, 1, 2]
    assert values(col("s").lookup(["b", "a"], unknown=2), s=[["a", "z"], [], ["b", None]]) == [[1, 2], [], [0, None]]
    assert values(col("s").lookup([f"w{i}" for i in range(999)], unknown=-1), s=["w7", "w998", "w", "w7"]) == [
        7,
        998,
        -1,
        7,
    ]
    assert values(col("n").lookup([2**53 + 1, 2**53]), n=[2**53, 2**53 + 1]) == [1, 0]
    assert values(col("n").is_in({2.5, 300, 2}), n=np.array([2, 44], "uint8")) == [True, False]
    assert values(col("n").one_hot(3), n=[2, None, 0]) == [[0, 0, 1], None, [1, 0, 0]]


def test_shapes():
    lists = [[1, 2, 3, 4], [], None]
    assert values(col("r").len(), r=lists) == [4, 0, None]
    assert values(col("r").pad(3, -1), r=lists) == [[1, 2, 3], [-1] * 3, [-1] * 3]
    assert values(col("r").pad(2), r=[["a"], []]) == [["a", ""], ["", ""]]
    assert values(col("r").reshape(-1, 2), r=lists) == [[[1, 2], [3, 4]], [], None]
    assert values(col("r").reshape(2, 2), r=[None, lists[0]]) == [None, [[1, 2], [3, 4]]]
    assert values(col("m").reshape(-1), m=np.arange(4).reshape(1, 2, 2)) == [[0, 1, 2, 3]]
    assert values(ff.stack(["a", col("b") * 2], "float32"), a=[1, None], b=[0.5, 1.5]) == [[1, 1], [None, 3]]
    assert values(ff.stack(["a", "b"]), a=[["p"], []], b=[["q"], []]) == [[["p", "q"]], []]
    assert values(col("x").clip(0, col("top")), x=[-1, 5, 9], top=[3, 3, 10]) == [0, 3, 9]


def test_casts_and_dates():
    assert values(col("s").cast("int64"), s=["12", None]) == [12, None]
    assert values(col("n").cast("str"), n=[12, None]) == ["12", None]
    assert values(col("f").cast("int8"), f=[2.0, None]) == [2, None]
    days = [datetime.date(2024, 2, 29), None, datetime.date(1969, 1, 1)]
    assert values(col("t") > "2000-01-01", t=days) == values(col("t") == days[0], t=days) == [True, None, False]
    assert values(col("t").cast("int64"), t=days) == [19782, None, -365]


@pytest.mark.parametrize(
    ("expression", "column", "message"),
    [
        (col("x").cast("int8"), [1, 300], "300 does not fit int8"),
        (col("x").cast("uint64"), [1, -1], "-1 does not fit uint64"),
        (col("x").cast("int64"), [1.0, 1.5], "1.5 does not fit int64"),
        (col("x").cast("int64"), [1.0, 2.0**63], "does not fit int64"),
        (col("x").cast("float32"), [1.0, 1e300], "too large for float32"),
        (col("x").cast("float64"), ["1", "one"], "'one' is not a valid float64"),
        (col("x").cast("str"), [b"a", b"\xff"], "not UTF-8"),
        (col("x").lookup(["a"]), ["a", "b"], "'b' is not in the vocabulary"),
        (col("x").one_hot(2), [1, 2], "2 is outside 0 to 1"),
        (col("x").reshape(2), [[1, 2], [1]], "1 values do not make the shape"),
    ],
)
def test_a_value_that_would_change_is_an_error_at_its_row(expression, column, message):
    with pytest.raises(ff.DataError, match=f"row 1, column 'y': .*{message}"):
        values(expression, x=column)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: col("b") and col("b"), "Write & for `and`"),
        (lambda: 0 < col("i") < 1, "no truth value"),
        (lambda: col("F") + 1, "Did you mean 'f'"),
        (lambda: col("i") == "3", "does not work on int32 and str"),
        (lambda: col("i") == None, "is_null"),  # noqa: E711
        (lambda: col("i") + 2**40, "wider type"),
        (lambda: col("f").hash_bucket(5), "text or integers"),
        (lambda: col("i").fill_null(0.5), "0.5 is not a value of type int32"),
        (lambda: col("i").is_in(["a"]), "is text"),
        (lambda: col("i").str.lower(), "needs text"),
        (lambda: col("i").bucketize([2, 1]), "rising order"),
        (lambda: ff.stack(["j", "f"]), 'dtype="float32"'),
        (lambda: ff.where(col("i"), 1, 2), "must be bool"),
    ],
)
def test_mistakes_fail_where_they_are_written(mistake, message):
    with pytest.raises(ff.SchemaError, match=message):
        NUMBERS.assign(y=mistake())


def test_long_chains_need_no_recursion():
    frame = ff.from_arrays({"x": [1, 2]}).assign(total=sum(col("x") * weight for weight in range(1500)))
    for _ in range(1500):
        frame = frame.assign(x=col("x") + 1)
    assert pickle.loads(pickle.dumps(frame)).to_arrow().to_pydict() == {"x": [1501, 1502], "total": [1124250, 2248500]}


def test_time_arithmetic_keeps_its_declared_unit_and_never_wraps():
    days = np.array(["2020-01-05", "2020-01-01"], "M8[D]")
    assert values(col("a") - col("b"), a=days, b=days[::-1]) == [datetime.timedelta(4), datetime.timedelta(-4)]
    assert values(col("a") + np.timedelta64(1, "h"), a=days)[0] == datetime.datetime(2020, 1, 5, 1)
    far, t = datetime.date(9999, 12, 31), col("t")
    for expression in (t < far, t < "9999-12-31", t.fill_null(far), t.clip(None, far)):
        with pytest.raises(ff.SchemaError, match=r"not a value of type datetime64\[ns\]"):
            values(expression, t=days.astype("M8[ns]"))


def test_constants_from_other_libraries_and_narrow_columns():
    assert values(col("n").is_in(pa.chunked_array([[1]])), n=[1, 2]) == [True, False]
    assert values(col("x").bucketize([0.1, 0.7]), x=np.float32([0.1, 0.7])) == [1, 2]
    assert values(col("x").bucketize([2**62 + 2]), x=np.uint64([2**62 + 1])) == [0]
    with pytest.raises(ff.SchemaError, match="no dtype holds int64 and uint64"):
        values(ff.where(col("a") > 0, col("a"), col("b")), a=[1], b=np.uint64([1]))
    with pytest.raises(ff.SchemaError, match="is_in"):
        values(col("s") == ["a", "b"], s=["a"])


def test_where_does_not_round_a_large_integer():
    frame = ff.from_arrays({"n": [1, 2**53 + 1]})
    assert frame.select(x=ff.where(ff.col("n") < 5, ff.col("n"), 0.5)).collect()["x"].tolist() == [1, 0.5]
    with pytest.raises(ff.DataError, match=r"row 1.*9007199254740993 would be rounded"):
        frame.select(x=ff.where(ff.col("n") < 5, 0.5, ff.col("n"))).collect()


def test_pow_takes_a_constant_or_a_column():
    assert values(col("x").pow(0.5), x=[9, None]) == [3.0, None]
    assert values(col("x").pow(col("n")), x=[2, 3], n=[3, 2]) == [8, 9]
