"""The promises of a mixture, over random frames, weights, ranks and resumes, against plain Python."""

import gzip
import json
import pickle
import random
from collections import Counter
from fractions import Fraction
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from sources import BUFFER, ROWS, SOURCES, flat, ids_of

import feedframe as ff
from feedframe.columns.parts import Parts
from feedframe.expr.tree import takes_context

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")

APART = 100_000  # an id is its frame's number times this, plus its row


@takes_context
def bind_pass(_):
    return ff.Dense("int64"), lambda context, _: Parts.of(np.zeros(context.rows, np.int64) + context.occasion.epoch)


@takes_context
def bind_frame(_):
    return ff.Dense("int64"), lambda context, _: Parts.of(np.full(context.rows, context.occasion.parts[0]))


def with_occasion(frame):
    return frame.select("id", lap=ff.col("id")._call("pass", bind_pass), frame=ff.col("id")._call("frame", bind_frame))


def random_frame(rng, folder, number):
    """With the ids that it holds, in order."""
    ids = list(range(number * APART, number * APART + rng.choice([1, 2, 7, 60, 300, 700, 1100])))
    kind = rng.choice(["memory", "csv", "gzip", "both", "parquet", "concat"])
    folder.mkdir()
    if kind in ("memory", "concat"):
        frame = with_occasion(ff.from_arrays({"id": ids}))
        if kind == "concat":
            frame = ff.concat([frame.filter(ff.col("id") < ids[-1] - 3), frame.filter(ff.col("id") >= ids[-1] - 3)])
    elif kind == "parquet":
        ff.from_arrays({"id": ids, "note": ["x" * 30] * len(ids)}).write_parquet(folder / "a", shards=min(len(ids), 3))
        frame = with_occasion(ff.read_parquet(folder / "a"))
    else:
        for file, part in enumerate(np.array_split(ids, rng.choice([1, 3, 9]))):
            text = ("id,note\n" + "".join(f"{i},{'x' * (i % 17)}y\n" for i in part)).encode()
            compress = kind == "gzip" or (kind == "both" and file % 2)
            (folder / f"{file}.csv").write_bytes(gzip.compress(text) if compress else text)
        frame = with_occasion(ff.read_csv(folder))
    if rng.random() < 0.4:
        period, kept = rng.choice([(2, 1), (100, 30), (500, 2)])
        frame, ids = frame.filter(ff.col("id") % period < kept), [i for i in ids if i % period < kept]
    if rng.random() < 0.2:
        frame, ids = frame.limit(450), ids[:450]
    return frame, ids


def largest_remainder(weights, rows):
    exact = [Fraction(str(weight)) * rows / sum(Fraction(str(each)) for each in weights) for weight in weights]
    shares = [int(each) for each in exact]
    while sum(shares) < rows:
        shares[max(range(len(exact)), key=lambda frame: exact[frame] - shares[frame])] += 1
    return shares


def random_stage(rng, frames, ids):
    while True:
        weights, rows = [rng.choice([0, 1, 1, 3, 0.1, 2.5]) for _ in frames], rng.choice([None, 61, 400, 1300, 4100])
        shares = largest_remainder(weights, rows or sum(map(len, ids))) if any(weights) else []
        if shares and all(share or not weight for share, weight in zip(shares, weights)):
            return ff.mix(frames, weights, rows=rows), shares


def draws_in(batches):
    """(frame, pass, id) for each row."""
    columns = ([batch[name][batch.get("valid", slice(None))] for name in ("frame", "lap", "id")] for batch in batches)
    return [draw for batch in columns for draw in zip(*(column.tolist() for column in batch))]


def elastic_epoch(rng, mixture, state, rows, options):
    """An epoch in up to three legs: its draws, how many `last="drop"` left out, and the state at its end."""
    draws, legs = [], rng.randint(1, 3)
    for leg in range(legs):
        world, size, owed = rng.choice([1, 2, 3, 5]), rng.choice([13, 32, 100]), rows - len(draws)
        last = rng.choice(["short", "drop", "fill"]) if owed >= world * size else "fill"
        steps = owed // (world * size) if last == "drop" else -(-owed // (world * size))
        taken = steps if leg == legs - 1 else rng.randrange(steps)
        loaders = [mixture.batches(size, last=last, shard=(rank, world), **options) for rank in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            batches = list(loader if taken == steps else islice(loader, taken))
            assert len(batches) == taken
            draws += draws_in(batches)
        state = json.loads(json.dumps(loaders[0].state_dict()))
        assert all(loader.state_dict() == state for loader in loaders)
    return draws, owed % (world * size) if last == "drop" else 0, state


@pytest.fixture(params=range(24))
def case(request, tmp_path):
    rng = random.Random(request.param)
    frames, ids = zip(*(random_frame(rng, tmp_path / str(number), number) for number in range(rng.randint(1, 4))))
    options = {"shuffle": rng.random() < 0.75, "seed": rng.getrandbits(64), "buffer": rng.choice([40_000, 1 << 20])}
    return SimpleNamespace(rng=rng, frames=frames, ids=ids, options=options)


def test_a_schedule_of_elastic_epochs_goes_through_each_frames_passes(case):
    rng, state, drawn, seen = case.rng, None, [0] * len(case.frames), set()
    for epoch in range(3):
        if not epoch or rng.random() < 0.6:
            mixture, shares = random_stage(rng, case.frames, case.ids)
        alone = mixture.batches(999, **case.options)
        if state:
            alone.load_state_dict(state)
        whole = draws_in(alone)
        draws, lost, state = elastic_epoch(rng, mixture, state, sum(shares), case.options)
        # The ranks decide the order alone: the rows are those that one rank gets, in the same passes.
        assert len(set(draws)) == len(draws) == len(whole) - lost and set(draws) <= set(whole)
        assert state == alone.state_dict() and state["epoch"] == epoch
        assert seen.isdisjoint(whole)
        seen.update(whole)
        for frame, ids in enumerate(case.ids):
            numbers = range(drawn[frame], drawn[frame] + shares[frame])
            own, drawn[frame] = [draw[1:] for draw in whole if draw[0] == frame], numbers.stop
            assert [lap for lap, _ in own] == [number // len(ids) for number in numbers]
            assert case.options["shuffle"] or [row for _, row in own] == [ids[n % len(ids)] for n in numbers]
            uses = Counter(row for number, _, row in seen if number == frame)
            assert set(uses) <= set(ids) and max(uses[row] for row in ids) - min(uses[row] for row in ids) <= 1


def test_every_way_to_an_epoch_or_a_step_gives_the_same_batches(case):
    rng, (first, _), (mixture, shares) = case.rng, *(random_stage(case.rng, case.frames, case.ids) for _ in "ab")
    list(before := first.batches(500, **case.options))
    world = rng.choice([1, 2, 8])
    options = case.options | {"shard": (rng.randrange(world), world), "last": "fill"}

    def loader(state=None, **more):
        made = mixture.batches(sum(shares) // world // 4 + 1, **options | more)
        made.load_state_dict(state or before.state_dict())
        return made

    looped = loader(threads=1)
    epochs = [ids_of(looped) for _ in range(3)]
    endless, expected = loader(epochs=None, threads=3), flat(epochs)
    assert ids_of(islice(endless, len(expected))) == expected
    for steps in rng.randrange(len(expected)), len(epochs[0]):
        state = endless.state_dict(steps=steps)
        more = {} if options["shuffle"] else {"seed": 1, "buffer": 70_000}  # which an unshuffled state is free of
        assert ids_of(islice(loader(state, epochs=None, **more), len(expected) - steps)) == expected[steps:]
    jumped = loader()
    for epoch in 3, 1:
        jumped.set_epoch(epoch)
        assert ids_of(jumped) == epochs[epoch - 1]
    assert ids_of(jumped) == epochs[1]


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_mixes(name, tmp_path):
    frame = SOURCES[name](tmp_path)(tmp_path)
    other = ff.from_arrays({"x": np.float32([-0.5, -1]), "id": [-1, -2]})
    mixture, rows = ff.mix([frame, other], [5, 1], rows=ROWS * 3 // 5), []
    for rank in range(2):
        loader = mixture.batches(200, shuffle=True, buffer=2 * BUFFER, shard=(rank, 2), epochs=2)
        for batch in pickle.loads(pickle.dumps(loader)):
            assert list(batch) == ["id", "x"] and (batch["x"] * 2 == batch["id"]).all()
            rows += batch["id"].tolist()
    assert Counter(rows) == Counter(range(ROWS)) + Counter({-1: ROWS // 10, -2: ROWS // 10})
