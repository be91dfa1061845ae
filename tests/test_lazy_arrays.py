"""from_arrays over Zarr, h5py, memory maps and strided views."""

import json
import pickle
import tracemalloc
from collections import Counter

import h5py
import numpy as np
import pytest
import zarr
from numpy.lib.stride_tricks import sliding_window_view
from sources import flat, ids_of

import feedframe as ff
from feedframe.order.blocks import block_size
from feedframe.order.cutting import lazy_blocks
from feedframe.sources.lazy_array import LazyArray

ROWS = 6000
VALUES = np.random.default_rng(0).integers(256, size=(ROWS, 8, 16), dtype="uint8")
IDS = np.arange(ROWS)
BUFFER = 600_000  # four windows

pytestmark = pytest.mark.filterwarnings("ignore:Each batch draws on only")


def in_zarr(values, store=None, **options):
    return zarr.create_array({} if store is None else store, data=values, **options)


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as opened:
        yield opened


@pytest.fixture
def decoded(monkeypatch):
    """How often each chunk's bytes are decompressed."""
    counts, decode = [], zarr.codecs.ZstdCodec._decode_single

    async def counting(self, data, spec):
        counts.append(hash(data.to_bytes()))
        return await decode(self, data, spec)

    monkeypatch.setattr(zarr.codecs.ZstdCodec, "_decode_single", counting)
    return counts


STORED = {
    "zarr": lambda file, values: in_zarr(values),
    "zarr-2": lambda file, values: in_zarr(values, zarr_format=2, chunks=(70, *values.shape[1:]), order="F"),
    "zarr-sharded": lambda file, v: in_zarr(v, chunks=(50, *v.shape[1:]), shards=(200, *v.shape[1:])),
    "zarr-rows": lambda file, values: in_zarr(values, chunks=(1, *values.shape[1:])),
    "hdf5": lambda file, values: file.create_dataset(str(len(file)), data=values),
    "hdf5-gzip": lambda file, values: file.create_dataset(str(len(file)), data=values, compression="gzip"),
    "hdf5-rows": lambda file, v: file.create_dataset(str(len(file)), data=v, chunks=(1, *v.shape[1:])),
}


@pytest.mark.parametrize("kind", STORED)
def test_values_are_the_stored_ones_beside_other_columns(kind, file):
    rows = 60 if kind == "zarr-rows" else 600
    arrays = {"v": VALUES[:rows], "big": IDS[:rows].astype(">f4"), "flag": IDS[:rows] % 3 == 0}
    others = {"id": IDS[:rows], "text": list(map(str, range(rows))), "window": sliding_window_view(IDS, 3)[:rows]}
    frame = ff.from_arrays({name: STORED[kind](file, values) for name, values in arrays.items()} | others, lazy=True)
    assert frame.schema == ff.from_arrays(arrays | others).schema
    for shuffle in (False, True):
        batches = list(frame.filter(ff.col("flag") | (ff.col("id") > 9)).batches(32, shuffle=shuffle, buffer=60_000))
        assert sorted(flat(ids_of(batches))) == [0, 3, 6, *range(9, rows)]
        for batch in batches:
            for name, values in (arrays | others).items():
                assert np.array_equal(batch[name], np.asarray(values)[batch["id"]])
    assert frame.limit(0).collect()["v"].shape == (0, 8, 16)


def test_text_of_a_fixed_width_and_of_any_width_is_read(file):
    file["fixed"], file["any"] = np.array([b"a", b"bc", b""]), ["a", "é", ""]
    assert ff.from_arrays(file, lazy=True).to_arrow().equals(ff.from_arrays(file, lazy=False).to_arrow())


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("options", [{}, {"shards": (400, 8, 16)}], ids=["plain", "sharded"])
def test_a_chunk_is_decoded_about_once_an_epoch(decoded, shuffle, ranks, options):
    frame = ff.from_arrays({"v": in_zarr(VALUES, chunks=(50, 4, 16), **options), "id": IDS}, lazy=True)
    loaders = [frame.batches(50, shuffle=shuffle, buffer=BUFFER // 4, shard=(rank, ranks)) for rank in range(ranks)]
    assert sorted(flat(flat(map(ids_of, loaders)))) == IDS.tolist()
    assert len(set(decoded)) == 240 and len(decoded) <= 240 * (1 if ranks == 1 else 1.15)


def test_a_column_that_is_not_selected_is_not_read(decoded):
    frame = ff.from_arrays({"v": in_zarr(VALUES, chunks=(50, 8, 16)), "id": IDS}, lazy=True)
    assert len(list(frame.select("id").batches(1000, shuffle=True))) == 6 and not decoded


def test_chunks_that_do_not_line_up_are_read_once_in_order(decoded):
    arrays = {"a": in_zarr(VALUES, chunks=(97, 8, 16)), "b": in_zarr(~VALUES, chunks=(61, 8, 16))}
    assert len(list(ff.from_arrays(arrays, lazy=True).batches(100, buffer=BUFFER))) == 60
    assert set(Counter(decoded).values()) == {1}


def test_long_chunks_of_a_narrow_array_do_not_make_huge_blocks():
    table = lazy_blocks(10**7, [(72, 27_648), (250_000, 8)], 100_000)
    assert table.nbytes.max() < 8 << 20 and table.rows[0] % 72 == 0


def test_chunks_too_long_for_the_buffer_are_read_in_parts_with_a_warning_whose_cure_works():
    values = np.broadcast_to(IDS[:250, None, None].astype("uint8"), (250, 300, 400))  # 30 MB
    frame = ff.from_arrays({"v": in_zarr(values, chunks=(240, 70, 90)), "id": IDS[:250]}, lazy=True)
    with pytest.warns(ff.FeedframeWarning, match=r'spans 240 rows.* up to 3 times.*buffer="110MiB"'):
        batches = list(frame.batches(16, shuffle=True, buffer="1MiB"))
    assert sorted(flat(ids_of(batches))) == list(range(250))
    assert all(np.array_equal(batch["v"], values[batch["id"]]) for batch in batches)
    assert lazy_blocks(250, [(240, 120_000)], block_size(110 << 20)).rows.tolist() == [240, 10]


def test_a_replay_buffer_is_read_from_its_group(tmp_path):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    data = root.create_group("data")
    data.create_array("img", data=VALUES, chunks=(161, 8, 16))
    data.create_array("action", data=IDS.astype("float32"), chunks=(ROWS,))
    frame = ff.from_arrays(zarr.open(tmp_path, mode="r")["data"], lazy=True)
    assert frame.columns == ["action", "img"]
    for batch in pickle.loads(pickle.dumps(frame)).batches(512, shuffle=True, buffer=BUFFER):
        assert np.array_equal(batch["img"], VALUES[batch["action"].astype(int)])
    with pytest.raises(ff.SchemaError, match="'data' is a group"):
        ff.from_arrays(root)


def shuffled(frame):
    return frame.batches(100, shuffle=True, seed=3, buffer=BUFFER)


@pytest.mark.parametrize(("kind", "lazy"), [("zarr", None), ("hdf5-gzip", None), ("hdf5", True), ("hdf5-rows", True)])
def test_small_arrays_and_those_read_by_rows_have_the_order_and_states_of_memory(kind, lazy, file):
    ours = shuffled(ff.from_arrays({"v": STORED[kind](file, VALUES), "id": IDS}, lazy=lazy))
    expected = shuffled(ff.from_arrays({"v": VALUES, "id": IDS}))
    assert ids_of(ours) == ids_of(expected) and ours.state_dict() == expected.state_dict()


@pytest.mark.parametrize("steps", [0, 7, 60])
@pytest.mark.parametrize("joined", [False, True])
def test_a_state_of_loaded_arrays_goes_on_exactly_and_so_do_its_heirs(steps, joined, file):
    def loader(lazy):
        frame = ff.from_arrays({"v": stored, "id": IDS}, lazy=lazy).filter(ff.col("id") != 5)
        return shuffled(ff.concat([frame.limit(1), frame]) if joined else frame)

    stored = file.create_dataset("v", data=VALUES, chunks=(50, 8, 16))
    loaded, resumed, heir = loader(False), loader(True), loader(True)
    expected = ids_of(loaded)
    state = {key: value for key, value in loaded.state_dict(steps).items() if key != "blocks"}  # as first released
    expected = (expected + ids_of(loaded) + ids_of(loaded))[steps:]
    assert ids_of(loader(True))[:7] != ids_of(loader(False))[:7]
    resumed.load_state_dict(state)
    found = ids_of(resumed)
    heir.load_state_dict(json.loads(json.dumps(resumed.state_dict())))
    found += ids_of(heir)
    assert found == expected[: len(found)] and len(found) > 100


def test_an_unshuffled_or_foreign_state_loads_nothing_whole(file, monkeypatch):
    stored = file.create_dataset("v", data=VALUES, chunks=(50, 8, 16))
    loaded, resumed = (ff.from_arrays({"v": stored, "id": IDS}, lazy=lazy).batches(100) for lazy in (False, True))
    next(iter(loaded))
    monkeypatch.delattr(LazyArray, "whole")
    resumed.load_state_dict(loaded.state_dict())
    assert flat(ids_of(resumed)) == list(range(100, ROWS))
    other = ff.from_arrays({"v": in_zarr(~VALUES, chunks=(50, 8, 16)), "id": IDS}, lazy=True)
    with pytest.raises(ff.SchemaError, match="other data"):
        shuffled(other).load_state_dict(shuffled(ff.from_arrays({"v": stored, "id": IDS}, lazy=True)).state_dict())


@pytest.mark.parametrize("kind", ["hdf5", "hdf5-gzip"])
def test_an_open_file_cannot_be_pickled_and_a_closed_one_cannot_be_read(kind, file):
    stored = STORED[kind](file, VALUES)
    frame, loaded = ff.from_arrays({"v": stored}, lazy=True), ff.from_arrays({"v": stored})
    with pytest.raises(ff.SchemaError, match=r"'v' is in an open HDF5 file.*read_hdf"):
        pickle.dumps(frame)
    file.close()
    for use in (frame.collect, lambda: list(shuffled(frame)), lambda: ff.from_arrays({"v": stored})):
        with pytest.raises(ff.DataError, match="'v' is in an HDF5 file that has been closed"):
            use()
    assert np.array_equal(pickle.loads(pickle.dumps(loaded)).collect()["v"], VALUES)


def test_a_damaged_or_shortened_array_is_an_error(tmp_path):
    stored = in_zarr(VALUES, tmp_path, chunks=(3000, 8, 16))
    frame = ff.from_arrays({"v": stored}, lazy=True)
    stored.resize((5000, 8, 16))
    with pytest.raises(ff.DataError, match="changed shape"):
        frame.collect()
    (tmp_path / "c/0/0/0").write_bytes(b"damaged")
    with pytest.raises(ff.DataError, match="Rows 0 to 2,999 of column 'v' cannot be read"):
        frame.collect()


def mapped(folder, values):
    np.save(folder / "a.npy", values)
    return np.load(folder / "a.npy", mmap_mode="r")


TABLE = np.arange(400_000, dtype="float64").reshape(-1, 10)
TIMES = np.where(IDS == 1234, np.datetime64("NaT"), IDS.astype("datetime64[s]"))
VIEWS = {
    "windows": lambda _: sliding_window_view(TABLE.ravel(), 64)[:20_000],
    "windows-of-rows": lambda _: sliding_window_view(TABLE, 8, axis=0),
    "windows-backwards": lambda _: sliding_window_view(TABLE[::-1, ::-2], 8, axis=0)[::-1],
    "windows-of-times": lambda _: sliding_window_view(TIMES, 128),
    "broadcast-rows": lambda _: np.broadcast_to(TABLE[0], (100_000, 10)),
    "broadcast-values": lambda _: np.broadcast_to(TABLE[:, :1], (40_000, 30)),
    "transposed": lambda _: TABLE.reshape(10, -1).T,
    "reversed": lambda _: TABLE[::-1, ::-1],
    "column": lambda _: TABLE.ravel()[::-2],
    "map": lambda folder: mapped(folder, TABLE),
    "map-column-major": lambda folder: mapped(folder, np.asfortranarray(TABLE)),
    "map-big-endian": lambda folder: mapped(folder, TABLE.astype(">f8")),
    "map-text": lambda folder: mapped(folder, IDS.astype("U200")),
    "map-field": lambda folder: mapped(folder, np.rec.fromarrays([TABLE.ravel() > 9, TABLE.ravel()]))["f1"],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_not_copied_and_reads_as_its_copy_does(name, tmp_path):
    view = VIEWS[name](tmp_path)
    expected = ff.from_arrays(np.array(view, order="C"))
    next(iter(expected.batches(8)))  # for the imports
    tracemalloc.start()
    frame = ff.from_arrays(view)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < view.nbytes / 20
    assert frame.schema == expected.schema and frame.to_arrow().equals(expected.to_arrow())
    assert pickle.loads(pickle.dumps(frame)).to_arrow().equals(expected.to_arrow())
    loaders = [each.batches(5000, shuffle=True) for each in (frame, expected)]
    for ours, theirs in zip(*loaders, strict=True):
        np.testing.assert_array_equal(ours["value"], theirs["value"])
        assert ours["value"].flags.c_contiguous and ours["value"].flags.writeable
    assert loaders[0].state_dict() == loaders[1].state_dict()


def test_a_vast_view_is_batched_and_pickled_by_its_own_memory():
    frame = ff.from_arrays(sliding_window_view(TABLE, 20_000, axis=0))  # 32 GB
    assert len(pickle.dumps(frame)) < 1.1 * TABLE.nbytes
    (window,) = next(iter(frame.batches(1, shuffle=True, buffer="8MiB")))["value"]
    assert np.array_equal(window.T, TABLE[int(window[0, 0]) // 10 :][:20_000])


@pytest.mark.parametrize(("shape", "chunks"), [((4, 10**6, 10**6), (2, 100, 100)), ((10**10,), (10**10,))])
def test_a_vast_row_or_chunk_is_refused_at_once(shape, chunks):
    with pytest.raises(ff.DataError, match=r"column 'x' is over the limit.*FEEDFRAME_MAX_RECORD_BYTES"):
        ff.from_arrays({"x": zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4")})
