"""Where to_jax puts its arrays: the caller's settings, and shardings over one process or two."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from public_data import ROOT
from scripts import free_port, run_code, run_python

import feedframe as ff

NUMBERS = ff.from_arrays({"n": np.arange(10)})


@pytest.fixture
def sharding():
    return NamedSharding(Mesh(jax.devices()[:1], "data"), PartitionSpec("data"))


def test_64_bits_hold_for_the_arrays_and_a_later_map():
    loader = ff.from_arrays({"n": [2**40, 1]}).batches(1).to_jax().map(lambda batch: (batch["n"] * 2).item())
    with jax.enable_x64(True):
        assert list(loader) == [2**41, 2]
    with pytest.raises(ff.DataError, match="would change"):
        list(loader)


def test_a_later_map_stays_on_the_workers_without_settings():
    assert threading.current_thread() not in set(NUMBERS.batches(2).to_jax().map(lambda _: threading.current_thread()))


def test_the_callers_device_and_mesh_hold():
    code = """
        import jax, scipy.sparse
        from jax.sharding import NamedSharding, PartitionSpec as P, reshard
        jax.config.update("jax_num_cpu_devices", 4)
        frame = ff.from_arrays({"n": np.arange(4), "r": [[1]] * 4, "v": scipy.sparse.eye_array(4, format="csr")})
        with jax.default_device(jax.devices()[2]):
            (batch,) = frame.batches(4).to_jax().map(lambda batch: (batch, jax.numpy.ones(1)))
        print({array.device.id for array in jax.tree.leaves(batch)})
        mesh, numbers = jax.make_mesh((4,), ("data",)), frame.select("n")
        sharding = NamedSharding(mesh, P("data"))
        with jax.set_mesh(mesh):
            for loader in numbers.batches(4).to_jax(), numbers.batches(4).to_jax(sharding):
                (array,) = loader.map(lambda batch: reshard(batch["n"], P("data")) + 1)
                print([shard.data.item() for shard in array.addressable_shards])
        try:
            list(numbers.batches(2).to_jax(sharding))
        except ff.SchemaError as error:
            print(str(error).split(":")[0])
    """
    refusal = "Column 'n', of (2,), does not fit the sharding"
    assert run_code(code).splitlines() == ["{2}", "[1, 2, 3, 4]", "[1, 2, 3, 4]", refusal]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (NUMBERS.batches(4), "every batch must be full"),
        (NUMBERS.batches(5, shard=(1, 2)), r"needs shard=\(0, 1\)"),
        (ff.from_arrays({"r": [[1], [2, 3]]}).batches(2, pad={"r": 0}), "column 'r' is"),
        (ff.from_arrays({"v": scipy.sparse.eye_array(2, format="csr")}).batches(2), "column 'v' is"),
        (NUMBERS.batches(5).map(lambda _: {"r": ff.RaggedArray([1], [0, 1])}), "'r' is ragged or sparse"),
        (NUMBERS.batches(5).map(lambda _: {"s": np.array(1)}), r"'s', of \(\), does not fit"),
        (ff.from_arrays({"n": [2**40]}).batches(1), "would change"),
    ],
)
def test_a_refusal_comes_before_any_batch(sharding, loader, message):
    loader = loader.to_jax(sharding)
    before = loader.state_dict()
    with pytest.raises(ff.FeedframeError, match=message):
        next(iter(loader))
    assert loader.state_dict() == before


def test_a_sharding_is_no_partition_spec():
    with pytest.raises(ff.SchemaError, match="sharding is a Sharding"):
        NUMBERS.batches(5).to_jax(PartitionSpec("data"))


def test_a_restored_state_that_leaves_a_short_batch_is_refused(sharding):
    earlier, loader = NUMBERS.batches(3), NUMBERS.batches(5).to_jax(sharding)
    assert [batch["n"].tolist() for batch in loader] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    next(iter(earlier))
    loader.load_state_dict(earlier.state_dict())
    with pytest.raises(ff.SchemaError, match="every batch must be full"):
        list(loader)


def test_with_a_sharding_text_stays_and_the_loader_cannot_be_pickled(sharding):
    loader = ff.from_arrays({"n": [1, 2, 3], "s": ["a", "b", "c"]}).batches(2, last="drop").to_jax(sharding)
    (batch,) = loader
    assert batch["n"].sharding == sharding and batch["s"].tolist() == ["a", "b"]
    with pytest.raises(TypeError, match="Device"):
        pickle.dumps(loader)


def test_the_batch_that_changes_shape_raises_though_it_was_converted_first(sharding):
    later_converted = threading.Event()

    def reshape(batch):
        if (n := batch["n"].item()) == 0:
            assert later_converted.wait(100)
        elif n == 2:  # the other thread has finished batch 1
            later_converted.set()
        return np.zeros(1 + n, "int32")

    frame = NUMBERS.map_batches(dict, schema=NUMBERS.schema)  # so that each batch is a job of its own
    loader, shapes = frame.batches(1, threads=2).map(reshape).to_jax(sharding), []
    with pytest.raises(ff.SchemaError, match=r"has both \(1,\) and \(2,\)"):
        shapes.extend(array.shape for array in loader)
    assert shapes == [(1,)] and loader.state_dict() == loader.state_dict(steps=1)


@pytest.fixture(scope="module")
def processes():
    port = free_port()
    with ThreadPoolExecutor(2) as pool:
        printed = pool.map(lambda number: run_python(ROOT / "tests/jax_process.py", port, number), range(2))
        return [json.loads(text.splitlines()[-1]) for text in printed]


def real_rows(steps):
    """The numbers in global batches, once devices have been seen to agree on every row. Filler is 0."""
    numbers = []
    for views in steps:
        pairs = sorted({tuple(pair) for view in views for pair in view["held"]})
        assert [row for row, _ in pairs] == list(range(views[0]["rows"]))
        numbers += [number for _, number in pairs if number]
    return sorted(numbers)


@pytest.mark.parametrize(
    ("case", "rows"),
    [(case, 8) for case in ("data", "data and model", "reversed", "interleaved")]
    + [(case, 4) for case in ("same rows", "same rows, split columns", "replicated")],
)
def test_two_processes_make_global_batches_with_every_row_once(processes, case, rows):
    steps = list(zip(*(process[case] for process in processes), strict=True))
    assert {view["rows"] for views in steps for view in views} == {rows}
    assert real_rows(steps) == list(range(1, 22))


def test_each_process_may_have_a_mesh_of_its_own(processes):
    assert real_rows([view] for process in processes for view in process["own devices"]) == list(range(1, 22))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("unsharded", "needs shard=({me}, 2)"),
        ("swapped", "needs shard=({me}, 2)"),
        ("sharded, with the same rows", "needs shard=(0, 1)"),
        ("unequal", "an equal part of the rows"),
        ("partly shared", "an equal part of the rows"),
        ("another's devices", "an equal part of the rows"),
    ],
)
def test_both_processes_refuse(processes, case, message):
    for me, process in enumerate(processes):
        assert message.format(me=me) in process[case]
