"""Random combinations of filter, compression, pack, mix, bucket_by, ranks and elastic resumes, against plain Python."""

import bz2
import gzip
import json
import lzma
import random
from collections import Counter
from fractions import Fraction
from itertools import count, islice

import pytest
import zstandard
from elastic import elastic_epochs
from oracles import packed

import feedframe as ff
from feedframe import col

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on", "ignore:Frame . of the mixture")

COMPRESSORS = [bytes, bytes, gzip.compress, zstandard.compress, bz2.compress, lzma.compress]


def corpus(rng, folder, tokens, packing):
    """A frame with the column `ids`, and the lists in it. No token comes twice."""
    folder.mkdir()
    documents = [list(islice(tokens, rng.randint(1, 11))) for _ in range(rng.choice([20, 200, 800]))]
    files = rng.choice([1, 3, 8])
    for number in range(files):
        part = range(len(documents) * number // files, len(documents) * (number + 1) // files)
        lines = "".join(json.dumps({"n": n, "ids": documents[n]}) + "\n" for n in part)
        (folder / f"{number}.jsonl").write_bytes(rng.choice(COMPRESSORS)(lines.encode()))
    frame = ff.read_json(folder)
    if rng.random() < 0.5:
        frame = frame.filter((col("n") % 4 > 0) & (col("n") // 100 != 1))
        documents = [each for n, each in enumerate(documents) if n % 4 and n // 100 != 1]
    if packing:
        frame, documents = frame.pack("ids", 12, **packing), [row["ids"] for row in packed(documents, 12, **packing)]
        if rng.random() < 0.3:
            frame, documents = frame.filter(col("ids").get(0) % 7 > 0), [ids for ids in documents if ids[0] % 7]
    return frame.select("ids", corpus=folder.name), [(folder.name, *ids) for ids in documents]


def shares_of(weights, rows):
    exact = [Fraction(weight * rows, sum(weights)) for weight in weights]
    lucky = sorted(range(len(weights)), key=lambda n: -(exact[n] % 1))[: rows - sum(map(int, exact))]
    return [int(share) + (number in lucky) for number, share in enumerate(exact)]


@pytest.mark.parametrize("seed", range(40))
def test_every_token_comes_as_often_as_it_should(tmp_path, seed):
    rng, tokens = random.Random(seed), count(2)
    packing = {"split": rng.random() < 0.6, "separator": rng.choice([None, 1])} if seed % 2 else None
    frames, lists = zip(*(corpus(rng, tmp_path / str(n), tokens, packing) for n in range(rng.choice([1, 2, 3]))))
    if seed // 2 % 2:
        weights, rows = [rng.randint(1, 4) for _ in frames], rng.choice([150, 700, 2000])
        dataset, shares = ff.mix(frames, weights, rows=rows), shares_of(weights, rows)
    else:
        dataset, shares = ff.concat(frames), list(map(len, lists))
    options = {"shuffle": rng.random() < 0.8, "seed": seed, "buffer": rng.choice([30_000, 10**6])}
    if seed // 4 % 2:
        options["bucket_by"] = col("ids").get(0) % 5 if packing else "ids"

    uses = Counter()
    for epoch, found in enumerate(elastic_epochs(rng, dataset, sum(shares), **options), 1):
        uses.update((row["corpus"], *row["ids"]) for row in found)
        for own, share in zip(lists, shares):
            passes, more = divmod(epoch * share, len(own))
            assert sorted(uses[row] for row in own) == [passes] * (len(own) - more) + [passes + 1] * more
