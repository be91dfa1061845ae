"""What is pinned of each frame: its block tables, whole epochs, and states with the rows that follow them."""

import hashlib
from itertools import islice

import numpy as np

from feedframe import col
from pins.block_table import block_table
from pins.frames import buffer_of, frame_of


def _digest(arrays):
    """Of the integers, and of where each array ends."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.append(len(array), array).astype("<i8").tobytes())
    return total.hexdigest()[:16]


def _delivered(loaders, *more):
    batches = [batch for loader in loaders for batch in loader]
    digest = _digest(batch[name] for batch in batches for name in ("id", *more))
    return f"{sum(len(batch['id']) for batch in batches)} rows in {len(batches)} batches: {digest}"


def _ranks(frame, size, world_size, **options):
    return [frame.batches(size, shard=(rank, world_size), **options) for rank in range(world_size)]


def _shuffled(name):
    return {"shuffle": True, "seed": 11, "buffer": buffer_of(name)}


def _narrowed(name):
    frame = frame_of(name).select("id")
    kept = frame.filter((col("id") % 7 != 2) & (col("id") // 1000 != 1)).with_index()
    return kept.limit(frame.count() * 3 // 5).filter(col("index") % 10 > 0)


def blocks(name):
    def summary(table):
        digests = {key: _digest([getattr(table, key)]) for key in ("rows", "nbytes", "continues")}
        return {"blocks": len(table.rows), "lanes": int(table.lanes), **digests}

    buffers = (buffer_of(name), 32 << 20, 256 << 20)
    return {str(buffer): summary(block_table(frame_of(name), buffer)) for buffer in buffers}


def epochs(name):
    ids, options = frame_of(name).select("id"), _shuffled(name)
    return {
        "every column": _delivered([frame_of(name).batches(1000, **options)]),
        "default buffer": _delivered([ids.batches(1000, shuffle=True)]),
        "three ranks, two epochs": _delivered(_ranks(ids, 700, 3, epochs=2, **options)),
        "unshuffled": _delivered(_ranks(ids, 700, 2, buffer=buffer_of(name))),
        "narrowed": _delivered([_narrowed(name).batches(1000, **options)], "index"),
        "narrowed, two ranks": _delivered(_ranks(_narrowed(name), 300, 2, last="drop", **options), "index"),
    }


def _after_a_third(loader, state=None):
    if state is None:
        loader.set_epoch(2)
    else:
        loader.load_state_dict(state)
    for _ in islice(loader, len(loader) // 3):
        pass
    return loader.state_dict()


def states(name):
    """In mid-epoch: of one rank, and of an epoch that three ranks began and two went on with."""
    frame, options = _narrowed(name), _shuffled(name)
    begun = _after_a_third(frame.batches(90, shard=(1, 3), **options))
    return {
        "one leg": _after_a_third(frame_of(name).batches(500, **options)),
        "two legs": _after_a_third(frame.batches(150, shard=(0, 2), last="drop", **options), begun),
    }


def rest(name, saved):
    """What follows each of those states; the second, on yet another number of ranks."""
    one, several = frame_of(name).batches(500, **_shuffled(name)), _ranks(_narrowed(name), 200, 4, **_shuffled(name))
    one.load_state_dict(saved["one leg"])
    for loader in several:
        loader.load_state_dict(saved["two legs"])
    return {"one leg": _delivered([one]), "two legs": _delivered(several, "index")}


def resumes(name):
    saved = states(name)
    return {"states": saved, "rest": rest(name, saved)}


BUCKETS = {
    "one rank": (1, {}),
    "shuffled": (1, {"shuffle": True}),
    "three ranks": (3, {"shuffle": True, "last": "drop"}),
}


def buckets(name):
    """An epoch, a state from within it, and what follows that on two ranks."""
    frame, (ranks, options) = frame_of("memory-arrays").select("id").limit(20_011), BUCKETS[name]
    options = {"bucket_by": col("id") % 101, "seed": 3, **options}
    state, rest = _after_a_third(_ranks(frame, 30, ranks, **options)[0]), _ranks(frame, 50, 2, **options)
    for loader in rest:
        loader.load_state_dict(state)
    return {"epoch": _delivered(_ranks(frame, 30, ranks, **options)), "state": state, "rest": _delivered(rest)}


GENERATORS = {
    "one rank": {},
    "shuffled": {"shuffle": True, "seed": 2**63 + 5},
    "second of three ranks": {"shuffle": True, "seed": 11, "shard": (1, 3)},
}


def draws(name):
    """The raw bits, since NumPy may change how it makes distributions of them."""

    def draw(batch, rng):
        return {**batch, "drawn": [*batch.get("drawn", ()), int(rng.bit_generator.random_raw()) >> 1]}

    def loader(size):
        plain = frame_of("memory-arrays").select("id").batches(size, epochs=2, **GENERATORS[name])
        return plain.map(draw, rng=True).map(dict).map(draw, rng=True)

    resumed = loader(700)
    resumed.load_state_dict(_after_a_third(loader(1000)))
    return {"whole": _delivered([loader(1000)], "drawn"), "resumed": _delivered([resumed], "drawn")}
