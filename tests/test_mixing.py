"""How well sorted data is shuffled. A uniform shuffle puts 47.4 of 100 labels in a batch of 64."""

import gzip
import warnings

import numpy as np
import pytest

import feedframe as ff

ROWS = 200_000


def write_sorted(folder, files, compress=bytes):
    for number, labels in enumerate(np.array_split(np.arange(ROWS) * 100 // ROWS, files)):
        text = "label,filler\n" + "".join(f"{label},{'x' * 96}\n" for label in labels)
        (folder / f"{number:03}.csv").write_bytes(compress(text.encode()))
    return ff.read_csv(folder).select("label")


def distinct_labels(loader):
    return [len(np.unique(batch["label"])) for batch in loader if len(batch["label"]) == 64]


@pytest.mark.parametrize("buffer", [2_000_000, 2_065_000])  # a tenth of the data; the second just exceeds 30 windows
@pytest.mark.parametrize("ranks", [1, 8])
def test_sorted_plain_files_are_well_mixed_to_the_end(tmp_path, buffer, ranks):
    frame = write_sorted(tmp_path, 4)
    with warnings.catch_warnings(action="error"):
        for rank in range(ranks):
            counts = distinct_labels(frame.batches(64, shuffle=True, buffer=buffer, shard=(rank, ranks)))
            assert np.mean(counts) >= 46
            assert np.mean(counts[-20:]) >= 44


def test_many_compressed_files_mix_as_well_on_eight_ranks_as_on_one(tmp_path):
    frame = write_sorted(tmp_path, 512, gzip.compress)
    with warnings.catch_warnings(action="error"):
        one = np.mean(distinct_labels(frame.batches(64, shuffle=True, buffer=2_000_000)))
        eight = np.mean(distinct_labels(frame.batches(64, shuffle=True, buffer=2_000_000, shard=(3, 8))))
    assert min(one, eight) > 30
    assert eight > 0.9 * one


def test_a_few_compressed_files_give_one_warning(tmp_path):
    loader = write_sorted(tmp_path, 3, gzip.compress).batches(1024, shuffle=True, buffer=2_000_000, epochs=2)
    with pytest.warns(ff.FeedframeWarning, match="only 3 places.*convert --shuffle") as caught:
        list(loader)
    assert len(caught) == 1
