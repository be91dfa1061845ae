"""Every kind of step after every other, over several sources, against plain Python.

A case is a frame and its rows. Each step keeps the columns `n`, `run` and `ids`, so that any other can follow it.
"""

import gzip
import json
import random
from collections import Counter
from itertools import count

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from elastic import elastic_epochs
from oracles import exploded, packed, rows_of, windowed

import feedframe as ff
from feedframe import col

pytestmark = pytest.mark.filterwarnings("ignore::feedframe.FeedframeWarning")

TYPES = pa.schema({"n": pa.int64(), "run": pa.int64(), "ids": pa.list_(pa.int64())})
SCHEMA = {"n": "int64", "run": "int64", "ids": ff.Ragged("int64")}
MOST_ROWS = 1500
n, run, ids = map(col, SCHEMA)


def as_list(vector):
    return vector.cast("int64")[vector >= 0]


def stored(rng, paths, rows):
    table, files, kind = pa.Table.from_pylist(rows, TYPES), rng.choice([1, 2, 5]), rng.randrange(5)
    if kind == 0:
        return ff.from_arrow(table)
    folder = next(paths)
    if kind == 1:
        ff.from_arrow(table).write_tfrecord(folder, shards=files, compression=rng.choice([None, "gzip"]))
        return ff.read_tfrecord(folder, schema=SCHEMA)
    folder.mkdir()
    for number in range(files):
        part = table[len(rows) * number // files : len(rows) * (number + 1) // files]
        if kind == 2:
            lines = "".join(json.dumps(row) + "\n" for row in part.to_pylist()).encode()
            (folder / f"{number}.jsonl").write_bytes(rng.choice([bytes, gzip.compress])(lines))
        elif kind == 3:
            pq.write_table(part, folder / f"{number}.parquet", row_group_size=rng.choice([7, 1000]))
        else:
            pyarrow.feather.write_feather(part, folder / f"{number}.arrow", chunksize=rng.choice([7, 1000]))
    return ff.read_json(folder, schema=SCHEMA) if kind == 2 else [ff.read_parquet, ff.read_arrow][kind - 3](folder)


def source(rng, paths):
    span, lengths = rng.choice([1, 6, 90]), [0, 1, 2, 3, 9]
    rows = [
        {"n": rng.randrange(10**6), "run": row // span, "ids": rng.sample(range(10**6), rng.choice(lengths))}
        for row in range(rng.choice([9, 100, 500]))
    ]
    return stored(rng, paths, rows), rows


def filter_(rng, paths, frame, rows):
    if rng.random() < 0.5:
        return frame.filter(n % 4 > 0), [row for row in rows if row["n"] % 4]
    return frame.filter(run // 3 % 3 != 1), [row for row in rows if row["run"] // 3 % 3 != 1]


def limit(rng, paths, frame, rows):
    most = rng.randint(len(rows) // 2, len(rows) + 2)
    return frame.limit(most), rows[:most]


def index(rng, paths, frame, rows):
    numbered = frame.with_index().assign(n=n + col("index"), run=col("index") // 11)
    return numbered, [row | {"n": row["n"] + number, "run": number // 11} for number, row in enumerate(rows)]


def join(rng, paths, frame, rows):
    table = {key: rng.sample(range(10**6), rng.randrange(4)) for key in rng.sample(range(20), 13)}
    other = stored(rng, paths, [{"n": key, "run": key, "ids": items} for key, items in table.items()])
    how = rng.choice(["left", "inner", "semi", "anti"])
    frame = frame.assign(key=n % 20).join(other.select(key=n, more=ids), "key", how=how)
    rows = [row for row in rows if how == "left" or (row["n"] % 20 in table) != (how == "anti")]
    if how in ("semi", "anti"):
        return frame, rows
    longer = [row | {"ids": row["ids"] + table.get(row["n"] % 20, [])} for row in rows]
    return frame.assign(ids=ff.hstack([ids, "more"])), longer


def explode(rng, paths, frame, rows):
    frame = frame.explode("ids").assign(n=n + ids, ids=as_list(ff.stack([ids, n])))
    return frame, [row | {"n": row["n"] + row["ids"], "ids": [row["ids"], row["n"]]} for row in exploded(rows, ["ids"])]


def windows(rng, paths, frame, rows):
    start, by = rng.randint(-3, 2), rng.choice([[], ["run"]])
    around = {"near": ("n", start, start + rng.randint(1, 4))}
    options = {"stride": rng.choice([1, 1, 3]), "edge": rng.choice(["drop", "repeat"])}
    frame = frame.windows(around, by=by or None, **options).assign(ids=as_list(col("near")))
    return frame, [row | {"ids": row["near"]} for row in windowed(rows, around, by, **options)]


def pack(rng, paths, frame, rows):
    options = {"split": rng.random() < 0.6, "separator": rng.choice([None, 1])}
    frame = frame.assign(ids=ids[:5]).pack("ids", 6, **options)
    return frame.select(n=ids.sum(), run=col("segment_ids").max().cast("int64"), ids=as_list(ids)), [
        {"n": sum(row["ids"]), "run": max(row["segment_ids"]), "ids": row["ids"]}
        for row in packed([row["ids"][:5] for row in rows], 6, **options)
    ]


def concat(rng, paths, frame, rows):
    other, more = (frame, rows) if rng.random() < 0.2 else case(rng, paths, rng.randrange(3))
    return (ff.concat([frame, other]), rows + more) if rng.random() < 0.5 else (ff.concat([other, frame]), more + rows)


def apply(rng, paths, frame, rows):
    return frame.assign(n=ff.apply(lambda values: values // 2, n, type="int64")), [
        row | {"n": row["n"] // 2} for row in rows
    ]


def materialize(rng, paths, frame, rows):
    return frame.materialize(), rows


STEPS = [*[filter_, join, explode, windows, pack, concat] * 2, limit, index, apply, materialize]


def case(rng, paths, steps):
    frame, rows = source(rng, paths)
    for step in rng.choices(STEPS, k=steps):
        frame, rows = step(rng, paths, frame, rows)
        frame, rows = frame.select(list(SCHEMA)), [{name: row[name] for name in SCHEMA} for row in rows]
        if len(rows) > MOST_ROWS:
            frame, rows = frame.limit(MOST_ROWS), rows[:MOST_ROWS]
    return frame, rows


def tally(rows, names):
    return Counter(json.dumps([row[name] for name in names]) for row in rows)


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_has_its_rows_in_order_and_once_in_each_elastic_epoch(tmp_path, seed):
    rng, paths = random.Random(seed), (tmp_path / str(number) for number in count())
    frame, rows = case(rng, paths, rng.randint(2, 5))
    if seed % 2 or not rows:  # in the other cases the loader is the first to count
        assert frame.to_arrow().to_pylist() == rows and frame.count() == len(rows)
    if not rows:
        return

    dataset, expected = frame.assign(draw=ff.random("draw")), tally(rows, SCHEMA)
    if rng.random() < 0.3:
        other, more = source(rng, paths)
        dataset = ff.mix(
            [dataset, other.select(list(SCHEMA), draw=ff.random("draw"))],
            [2 * len(rows), len(more)],
            rows=2 * len(rows) + len(more),
        )
        expected += expected + tally(more, SCHEMA)
    options = {"shuffle": rng.random() < 0.8, "seed": seed, "buffer": rng.choice([30_000, 10**6])}
    if rng.random() < 0.3:
        options["bucket_by"] = "ids"
    alone = dataset.batches(50, **options)
    for found in elastic_epochs(rng, dataset, expected.total(), **options):
        assert tally(found, SCHEMA) == expected
        assert tally(found, dataset.schema) == tally(rows_of(alone), dataset.schema)
