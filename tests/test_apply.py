"""`ff.apply`: a user's function as a column."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from tokenizers import Tokenizer, models

import feedframe as ff

NUMBERS = ff.from_arrays({"x": np.arange(6)})
IDS = ff.Ragged("int32")


@pytest.fixture
def stored(tmp_path):
    pq.write_table(pa.table({"x": np.arange(6)}), tmp_path / "a.parquet")
    return lambda: ff.read_parquet(tmp_path / "a.parquet")


def every_kind():
    columns = {
        "n": np.arange(3),
        "tensor": np.ones((3, 2), "float32"),
        "gaps": [1.5, None, float("nan")],
        "text": ["a", None, ""],
        "lists": [[1, 2], None, []],
        "nests": [[["a"], []], [], None],
        "sparse": scipy.sparse.csr_array(np.eye(3)),
        "day": np.array(["2020-01-01", "NaT", "2020-01-02"], "datetime64[D]"),
    }
    return ff.from_arrays(columns)


@pytest.mark.parametrize("name", every_kind().columns)
def test_an_input_is_a_private_copy_of_what_map_batches_gets(name):
    frame, seen = every_kind(), []
    frame.map_batches(lambda batch: seen.append(repr(batch[name])) or batch, schema=frame.schema).to_arrow()
    same = ff.apply(lambda array: seen.append(repr(array)) or array, name, type=frame.schema[name])
    before = repr(frame.to_arrow()[name].to_pylist())
    assert repr(frame.select(y=same).to_arrow()["y"].to_pylist()) == before and seen[0] == seen[1]

    def spoil(array):
        if scipy.sparse.issparse(array):
            array.indices[:], array.indptr[:], array = 0, 0, array.data
        while isinstance(array, ff.RaggedArray):
            array.offsets[:], array = 0, array.values
        array[:] = 7
        return np.zeros(3)

    both = frame.select(z=ff.apply(spoil, name, type=float), y=same, kept=ff.col(name)).to_arrow()
    assert {repr(c.to_pylist()) for c in (both["y"], both["kept"], frame.to_arrow()[name])} == {before}


@pytest.mark.parametrize("size", [1, 2, 6])
@pytest.mark.parametrize("wrap", [list, tuple, lambda row: np.array(row, int)])
def test_lists_of_any_lengths(size, wrap):
    rows = [[], [1], [2, 3], [4, 5], [], []]
    lists = ff.apply(lambda x: [wrap(rows[n]) for n in x], "x", type=IDS)
    batches = list(NUMBERS.select(y=lists).batches(size))
    assert [row for batch in batches for row in batch["y"].to_list()] == rows
    assert {batch["y"].values.dtype for batch in batches} == {np.dtype("int32")}


def test_one_call_gives_several_columns():
    calls = []

    def template(roles, contents):
        calls.append(len(roles))
        turns = [list(zip(*chat)) for chat in zip(roles, contents)]
        labels = [[len(text) if role == "bot" else -100 for role, text in chat] for chat in turns]
        return {"labels": labels, "ids": [[len(text) for _, text in chat] for chat in turns], "unused": None}

    messages = [[{"role": "user", "content": "Hi"}, {"role": "bot", "content": "Yes"}], []]
    columns = ff.apply(template, "messages.role", "messages.content", type={"ids": IDS, "labels": IDS})
    frame = ff.from_arrow(pa.table({"messages": messages})).select(columns).assign(n=ff.col("ids").len())
    assert frame.to_arrow().to_pydict() == {"ids": [[2, 3], []], "labels": [[-100, 3], []], "n": [2, 0]}
    assert frame.limit(0).to_arrow().num_rows == 0 and calls == [2]


@pytest.mark.parametrize(
    ("function", "type_", "message"),
    [
        (lambda x: x[1:], int, r"ff.apply\(<lambda>\) returned a column that .* 5 rows in place of 6"),
        (lambda x: x / 2, int, "row 1, column 'y': 0.5 does not fit int64"),
        (lambda x: [[2**31]] * 6, IDS, "row 0, column 'y': 2147483648 does not fit int32"),
        (lambda x: None, int, "single value None"),
        (lambda x: np.ones((6, 2)), ff.Dense(float, 3), "cannot be read as"),
        (lambda x: {"y": x}, int, "must return one array, or be given a dict of types"),
        (lambda x: (x,), {"y": int}, "returned a tuple, but must return a dict of 'y'"),
        (lambda x: {"z": x}, {"y": int}, "returned no 'y', only 'z'"),
    ],
)
def test_a_wrong_result(function, type_, message):
    result = ff.apply(function, "x", type=type_)
    with pytest.raises(ff.DataError, match=message):
        NUMBERS.select(result if isinstance(result, dict) else {"y": result}).collect()


def test_nulls():
    frame = ff.from_arrays({"x": [1, None]})
    with pytest.raises(ff.DataError, match=r"row 1, column 'y': input 2 of ff.apply\(add\) .*fill_null\(0\)"):
        frame.select(y=ff.apply(np.add, ff.lit(1), "x", type=int)).collect()
    odd = ff.apply(lambda x: [n or None for n in x.tolist()], ff.col("x").fill_null(0), type=int)
    assert frame.select(y=odd).to_arrow()["y"].to_pylist() == [1, None]


@pytest.mark.parametrize("use", [lambda f: list(f.batches(2)), lambda f: f.filter(ff.col("y") > 0).count()])
def test_an_exception_arrives_as_it_was_raised(use):
    def fail(x):
        raise KeyError("mine") from OSError("the cause")

    with pytest.raises(KeyError, match=r"ff.apply\(fail\)") as caught:
        use(NUMBERS.select(y=ff.apply(fail, "x", type=int)))
    assert isinstance(caught.value.__cause__, OSError) and caught.traceback[-1].name == "fail"
    with pytest.raises((RuntimeError, StopIteration)):  # and does not pass for the end of the rows
        use(NUMBERS.select(y=ff.apply(lambda x: next(iter(())), "x", type=int)))


@pytest.mark.parametrize("key", [None, "same"])
def test_two_functions_are_never_merged(key):
    a, b = (ff.apply(function, "x", type=int, key=key) for function in (np.square, np.negative))
    frame = NUMBERS.select(a=a + 1, b=b + 1, both=a - b)
    for each in (frame, pickle.loads(pickle.dumps(frame))):
        assert [values[3] for values in each.collect().values()] == [10, -2, 12]
    with pytest.warns(ff.FeedframeWarning, match="another frame"):
        NUMBERS.select(y=a).select(z=NUMBERS.select(y=b)["y"])


@pytest.mark.parametrize(
    "build",
    [
        lambda frame, odd: frame.filter(odd),
        lambda frame, odd: frame.assign(odd=odd).filter(ff.col("odd")),
        lambda frame, odd: ff.concat([frame.assign(odd=odd & True)] * 2).limit(6).filter(ff.col("odd")),
    ],
)
def test_only_a_key_lets_counts_be_cached(stored, build):
    def computes(key):
        calls = []
        assert build(stored(), ff.apply(lambda x: calls.append(1) or x % 2, "x", type=bool, key=key)).count() == 3
        return bool(calls)

    assert list(map(computes, [None, None, "1", "1", "2", None])) == [True, True, True, False, True, True]


def test_a_state_checks_the_key():
    def loader(key):
        return NUMBERS.select(y=ff.apply(lambda x: x, "x", type=int, key=key)).batches(4)

    for key in (None, "1"):
        next(iter(first := loader(key)))
        (second := loader(key)).load_state_dict(first.state_dict())
        assert [batch["y"].tolist() for batch in second] == [[4, 5]]
        with pytest.raises(ff.FeedframeError, match="state"):
            loader("2").load_state_dict(first.state_dict())


def test_a_fit_takes_the_column_and_not_the_function():
    double = ff.apply(lambda x: 2 * x, "x", type=int, key="1")
    with pytest.raises(ff.SchemaError, match="Make it a column with assign"):
        ff.fit.Fitted.fit(NUMBERS, z=ff.fit.standardize(double))
    assert ff.fit.Fitted.fit(NUMBERS.assign(y=double), z=ff.fit.standardize("y")).statistics["z"]["mean"] == 5


def test_refusals():
    for arguments, options in [
        (("x", abs), {}),
        ((abs,), {}),
        ((abs, 3), {}),
        ((abs, "x"), {"key": 1}),
        ((abs, "x"), {"key": ""}),
        ((abs, "x"), {"type": {}}),
        ((abs, "x"), {"type": list}),
    ]:
        with pytest.raises(ff.SchemaError):
            ff.apply(*arguments, **{"type": int} | options)


def test_on_spark(spark, stored):
    words, tokenizer = np.array(["a", "b"]), Tokenizer(models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    frame = stored().filter(ff.apply(lambda x: x > 3, "x", type=bool))
    frame = frame.select(ids=ff.apply(lambda x: words[x % 2], "x", type=str).tokenize(tokenizer))
    assert [row.ids for row in frame.to_spark(spark).collect()] == [[0], [1]]
