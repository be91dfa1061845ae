"""explode and windows, against the plain Python of `oracles`."""

import gzip
import io
import json
import pickle
import random
import warnings
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from oracles import exploded, rows_of, windowed
from PIL import Image
from sources import BUFFER, ROWS, SOURCES
from wire import write_examples

import feedframe as ff
from feedframe import col
from feedframe.expr.images import single as images

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on", "ignore:There are no rows")


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True, default=repr) for row in rows)


def check_laws(frame, expected, **options):
    def valid(batches):
        return [row for row in rows_of(batches) if row.pop("valid")]

    options["last"] = "fill"
    assert frame.to_arrow().to_pylist() == expected
    assert [row for rank in range(3) for row in valid(frame.batches(90, shard=(rank, 3), **options))] == expected
    assert frame.count() == len(expected)
    state, seen = None, []
    for world, size, steps in [(3, 20, len(expected) // 200), (2, 71, None)]:
        for rank in range(world):
            loader = frame.batches(size, shuffle=True, shard=(rank, world), **options)
            if state:
                loader.load_state_dict(state)
            seen += valid(islice(loader, steps))
        state = loader.state_dict()
    assert in_any_order(seen) == in_any_order(expected)


def random_windows(rng, columns):
    starts = [rng.choice([0, -1, -5, 3]) for _ in range(rng.choice([1, 2]))]
    windows = {f"w{n}": (rng.choice(columns), s, s + rng.choice([1, 2, 6, 40])) for n, s in enumerate(starts)}
    return windows, {"stride": rng.choice([1, 1, 2, 7]), "edge": rng.choice(["drop", "repeat"])}


@pytest.mark.parametrize("name", SOURCES)
def test_both_over_every_kind_of_source(tmp_path, name):
    rng = random.Random(name)
    frame = SOURCES[name](tmp_path)(tmp_path).select("id", run=col("id") // 650).filter(col("id") % 11 > 0)
    rows = [{"id": row, "run": row // 650} for row in range(ROWS) if row % 11]
    windows, options = {"w": ("id", -2, 1)}, {"stride": rng.choice([2, 3]), "edge": rng.choice(["drop", "repeat"])}
    frame = frame.windows(windows, by="run", **options).select("id", "w").explode("w").filter(col("w") % 2 == 0)
    rows = exploded(windowed(rows, windows, ["run"], **options), ["w"])
    check_laws(frame, [{"id": row["id"], "w": row["w"]} for row in rows if row["w"] % 2 == 0], buffer=2 * BUFFER)


def stored(folder, rows, kind):
    types = {"n": pa.int64(), "task": pa.string(), "s/t": pa.list_(pa.int64()), "s/text": pa.list_(pa.string())}
    frame = ff.from_arrow(pa.Table.from_pylist(rows, pa.schema(types)))
    if kind == "parquet":
        frame.write_parquet(folder / "out", shards=4)
        return ff.read_parquet(folder / "out")
    if kind != "memory":
        frame.write_tfrecord(folder / "out", shards=5, compression="gzip" if kind == "gzip" else None)
    return frame if kind == "memory" else ff.read_tfrecord(folder / "out", schema=frame.schema)


@pytest.mark.parametrize("seed", range(32))
def test_random_episodes_match_the_oracle_however_they_are_read(tmp_path, seed):
    rng, rows = random.Random(seed), []
    for n in range(rng.choice([1, 25, 120])):
        steps = range(rng.choice([0, 1, 2, 5, 9, 30, 400 if n == 3 else 3]))
        lists = {"s/t": [1000 * n + t for t in steps], "s/text": [f"{n}:{t}" for t in steps]}
        rows.append({"n": n, "task": None if n % 9 == 4 else f"task {n // 3}", **lists})
    frame = stored(tmp_path, rows, ["plain", "gzip", "parquet", "memory"][seed % 4])
    if rng.random() < 0.5:
        frame, rows = frame.filter(col("n") % 5 != 1), [row for row in rows if row["n"] % 5 != 1]
    frame, rows = frame.explode("s/"), exploded(rows, ["s/t", "s/text"])
    if rng.random() < 0.4:
        frame, rows = frame.filter(col("s/t") % 4 > 0), [row for row in rows if row["s/t"] % 4]
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        (windows, options), by = (
            random_windows(rng, ["s/t", "s/text", "task"]),
            rng.choice([[], ["n"], ["task", "n"], ["task"]]),
        )
        frame = frame.select("n", "task", "s/t", "s/text").windows(windows, by=by or None, **options)
        rows = [{name: row[name] for name in ("n", "task", "s/t", "s/text")} for row in rows]
        rows = windowed(rows, windows, by, **options)
    if rng.random() < 0.3:
        frame, rows = frame.limit(most := rng.randint(0, len(rows) + 1)), rows[:most]
    check_laws(pickle.loads(pickle.dumps(frame)), rows, buffer=rng.choice([10_000, 60_000, 10**6]), seed=seed)


def test_every_kind_of_item_is_exploded():
    table = pa.table(
        {
            "lists": [[[1], None, []], None, [[2, 3]]],
            "nulls": [[None, 1.5, None], [], [2.5]],
            "days": pa.array([[1, 2, 3], [], [4]], pa.list_(pa.date32())),
            "whole": [[1], [2, 3], None],
        }
    )
    names = ["lists", "nulls", "days"]
    assert ff.from_arrow(table).explode(names).to_arrow().to_pylist() == exploded(table.to_pylist(), names)
    tensors = ff.from_arrays({"x": np.arange(12).reshape(2, 3, 2), "v": np.eye(2)}).assign(v=col("v").to_sparse())
    steps = tensors.explode(tensors["x"]).collect()
    assert steps["x"].tolist() == np.arange(12).reshape(6, 2).tolist()
    assert steps["v"].toarray().tolist() == np.eye(2).repeat(3, axis=0).tolist()


@pytest.mark.parametrize("keys", [[0.0, -0.0, np.nan, -np.nan, 1.0], [None, None, 0, 0, 1], ["", "", None, None, "a"]])
def test_keys_that_are_equal_make_one_run(keys):
    frame = ff.from_arrays({"key": keys, "x": np.arange(5)}).windows({"x": ("x", 0, 2)}, by="key")
    assert frame.to_arrow()["x"].to_pylist() == [[0, 1], [2, 3]]


def test_windows_of_tensors_lists_and_nulls():
    table = pa.table({"list": [[1], None, [2, 3]], "null": [1, None, 3]})
    windows = {"list": ("list", 0, 2), "nulls": ("null", -1, 1)}
    frame = ff.from_arrow(table).windows(windows, edge="repeat")
    assert frame.to_arrow().to_pylist() == windowed(table.to_pylist(), windows, edge="repeat")
    x = np.arange(60, dtype="f4").reshape(10, 3, 2)
    sliding = np.lib.stride_tricks.sliding_window_view(x, 4, axis=0).transpose(0, 3, 1, 2)
    assert np.array_equal(ff.from_arrays({"x": x}).windows({"w": ("x", -3, 1)}).collect()["w"], sliding)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda frame: frame.explode(), "one or more"),
        (lambda frame: frame.explode("n"), "'n' is Dense"),
        (lambda frame: frame.explode("steps"), "write 'steps/'"),
        (lambda frame: frame.explode("other/"), "no column 'other/'"),
        (lambda frame: frame.windows({}), "one or more"),
        (lambda frame: frame.windows({"w": ("n", 3)}), r"\(column, start, stop\)"),
        (lambda frame: frame.windows({"w": ("n", 0, 0)}), "not included"),
        (lambda frame: frame.windows({"w": ("m", 0, 1)}), "no column 'm'"),
        (lambda frame: frame.windows({"w": ("n", 0, 1)}, by="steps/x"), "one value in each row"),
        (lambda frame: frame.windows({"w": ("n", 0, 1)}, stride=0), "stride"),
        (lambda frame: frame.windows({"w": ("n", 0, 1)}, edge="pad"), "edge must be"),
        (lambda frame: frame.windows({"n": ("n", 0, 1)}, edge="repeat"), "adds a column 'n_valid'"),
        (lambda frame: frame.assign(r=ff.random("r", 2)).explode("r"), "random"),
        (lambda frame: frame.assign(r=ff.random("r")).windows({"w": ("n", 0, 1)}, by="r"), "random"),
        (
            lambda frame: frame.assign(r=ff.random("r")).windows({"w": ("r", 0, 1)}).filter(col("w").get(0) > 0),
            "random",
        ),
    ],
)
def test_mistakes_are_refused_where_they_are_written(make, message):
    with pytest.raises(ff.SchemaError, match=message):
        make(ff.from_arrays({"n": [1], "n_valid": [True], "steps/x": [[1]]}))


@pytest.mark.parametrize("use", [ff.Frame.collect, ff.Frame.count])
def test_series_that_take_turns_are_warned_of(use):
    frame = ff.from_arrays({"shop": [0, 1] * 50}).windows({"w": ("shop", 0, 3)}, by="shop")
    with pytest.warns(ff.FeedframeWarning, match="no run of equal 'shop' has the 3.*sort"):
        use(frame)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "buffer": 20_000}])
def test_a_bad_key_ends_a_run_and_a_bad_value_skips_only_what_needs_it(tmp_path, options):
    lines = [f"{'oops' if t == 100 else 0},{t},{999 if t == 200 else 1}\n" for t in range(300)]
    (path := tmp_path / "a.csv").write_text("run,t,x\n" + "".join(lines))
    rows = ff.read_csv(path, schema_overrides={"run": "int64"}, on_error="skip").assign(x=col("x").cast("int8"))
    frame = rows.windows({"xs": ("x", 1, 4)}, by="run").select("t", "xs")
    with pytest.warns(ff.FeedframeWarning) as caught:
        loader = frame.batches(16, **options)
        assert sorted(row["t"] for row in rows_of(loader)) == [*range(97), *range(101, 197), *range(200, 297)]
    assert (frame.count(), loader.stats()["skipped"]) == (293, 4)
    assert all(any(f"line {line}, column" in str(each.message) for each in caught) for line in (102, 202))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "buffer": 20_000}])
def test_a_bad_row_is_counted_once_under_two_explodes(tmp_path, options):
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"x": {"true" if n == 7 else [n, n]}}}\n' for n in range(300)))
    steps = ff.read_json(path, schema={"x": ff.Ragged("int64")}, on_error="skip").explode("x")
    loader = steps.select(x=ff.stack(["x"])).explode("x").batches(16, **options)
    with pytest.warns(ff.FeedframeWarning, match="line 8"):
        assert len(rows_of(loader)) == 598
    assert loader.stats()["skipped"] == 1


def test_lists_of_other_lengths_are_a_bad_row(tmp_path):
    write_examples(tmp_path / "a", [{"a": [1, 2], "b": [3, 4]}, {"a": [1], "b": [3, 4, 5]}])
    with pytest.raises(ff.DataError, match=r"record 1 .*'b': the list has 3 items, but that of 'a' has 1"):
        ff.read_tfrecord(tmp_path / "a").explode("a", "b").collect()
    with pytest.warns(ff.FeedframeWarning, match="record 1"):
        assert ff.read_tfrecord(tmp_path / "a", on_error="skip").explode("a", "b").collect()["b"].tolist() == [3, 4]


def png(shade):
    Image.new("L", (4, 4), shade).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


@pytest.fixture
def filmed(tmp_path):
    """Ten episodes of twenty frames, whose shades count the steps, decoded before anything else."""
    rows = ({"frames": [png(20 * n + t) for t in range(20)], "goal": [png(n)]} for n in range(10))
    write_examples(tmp_path / "a", rows)
    frame = ff.read_tfrecord(tmp_path / "a", schema={"frames": ff.Ragged("bytes"), "goal": "bytes"})
    return frame.assign(frames=col("frames").decode_image(4, "L"), goal=col("goal").decode_image(4, "L"))


@pytest.mark.parametrize("joined", [False, True])
def test_images_are_decoded_only_for_the_batches(filmed, monkeypatch, joined):
    opened, open_image = [], images.open_image
    monkeypatch.setattr(images, "open_image", lambda data: opened.append(1) or open_image(data))
    episodes = (
        ff.concat([filmed.limit(4), filmed.with_index().filter(col("index") >= 4).drop("index")]) if joined else filmed
    )
    episodes = (
        episodes.with_index("n").filter(col("n") != 2).rename({"frames": "x"}).assign(x=col("x").cast("int16") + 1)
    )
    steps = episodes.explode("x").windows({"past": ("x", -1, 1)}, by="n", edge="repeat")
    assert steps.schema["past"] == ff.Dense("int16", (2, 4, 4, 1)) and steps.count() == 180 and not opened

    (batch,) = steps.with_index().filter(col("index") % 45 == 0).batches(4, shuffle=True)
    assert len(opened) == 4 * (1 + 2 + 1)
    shades = sorted(
        (row["goal"][0][0], row["x"][0][0], [each[0][0] for each in row["past"]]) for row in rows_of([batch])
    )
    assert shades == [
        ([0], [1], [[1], [1]]),
        ([3], [66], [[65], [66]]),
        ([5], [111], [[110], [111]]),
        ([7], [156], [[155], [156]]),
    ]


def test_episodes_of_one_length_are_cropped_late_too():
    episodes = ff.from_arrays({"image": [[png(10), png(20)], [png(30), png(40)]]})
    steps = episodes.select(image=col("image").decode_image(2, crop="random")).explode("image")
    assert steps.collect()["image"][:, 0, 0, 0].tolist() == [10, 20, 30, 40]


def test_what_cannot_wait_is_computed_before(filmed):
    means = ff.apply(lambda goals: goals.mean(axis=(1, 2, 3)), "goal", type="float64")
    for frame, name in [
        (filmed.select(x=col("frames").pad(2)), "x"),
        (filmed.select("goal"), "goal"),
        (filmed.select("frames", mean=means, count=col("frames").len()), "frames"),
        (filmed.map_batches(dict), "frames"),
    ]:
        assert frame.explode(name).to_arrow().to_pylist() == exploded(frame.to_arrow().to_pylist(), [name])


def test_a_draw_made_before_is_that_of_the_episode_in_each_epoch_and_pass():
    episodes = ff.from_arrays({"n": [0, 1, 2], "t": [[0, 1], [2], [3, 4, 5]]}).assign(r=ff.random("r"))
    episodes = ff.concat([episodes, episodes]).with_index().assign(noisy=col("t") + ff.random("noise"))
    steps = episodes.explode("t", "noisy").assign(own=ff.random("own"))
    frame, windows = steps.windows({"w": ("own", 0, 2)}, by="index"), {"w": ("own", 0, 2)}

    def epoch(dataset, number):
        (loader := dataset.batches(100, seed=3)).set_epoch(number)
        return rows_of(loader)

    assert epoch(episodes, 0) != epoch(episodes, 1)
    for number in (0, 1):
        assert epoch(steps.drop("own"), number) == exploded(epoch(episodes, number), ["t", "noisy"])
        assert epoch(frame, number) == windowed(epoch(steps, number), windows, ["index"])
    passes = epoch(ff.mix([frame], [1], rows=18), 0)
    assert len({row["r"] for row in passes}) == 12 and all(row["w"][0] == row["own"] for row in passes)


def test_a_long_window_inflates_compressed_files_once(tmp_path, monkeypatch):
    for number in range(4):
        lines = "".join(f"{number * 20_000 + row},{row:40}\n" for row in range(20_000))
        (tmp_path / f"{number}.csv.gz").write_bytes(gzip.compress(f"t,note\n{lines}".encode()))
    frame = ff.read_csv(tmp_path)
    loader = frame.select("t").windows({"w": ("t", -200, 100)}, stride=50).batches(64, shuffle=True, buffer="4MB")
    len(loader)
    read, kind = [], type(frame._plan.source.container.open(0))
    read_into = kind.read_into
    monkeypatch.setattr(kind, "read_into", lambda *arguments: read.append(read_into(*arguments)) or read[-1])
    assert all((batch["w"] == batch["t"][:, None] + np.arange(-200, 100)).all() for batch in loader)
    assert 1 <= sum(read) / (80_000 * 46.8) < 1.1


@pytest.mark.parametrize("mixed", [False, True])
def test_few_large_episodes_are_warned_of_with_a_buffer_that_cures_it(tmp_path, mixed):
    ff.from_arrays({"x": np.zeros((100, 2000), "f4")}).write_tfrecord(tmp_path / "a")
    steps = ff.read_tfrecord(tmp_path / "a").explode("x")
    steps = ff.mix([steps], [1]) if mixed else steps
    with pytest.warns(ff.FeedframeWarning, match=r"only [56] episodes of about 0.1 MiB.*For 64 episodes") as caught:
        list(steps.batches(5000, shuffle=True, buffer="1MB"))
    with warnings.catch_warnings(action="error"):
        list(steps.batches(5000, shuffle=True, buffer=str(caught[0].message).split('"')[1]))


@pytest.mark.parametrize("edge", ["drop", "repeat"])
def test_series_that_mostly_take_turns_are_warned_of_at_either_edge(edge):
    frame = ff.from_arrays({"key": [*np.arange(900) % 3, *[0] * 9], "x": np.arange(909)})
    with pytest.warns(ff.FeedframeWarning, match="take turns"):
        assert frame.windows({"w": ("x", 0, 3)}, by="key", edge=edge).count()


def test_months_in_the_order_of_text_are_warned_of(tmp_path):
    for month in (1, 2, 10):
        ff.from_arrays({"x": [month]}).write_parquet(tmp_path / f"month={month}", shards=1)
    with pytest.warns(ff.FeedframeWarning, match=r"month=10.* into .*month=2"):
        ff.read_parquet(tmp_path).windows({"w": ("x", 0, 2)})
    in_order = ff.read_parquet([tmp_path / f"month={month}" for month in (1, 2, 10)])
    assert in_order.windows({"w": ("x", 0, 2)}).collect()["w"].tolist() == [[1, 2], [2, 10]]


@pytest.mark.parametrize(
    "derive", [lambda f: ff.concat([f, f]), lambda f: f.explode("x"), lambda f: f.windows({"w": ("x", 0, 1)})]
)
def test_one_name_that_would_draw_twice_is_warned_of(derive):
    frame = derive(ff.from_arrays({"x": [[1], [2, 3]]}).assign(a=ff.random("crop")))
    frame.assign(b=ff.random("other")).assign(c=ff.random("other"))
    with pytest.warns(ff.FeedframeWarning, match="draw 'crop' was also made"):
        frame.assign(b=ff.random("crop"))


def test_a_late_column_with_an_empty_name_replaces_no_other():
    frame = ff.from_arrays({"x": [[1, 2]], "n": [3]}).assign({"": ff.random("r")}).assign(n=col("n") + 1)
    assert frame.explode("x").collect()["n"].tolist() == [4, 4]


@pytest.mark.filterwarnings("error")
def test_windows_that_cross_exploded_rows_are_warned_of_unless_asked_for():
    steps = ff.from_arrays({"x": [[1, 2], [3]]}).explode("x")
    with pytest.warns(ff.FeedframeWarning, match="keep episodes apart"):
        steps.windows({"w": ("x", 0, 2)})
    assert steps.windows({"w": ("x", 0, 2)}, by=[]).collect()["w"].tolist() == [[1, 2], [2, 3]]
