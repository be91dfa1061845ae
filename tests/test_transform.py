"""Transforms: what a request gets, what is refused, and the saved file."""

import base64
import datetime
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from pins.store import RELEASED

import feedframe as ff
from feedframe import col, fit

SCHEMA = {
    "n": ff.Dense("int32"),
    "x": ff.Dense("float32"),
    "word": ff.Dense("str"),
    "ids": ff.Ragged("int64"),
    "box": ff.Dense("float32", (2, 3)),
    "at": ff.Dense("datetime64[ms]"),
    "age": ff.Dense("int64", default=-1),
}
REQUEST = {"n": 3, "x": 0.1, "word": "é", "ids": [1, 2], "box": [[1, 2, 3], [4, 5, 6]], "age": 30}
REQUEST["at"] = datetime.datetime(1969, 7, 20, 20, 17)


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    path = tmp_path_factory.mktemp("transform") / "a.parquet"
    ff.from_arrays({name: [value] for name, value in REQUEST.items()}).write_parquet(path)
    return ff.read_parquet(path, schema=SCHEMA)


def plain(values):
    return {name: v.to_list() if hasattr(v, "to_list") else np.asarray(v).tolist() for name, v in values.items()}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"n": 3.0, "x": np.float64(0.1), "word": "é".encode(), "label": "not needed"},
        {"n": np.int8(3), "ids": np.array([1, 2], "uint8"), "box": np.arange(1, 7).reshape(2, 3)},
        {"ids": (1, 2.0), "word": np.str_("é"), "at": np.datetime64("1969-07-20T20:17")},
        {"at": "1969-07-20 20:17:00"},
        {"at": "1969-07-20T20:17:00.000999"},
        {"at": "1969-07-20T20:17:00.000999999Z"},
        {"at": "1969-07-20T20:17:00Z"},
        {"at": "1969-07-20T16:17:00-04:00"},
        {"at": pd.Timestamp("1969-07-20T16:17:00-04:00")},
    ],
)
def test_a_value_may_be_spelled_in_other_ways(frame, change):
    row = frame.transform()(REQUEST | change)
    for name, values in frame.collect().items():
        assert type(row[name]) is type(values[0]) and np.array_equal(row[name], values[0])
        assert np.asarray(row[name]).dtype == np.asarray(values[0]).dtype


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("n", ["3", True, 3.5, 2**31, 2**70, float("nan"), {"a": 1}, [3], object(), None]),
        ("x", ["0.1", False, 1e39, 10**400, 1j]),
        ("word", [7, b"\xff", "\ud800", ["a", "b"]]),
        ("ids", [1, "12", [1.5], ["1"], [1, "a"], [[1]], [2**63], [1, None]]),
        ("box", [[1, 2, 3, 4, 5, 6], np.ones((3, 2)), [[1, 2, 3]], [[1, 2, 3], [4]], [], 1.0]),
        ("at", [1_000_000, "yesterday", datetime.timedelta(1)]),
    ],
)
def test_a_wrong_value_is_an_error_that_names_its_key(frame, key, values):
    transform = frame.transform()
    for value in values:
        for request in (REQUEST | {key: value}, [REQUEST, REQUEST | {key: value}]):
            with pytest.raises(ff.DataError, match=f"The request's {key!r}"):
                transform(request)


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_times_in_a_list_are_read_as_they_are_alone(unit):
    type_ = pa.timestamp(unit, "UTC")
    table = pa.table({"one": pa.array([0], type_), "many": pa.array([[0]], pa.list_(type_))})
    transform = ff.from_arrow(table).transform()
    day, hour = datetime.date(1969, 4, 2), datetime.datetime(1969, 4, 2, 10)
    for times in (["1969-04-02T12:00:00+02:00", "1969-04-02 10:00:00.1234567891"], [day, hour], [hour, day], []):
        alone = [transform({"one": time, "many": []})["one"] for time in times]
        assert list(transform({"one": day, "many": times})["many"]) == alone
        assert list(transform([{"one": day, "many": times}] * 2)["many"][1]) == alone
    with pytest.raises(ff.DataError, match="The request's 'many'"):
        transform({"one": day, "many": ["yesterday"]})


def test_a_file_holds_only_the_joined_columns_that_are_used(tmp_path):
    users = {"user": [1, 2], "age": [30, 40], "email": ["ann@example.org", "bo@example.org"], "city": ["a", "b"]}
    frame = ff.from_arrays({"user": [1]}).join(users, "user", how="left").select("age", "city")
    frame.transform().save(tmp_path / "t.json")
    calls = [call for step in json.loads((tmp_path / "t.json").read_text())["steps"] for call in step["calls"]]
    (table,) = [call["options"]["table"] for call in calls if call["call"] == "joined_row"]
    assert pa.ipc.open_stream(base64.b64decode(table[-1])).schema.names == ["user", "age", "city"]
    assert ff.Transform.load(tmp_path / "t.json")({"user": 2}) == {"age": 40, "city": "b"}


def test_an_absent_key_is_an_error_unless_it_has_a_default(frame):
    transform = frame.select("age", y=col("x").fill_null(7)).transform()
    assert plain(transform({"x": None})) == plain(transform({"x": None, "age": None})) == {"age": -1, "y": 7}
    assert plain(transform({"x": [None, 1]})) == plain(transform([{"x": None}, {"x": 1}]))
    assert plain(transform({"x": [None, 1]})) == {"age": [-1, -1], "y": [7, 1]}
    assert plain(frame.select("age").transform()(pd.DataFrame({"other": [1, 2]}))) == {"age": [-1, -1]}
    with pytest.raises(ff.DataError, match="no key 'word', but has 'words'"):
        frame.select("word").transform()({"words": "a"})


@pytest.mark.parametrize(
    "type_",
    [
        ff.Dense("timedelta64[s]", default=datetime.timedelta(seconds=3)),
        ff.Dense("timedelta64[s]", 2, default=[datetime.timedelta(seconds=3)] * 2),
        ff.Dense("datetime64[s]", default=pd.Timestamp(2020, 1, 1)),
        ff.Dense("float64", default=np.longdouble(3)),
    ],
)
def test_any_default_is_saved(tmp_path, type_):
    (tmp_path / "a.jsonl").write_text("{}\n")
    frame = ff.read_json(tmp_path / "a.jsonl", schema={"x": type_})
    frame.transform().save(tmp_path / "t.json")
    assert plain(ff.Transform.load(tmp_path / "t.json")([{}])) == plain(frame.collect())


def test_a_fault_in_a_step_names_the_one_key_that_caused_it():
    frame = ff.from_arrays({"a": ["x"], "b": ["x"], "c": [1]}).rename({"b": "d"})
    transform = frame.select(ids=ff.stack([col("a").lookup(["x"]), col("d").lookup(["x"]), col("c")])).transform()
    with pytest.raises(ff.DataError, match=r"The request's 'b', for column 'ids': 'y' is not in the vocabulary"):
        transform({"a": "x", "b": "y", "c": 1})
    with pytest.raises(ff.DataError, match=r"The request's 'c' in row 1, for column 'ids': the value is missing"):
        transform({"a": ["x", "x"], "b": ["x", "x"], "c": [1, None]})


def test_a_key_without_a_match_gets_nulls_from_a_left_join_and_an_error_from_an_inner_one():
    events, users = ff.from_arrays({"user": [1]}), {"user": [1], "city": ["Oslo"]}
    assert events.join(users, "user", how="left").transform()({"user": 2})["city"] is None
    with pytest.raises(ff.DataError, match=r"The request's 'user', for column 'city': 2 has no row"):
        events.join(users, "user", how="inner").transform()({"user": 2})


def test_batches_come_in_several_forms(frame):
    transform, table = frame.transform(), ff.concat([frame] * 3).to_arrow()
    expected = plain(ff.concat([frame] * 3).collect())
    for batch in (table, table.to_pylist(), table.to_pydict(), ff.from_arrow(table).collect()):
        assert plain(transform(batch)) == expected
    assert plain(frame.drop("box").transform()(table.to_pandas())) == {k: v for k, v in expected.items() if k != "box"}
    assert plain(transform([])) == {name: [] for name in SCHEMA}
    with pytest.raises(ff.DataError, match=r"'n' is a batch of 3 values, but 'x' is not as long"):
        transform(table.to_pydict() | {"x": [1.0]})
    with pytest.raises(ff.DataError, match="'n' in row 1 must be"):
        transform([REQUEST, REQUEST | {"n": "3"}])
    assert plain(transform(ff.from_arrow(table))) == expected


def test_requests_that_pass_alone_pass_together():
    transform = ff.from_arrays({"a": [1]}).transform()
    assert transform([{"a": 2**53 + 1}, {"a": 3.0}])["a"].tolist() == [2**53 + 1, 3]


def test_a_list_of_nulls_is_not_a_missing_list():
    frame = ff.from_arrays({"h": [[None, None], [1], None]}).select(h=col("h").fill_null(9).pad(3))
    requests = [{"h": [None, None]}, {"h": [1]}, {"h": None}]
    assert [frame.transform()(each)["h"].tolist() for each in requests] == frame.collect()["h"].tolist()


def test_a_request_may_nest_as_the_json_that_was_read(tmp_path):
    rows = [{"user": {"age": 3}, "cart": [{"id": 1}, {}]}, {"user": None, "cart": []}, {"user": {}, "cart": [{}]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frame = ff.read_json(tmp_path / "a.jsonl", schema_overrides={"user.age": ff.Dense("int64", default=0)})
    transform = frame.select(age=col("user.age"), ids=col("cart.id").fill_null(9)).transform()
    assert [plain(transform(row))["ids"] for row in rows] == [[1, 9], [], [9]]
    for batch in (rows, pa.Table.from_pylist(rows), pd.DataFrame(rows)):
        assert plain(transform(batch)) == {"age": [3, 0, 0], "ids": [[1, 9], [], [9]]}
    with pytest.raises(ff.DataError, match=r"'user\.age' must be inside an object"):
        transform({"user": 5, "cart": []})


def test_a_sparse_vector_comes_and_goes_as_scipy_has_it():
    matrix = scipy.sparse.csr_array(np.eye(3))
    transform = ff.from_arrays({"v": matrix}).select(v=col("v") * 2).transform()
    assert transform({"v": scipy.sparse.coo_array([0.0, 1, 0])})["v"].toarray().tolist() == [[0, 2, 0]]
    assert np.array_equal(transform({"v": matrix})["v"].toarray(), 2 * np.eye(3))


def test_steps_that_choose_rows_are_left_out_with_what_only_they_need(frame):
    chosen = frame.with_index().filter(col("n") > 0).split("word", 0.5)[0].limit(5).select(y=col("x") * 2)
    assert list(chosen.transform().inputs) == ["x"]


def test_what_a_request_cannot_have_is_refused(frame):
    with pytest.raises(ff.SchemaError, match="'y' depends on one"):
        frame.assign(y=col("x") + ff.random("noise")).transform()
    with pytest.raises(ff.SchemaError, match="no row number"):
        frame.with_index().select(y=col("index") * 2).transform()


def test_the_same_steps_in_each_part_of_a_concat_are_kept(frame):
    parts = [part.select(y=col("n") * 2) for part in (frame, frame.filter(col("x") > 0))]
    assert ff.concat(parts).assign(y=col("y") + 1).transform()({"n": 5}) == {"y": 11}


@pytest.mark.parametrize(
    "hide",
    [
        lambda frame: frame.materialize(),
        lambda frame: frame.explode("ids"),
        lambda frame: frame.windows({"n": ("n", 0, 1)}).materialize(),
        lambda frame: ff.concat([frame, frame.assign(n=col("n") + 1)]),
    ],
)
def test_steps_that_are_out_of_its_reach_are_warned_of(frame, hide):
    hidden = hide(frame.assign(n=col("n") * 2))
    with pytest.warns(ff.FeedframeWarning, match="takes 'n' as given"):
        hidden.transform()
    assert hidden.select("word").transform()({"word": "a"}) == {"word": "a"}


@pytest.mark.parametrize(
    "use",
    [
        lambda frame: frame.map_batches(lambda batch: {"y": batch["n"] * 2}),
        lambda frame: frame.select(y=ff.apply(lambda n: n * 2, "n", type="int32")),
    ],
)
def test_a_function_of_the_user_runs_but_is_not_saved(frame, use, tmp_path):
    transform = use(frame.select("n")).transform()
    assert transform({"n": 4}) == {"y": 8}
    with pytest.raises(ff.SchemaError, match="no code"):
        transform.save(tmp_path / "t.json")
    assert not list(tmp_path.iterdir())


def sample():
    """As tests/released/transform-1.json was made."""
    columns = {"user": [1, 2], "price": [1.0, 3.0], "tags": [["a"], ["b", "a"]], "age": [3, None]}
    events = ff.from_arrays(columns)
    users = {"user": [1, 2], "city": ["Oslo", None], "born": np.array(["1960-01-02", "2000-01-01"], "M8[D]")}
    users |= {"taste": np.array([[0.5, 1], [2, 4]], "float32"), "seen": [[7, 8], []]}
    fitted = fit.Fitted.fit(events, price=fit.standardize("price"), tags=fit.vocabulary("tags"))
    return events.join(users, "user", how="left").assign(fitted, age=col("age").fill_null(-1)).transform()


def test_the_released_file_and_a_new_one_give_the_same(tmp_path):
    sample().save(tmp_path / "t.json")
    request = {"user": 1, "price": 4.0, "tags": ["b", "new", "a"], "age": None}
    expected = {"user": 1, "price": 2.0, "tags": [2, 0, 1], "age": -1, "city": "Oslo"}
    expected |= {"born": datetime.date(1960, 1, 2), "taste": [0.5, 1], "seen": [7, 8]}
    for path in (RELEASED / "transform-1.json", tmp_path / "t.json"):
        transform = pickle.loads(pickle.dumps(ff.Transform.load(path)))
        with ThreadPoolExecutor(4) as pool:
            assert list(map(plain, pool.map(transform, [request] * 20))) == [expected] * 20
    assert (tmp_path / "t.json").read_text().count('"table",') == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ('"call": "fill_null"', '"call": "__class__"', "no function"),
        ('"call": "fill_null"', '"call": "apply"', "no function"),
        ('"call": "fill_null"', '"call": "read_file"', "no function"),
        ('"dtype": "float32"', '"dtype": "int32"', "cannot be read"),
        ('"lists": 1', '"lists": 1000000000', "cannot be read"),
        ('"/////', '"AAAAA', "cannot be read"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, old, new, message):
    text = (RELEASED / "transform-1.json").read_text()
    assert old in text
    (tmp_path / "t.json").write_text(text.replace(old, new))
    with pytest.raises(ff.DataError, match=message):
        ff.Transform.load(tmp_path / "t.json")


def test_a_result_does_not_share_memory_with_a_table_or_a_request():
    vector = np.ones(2)
    frame = ff.from_arrays({"k": [1], "given": [vector]}).join({"k": [1], "held": [vector]}, "k", how="left")
    transform, request = frame.assign(same=ff.lit(vector)).transform(), {"k": 1, "given": vector}
    for _ in range(2):
        for name in ("given", "held", "same"):
            value = transform(request)[name]
            assert value.tolist() == [1, 1]
            value[:] = 0


@pytest.mark.parametrize("step", [fit.fill, fit.vocabulary, partial(fit.quantile_bins, bins=2)])
def test_a_step_that_was_fitted_by_position_is_saved(tmp_path, step):
    vectors = pa.array([[1, 50], [1, None], [7, 20]], pa.list_(pa.int64(), 2))
    frame = ff.from_arrays(columns := {"v": vectors, "window": np.arange(12).reshape(3, 2, 2)})
    fitted = fit.Fitted.fit(frame, v=step("v", per_position=True))
    frame = frame.select(v=fitted["v"].fill_null(-1), window=fitted.apply("v", "window"))
    frame.transform().save(path := tmp_path / "t.json")
    assert plain(ff.Transform.load(path)(columns)) == plain(frame.collect())
    path.write_text(path.read_text().replace('"index": 1', '"index": 2'))
    with pytest.raises(ff.DataError, match="index must be an integer, from 0 to 1"):
        ff.Transform.load(path)
