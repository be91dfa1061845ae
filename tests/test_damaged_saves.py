"""A saved file or state that is changed at random is either used, or refused with one of our errors."""

import base64
import contextlib
import copy
import itertools
import json
import random
import tracemalloc
from functools import partial

import numpy as np
import pytest
from pins.store import RELEASED

import feedframe as ff
from feedframe import col
from feedframe.fit import Fitted

pytestmark = pytest.mark.filterwarnings("ignore")

DEEP = json.loads("[" * 200 + "]" * 200)
NUMBERS = [0, 1, -1, 0.5, 2**31 - 1, 2**40, 2**63 - 1, 2**63, -(2**63), 10**400, 1e308, float("nan")]
OTHERS = [None, True, "", "x", "7", "<U99999999", "(9999,9999)f8", "O", [], {}, [[]], [None], ["tuple"], DEEP]


def places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from itertools.islice(places(holder[key]), None if isinstance(holder, dict) else 40)


def mutated(content, choose):
    content = copy.deepcopy(content)
    holder, key = choose.choice(found := list(places(content)))
    match choose.randrange(6), holder[key]:
        case 0, _:
            del holder[key]
        case 1, _:
            other, its_key = choose.choice(found)
            holder[key] = copy.deepcopy(other[its_key])
        case 2 | 3, int() | float():
            holder[key] = choose.choice(NUMBERS)
        case _:
            holder[key] = choose.choice(NUMBERS + OTHERS)
    return content


@pytest.fixture
def load(tmp_path):
    def load(kind, content):
        (tmp_path / "changed.json").write_text(json.dumps(content))
        return kind.load(tmp_path / "changed.json")

    return load


@pytest.fixture
def transform(tmp_path):
    """Its file, with a table and a constant array."""
    table = {"key": [1, 2], "city": ["Oslo", None], "seen": [[1], []]}
    frame = ff.from_arrays({"key": [1]}).join(table, "key", how="left").assign(y=col("key") * np.array([0.5, 2]))
    frame.transform().save(tmp_path / "transform.json")
    return json.loads((tmp_path / "transform.json").read_text())


def option(content, name):
    return next(holder[key] for holder, key in places(content) if key == name)


@pytest.mark.parametrize("name", ["fit-1", "fit-2", "fit-3", "transform-1"])
def test_a_released_file(load, name):
    content, choose = json.loads((RELEASED / f"{name}.json").read_text()), random.Random(0)
    for _ in range(150):
        with contextlib.suppress(ff.FeedframeError):
            repr(load(Fitted if "fit" in name else ff.Transform, mutated(content, choose)))


def test_a_transform_with_a_table(load, transform):
    choose = random.Random(0)
    for _ in range(300):
        with contextlib.suppress(ff.FeedframeError):
            load(ff.Transform, mutated(transform, choose))({"key": 1})


def test_a_tables_bytes(load, transform):
    table = option(transform, "table")
    data = base64.b64decode(table[3])
    cut = [data[:end] for end in range(0, len(data), 16)]
    for changed in cut + [data[:at] + b"\1" + data[at + 1 :] for at in range(len(data)) if data[at]]:
        table[3] = base64.b64encode(changed).decode()
        with contextlib.suppress(ff.FeedframeError):
            load(ff.Transform, transform)({"key": 1})


@pytest.mark.parametrize("dtype", ["<U9999999", "(2000,2000)f8"])
def test_a_dtype_cannot_claim_memory(load, transform, dtype):
    option(transform, "value")[1] = dtype
    tracemalloc.start()
    try:
        with pytest.raises(ff.DataError):
            load(ff.Transform, transform)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["mean", "std", "low", "high"])
def test_a_null_statistic_is_refused(load, name):
    step = ff.fit.standardize if name in ("mean", "std") else ff.fit.quantile_scale
    statistics = Fitted.fit(ff.from_arrays({"x": [1, 3]}), x=step("x")).statistics
    statistics["x"][name] = None
    with pytest.raises(ff.DataError, match="statistic is missing"):
        load(Fitted, {"format": "feedframe.fit", "version": 3, "statistics": statistics})


@pytest.mark.parametrize(("mixed", "bucket_by"), [(True, None), (False, "x"), (True, "x")])
def test_a_state(mixed, bucket_by):
    frame, choose = ff.from_arrays({"x": np.arange(30)}), random.Random(0)
    dataset = ff.mix([frame, frame.limit(7)], [1, 1]) if mixed else frame
    new = partial(dataset.batches, 4, shuffle=True, bucket_by=bucket_by, threads=1)
    next(iter(loader := new()))
    state = loader.state_dict()
    for _ in range(200):
        with contextlib.suppress(ff.FeedframeError):
            (loader := new()).load_state_dict(mutated(state, choose))
            assert len(list(itertools.islice(loader, 20))) < 20
            new().load_state_dict(loader.state_dict())
