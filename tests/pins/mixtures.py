"""What is pinned of a mixture: whole epochs, and states with the rows that follow them."""

import numpy as np

import feedframe as ff
from feedframe import col
from pins.frames import Uneven
from pins.orders import _after_a_third, _delivered, _ranks


class Coarse(ff.Source):
    """Like row groups: each is a block, or a run if it would take over half a window."""

    def __init__(self):
        self.schema = {"id": ff.Dense("int64")}

    def blocks(self, size):
        pieces = 1 if 512 * size >= 200_000 else 20
        continues = [number % pieces > 0 for number in range(8 * pieces)]
        return ff.Blocks([1000 // pieces] * len(continues), [200_000 // pieces] * len(continues), continues)

    def read(self, blocks, columns):
        return {"id": np.concatenate(blocks)}


def _numbers(count):
    return ff.from_arrays({"id": np.arange(count)})


# Between them: lines of blocks, of runs and of both; small frames, long and short; and finer blocks.
MIXTURES = {
    "blocks and runs": lambda: [ff.from_source(Uneven()), ff.from_source(Uneven(run=40)), _numbers(7)],
    "filtered": lambda: [
        ff.from_source(Uneven(run=9, lanes=5)).filter((col("id") % 7 != 2) & (col("id") // 1000 != 1)),
        ff.from_source(Uneven()).filter(col("id") % 500 == 0),
        _numbers(2000),
    ],
    "coarse": lambda: [_numbers(40_000), ff.from_source(Coarse()), ff.from_source(Uneven()).limit(1700)],
}
_SHUFFLED = {"shuffle": True, "seed": 2**63 + 11, "buffer": 3 << 20}


def _mixture(name, weights=(0.5, 0.4, 0.1), rows=40_001):
    frames = [frame.select(id=col("id") * 3 + number) for number, frame in enumerate(MIXTURES[name]())]
    return ff.mix(frames, weights, rows=rows)


def epochs(name):
    mixture = _mixture(name)
    return {
        "default buffer and rows": _delivered([_mixture(name, rows=None).batches(1000, shuffle=True)]),
        "one rank": _delivered([mixture.batches(1000, **_SHUFFLED)]),
        "three ranks, three epochs": _delivered(_ranks(mixture, 700, 3, epochs=3, **_SHUFFLED)),
        "unshuffled": _delivered(_ranks(mixture, 700, 2, epochs=2)),
    }


def states(name):
    """Of an epoch that three ranks began and two went on with, and of an epoch's end."""
    mixture = _mixture(name)
    begun = _after_a_third(mixture.batches(90, shard=(1, 3), **_SHUFFLED))
    list(finished := mixture.batches(1000, **_SHUFFLED))
    return {
        "two legs": _after_a_third(mixture.batches(150, shard=(0, 2), last="drop", **_SHUFFLED), begun),
        "finished": finished.state_dict(),
    }


def rest(name, saved):
    """What follows each of those states: on four ranks, and with other weights."""
    loaders = {
        "two legs": _ranks(_mixture(name), 200, 4, **_SHUFFLED),
        "finished": _ranks(_mixture(name, (1, 0, 2), 9000), 500, 2, **_SHUFFLED),
    }
    for label, ranks in loaders.items():
        for loader in ranks:
            loader.load_state_dict(saved[label])
    return {label: _delivered(ranks) for label, ranks in loaders.items()}


def resumes(name):
    saved = states(name)
    return {"states": saved, "rest": rest(name, saved)}
