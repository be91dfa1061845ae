"""ff.random: what a draw depends on, and where it is refused. The laws run it over every source."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

import feedframe as ff
from feedframe import col

IDS = ff.from_arrays({"id": np.arange(20_000)})
NOISY = IDS.limit(100).assign(r=ff.random("r"))


def drawn(dataset, **options):
    return np.concatenate([batch["r"] for batch in dataset.batches(1000, **options)])


def test_draws_are_uniform_and_independent():
    frame = IDS.select(r=ff.random("a", 2), other=ff.random("b"))
    first, second = drawn(frame, epochs=2).reshape(2, -1, 2)
    streams = [*first.T, *second.T, drawn(frame, seed=1)[:, 0], frame.collect()["other"], np.roll(first[:, 0], 1)]
    assert first.dtype == np.float32 and 0 <= first.min() < first.max() < 1
    assert all(stats.kstest(stream, "uniform").pvalue > 0.001 for stream in streams)
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 0.03


def test_the_draws_never_change():
    loader = ff.concat([NOISY, NOISY]).assign(s=ff.random("é", (2, 1))).batches(200, seed=2**64 - 1)
    loader.set_epoch(7)
    (batch,) = loader
    assert (np.append(batch["r"][[0, 199]], batch["s"][150]) * 2**24).tolist() == [365963, 12936950, 10752523, 13404175]


def test_a_row_keeps_its_draw_through_filters_and_outside_a_loader():
    assert np.array_equal(
        IDS.filter(col("id") % 2 > 0).select(r=ff.random("r")).limit(50).collect()["r"], drawn(NOISY)[1::2]
    )


def test_each_part_of_a_concat_and_each_pass_of_a_mixture_draws_anew():
    assert len(set(drawn(ff.concat([NOISY, NOISY])))) == 200
    mixture = ff.mix([NOISY, NOISY], [3, 1], rows=800)
    whole = drawn(mixture, shuffle=True, epochs=2)
    assert len(set(whole)) > 1595
    assert sorted(whole) == sorted(
        np.concatenate([drawn(mixture, shuffle=True, epochs=2, shard=(r, 3)) for r in range(3)])
    )


def test_a_state_holds_the_seed_though_it_is_not_shuffled():
    loader = NOISY.batches(10, seed=4)
    list(islice(loader, 2))
    with pytest.raises(ff.SchemaError, match="seed=4"):
        NOISY.batches(10).load_state_dict(loader.state_dict())
    NOISY.drop("r").batches(10).load_state_dict(NOISY.drop("r").batches(10, seed=4).state_dict())


@pytest.mark.parametrize(
    "decide",
    [
        lambda: IDS.filter(ff.random("r") < 0.5),
        lambda: NOISY.rename({"r": "s"}).assign(t=col("s") * 2).with_index().filter(col("t") < 1),
        lambda: ff.concat([NOISY]).filter(col("r") < 0.5),
        lambda: NOISY.map_batches(lambda batch: {"x": batch["r"]}).filter(col("x") < 0.5),
        lambda: NOISY.split((col("r") * 100).floor().cast("int64"), 0.5),
        lambda: IDS.select(r=ff.random("r", 3)).pack("r", 4),
        lambda: IDS.batches(4, bucket_by=(ff.random("r") < 0.5).cast("int8")),
    ],
)
def test_a_draw_decides_no_rows(decide):
    with pytest.raises(ff.SchemaError, match="random"):
        decide()


def test_other_columns_still_do():
    assert NOISY.filter(col("id") < 9).count() == NOISY.assign(r=col("id")).filter(col("r") < 9).count() == 9


@pytest.mark.parametrize("keep", ["materialize", "write_parquet", "write_tfrecord"])
def test_keeping_the_draws_warns(tmp_path, keep):
    with pytest.warns(ff.FeedframeWarning, match="'r' are kept as they are for seed 0"):
        getattr(NOISY, keep)(*[tmp_path / "out"] * (keep != "materialize"))
