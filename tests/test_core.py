"""What formats, steps and kernels may rely on. Each extension here is written whole in this file."""

import dataclasses
import gzip
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from sources import flat, ids_of

import feedframe as ff
from feedframe import col, limits
from feedframe.columns.parts import Parts
from feedframe.errors import BadRows
from feedframe.execute import passes
from feedframe.execute.preparing import prepare
from feedframe.expr.binding import bind
from feedframe.expr.context import row_number
from feedframe.expr.tree import takes_context
from feedframe.io.paths import find_files
from feedframe.io.streams import open_stream
from feedframe.plan.steps import Step
from feedframe.sources.containers import Container
from feedframe.sources.records import Payload, RecordSource
from feedframe.workers import Workers

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on")


def counting(rows=1000):
    return ff.from_arrays({"id": np.arange(rows)})


def elastic_epoch(frame):
    """The rows of an epoch that starts on three ranks and ends on two."""
    seen, state = [], None
    for world, steps in [(3, 4), (2, None)]:
        loaders = [frame.batches(16, shuffle=True, shard=(rank, world), buffer=8192) for rank in range(world)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += ids_of(islice(loader, steps))
        state = loaders[0].state_dict()
    return sorted(flat(seen))


class Words(Container):
    """Records of eight bytes."""

    limit = limits.RECORD_BYTES

    def __init__(self, files):
        self.files = files

    def open(self, file):
        return open_stream(self.files[file])

    def find_records(self, file, data, bounds, final):
        starts = np.arange(bounds[0], bounds[-1] - 7, 8)
        return starts, starts + 8, int(bounds[0]) + 8 * len(starts), -1


class Naturals(Payload):
    def __init__(self):
        self.schema = {"id": ff.Dense("int64")}

    def decode(self, records, positions, columns, all_faults):
        ids = records.data[records.starts[positions, None] + np.arange(8)].view("<i8")[:, 0]
        if (ids < 0).any():
            raise BadRows.at(np.flatnonzero(ids < 0), "it is negative.")
        return {"id": ids}


def test_a_new_format_is_a_container_and_a_payload(tmp_path):
    def read_words(skips=False):
        return ff.Frame._of(RecordSource("read_words", Words(find_files(tmp_path)), Naturals(), skips))

    (tmp_path / "a").write_bytes(np.arange(600, dtype="<i8").tobytes())
    (tmp_path / "b").write_bytes(gzip.compress(np.arange(600, 1000, dtype="<i8").tobytes()))
    assert elastic_epoch(read_words()) == list(range(1000))
    (tmp_path / "c").write_bytes(np.array([1000, -1], "<i8").tobytes())
    with pytest.raises(ff.DataError, match="c, record 1 at byte 8: it is negative"):
        read_words().collect()
    with pytest.warns(ff.FeedframeWarning, match="Skipped 1 bad row"):
        assert read_words(skips=True).collect()["id"].tolist() == list(range(1001))


@dataclasses.dataclass(frozen=True, eq=False)
class EveryNth(Step):
    n: int
    counts_rows = True

    @property
    def condition(self):
        return bind([ff.Expr("row_number", row_number()._binder, (), {}) % self.n == 0], self.before)[0]

    def key(self):
        return "every", self.n


def test_a_new_step_is_a_subclass():
    odd = counting(3000).filter(col("id") % 2 == 1)
    frame = odd._then(EveryNth(odd._plan.schema, 3)).limit(400)
    expected = list(range(1, 3000, 6))[:400]
    assert frame.collect()["id"].tolist() == elastic_epoch(frame) == expected
    assert frame.with_index().collect()["index"].tolist() == list(range(frame.count()))


def test_steps_cannot_be_changed():
    plan = counting().filter(col("id") > 3).with_index().limit(5).map_batches(dict)._plan
    for step in plan.steps:
        with pytest.raises(dataclasses.FrozenInstanceError):
            step.before = {}


CALLS = Counter()


def bind_counted(type_, *, name):
    def kernel(parts):
        CALLS[name] += parts.shape[0]
        return parts

    CALLS[f"binding {name}"] += 1
    return type_, kernel


def counted(expression, name):
    CALLS.clear()
    return expression._call("counted", bind_counted, name=name)


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: ff.concat([frame, counting(0)])])
def test_a_prepared_plan_carries_its_passes_to_another_process(wrap):
    frame = wrap(counting().filter(counted(col("id"), "filter") % 3 == 0)).with_index().limit(100)
    with Workers() as workers:
        sent = pickle.dumps(prepare(frame._plan, workers, counted=True))
    CALLS.clear()
    chunks = list(passes.scan(pickle.loads(sent), ["index", "id"], lambda columns, _: columns))
    assert flat(ids_of(chunks)) == list(range(0, 300, 3))
    assert flat(chunk["index"].tolist() for chunk in chunks) == list(range(100))
    assert CALLS["filter"] == 0


def test_frames_that_extend_a_counted_one_do_not_filter_again():
    frame = counting().filter(counted(col("id"), "filter") % 3 == 0)
    assert frame.count() == frame.assign(y=1).count() == len(flat(ids_of(frame.batches(7, shuffle=True)))) == 334
    assert CALLS["filter"] == 1000


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda frame: frame.head(5).count(), 5),
        (lambda frame: repr(frame.with_index()).split()[-3:-1], ["4", "4000"]),
        (lambda frame: frame.with_index().head(3).filter(col("index") > 0).collect()["id"].tolist(), [1000, 2000]),
        (lambda frame: ids_of(frame.head(4).batches(2, shard=(1, 2))), [[2000, 3000]]),
        (lambda frame: ff.concat([frame, frame]).with_index().head(2).locate(1).row, 1000),
    ],
)
def test_a_later_limit_ends_the_pass_over_a_filter(use, expected):
    frame = counting(3_000_000).filter(counted(col("id"), "filter") % 1000 == 0)
    assert use(frame) == expected and CALLS["filter"] < 50_000
    assert frame.count() == frame.with_index().collect()["index"][-1] + 1 == 3000


def test_what_columns_share_is_bound_and_computed_once():
    shared = counted(col("id") * 2, "shared")
    frame = counting().select(a=shared + 1, b=shared, c=ff.stack([shared, shared - 1]), twin=shared)
    batch = frame.collect()
    assert CALLS == {"binding shared": 1, "shared": 1000}
    batch["twin"][:] = 0
    assert [batch[name][7].tolist() for name in "abc"] == [15, 14, [14, 13]]
    assert frame.select("c").collect()["c"][7].tolist() == [14, 13]


def test_a_bad_shared_value_is_reported_in_the_first_column_that_needs_it():
    narrow = col("id").cast("int8")
    frame = counting().select(sound=col("id") + 1, first=narrow + 1, second=narrow)
    with pytest.raises(ff.DataError, match="row 128, column 'first'"):
        frame.collect()
    with pytest.raises(ff.DataError, match="row 128, column 'second'"):
        frame.select("sound", "second").collect()


@takes_context
def bind_identity(type_):
    def kernel(context, _):
        seed, epoch, parts = context.occasion
        return Parts.of(np.array([[seed, epoch, *parts, row] for row in context.stored_numbers()]).reshape(-1, 5))

    return ff.Dense("int64", 5), kernel


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "threads": 3}, {"shuffle": True, "shard": (1, 2)}])
def test_a_kernel_can_know_its_row_the_seed_and_the_epoch(options):
    def part(number):
        rows = counting(50).filter(col("id") % 2 == 1)
        return rows.assign(part=number, who=col("id")._call("identity", bind_identity))

    frame = ff.concat([part(9).limit(0), ff.concat([part(0), part(1)]).limit(40)]).filter(col("part") < 9)
    loader = frame.batches(7, seed=5, buffer=4096, **options)
    for epoch in range(2):
        rows = flat(zip(*(batch[name].tolist() for name in ("who", "part", "id"))) for batch in loader)
        assert len(rows) >= 20 and all(who == [5, epoch, 1, part, row] for who, part, row in rows)
    assert frame.collect()["who"][0].tolist() == [0, 0, 1, 0, 1]
