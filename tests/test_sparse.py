import numpy as np
import pytest
import scipy.sparse

import feedframe as ff
from feedframe import col

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(1, 9, (200, 12)) * (RANDOM.random((200, 12)) < 0.3) for _ in range(2))
FRAME = ff.from_arrays(
    {"a": scipy.sparse.csr_array(A), "b": scipy.sparse.coo_array(B), "dense": B, "s": np.arange(200)}
)


def test_rows_stay_aligned_through_filter_split_and_shuffle():
    lists = [[n] * (n % 3) for n in range(200)]
    frame = ff.from_arrays({"a": scipy.sparse.csr_array(A), "r": lists, "s": np.arange(200)}).filter(col("s") % 5 != 0)
    seen = []
    for side in frame.split("s", 0.5):
        for batch in side.batches(7, shuffle=True, buffer=4096):
            assert isinstance(batch["a"], scipy.sparse.csr_array) and batch["a"].indices.dtype == np.int64
            batch["a"].check_format()
            np.testing.assert_array_equal(batch["a"].toarray(), A[batch["s"]])
            assert batch["r"].to_list() == [lists[n] for n in batch["s"]]
            seen += batch["s"].tolist()
    assert sorted(seen) == [n for n in range(200) if n % 5]
    assert list(frame.filter(col("s") < 0).batches(7)) == []
    assert frame.filter(col("s") < 0).collect()["a"].shape == (0, 12)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (col("a") + col("b"), A + B),
        (col("a") - 2 * col("b"), A - 2 * B),
        (col("a") * col("b"), A * B),
        (col("a") > col("b"), A > B),
        (col("a") * col("s"), A * np.arange(200)[:, None]),
        (col("a") * col("dense"), A * B),
        (col("a") / np.arange(1, 13), A / np.arange(1, 13)),
        (col("a").log1p(), np.log1p(A)),
        (col("a") + 1, A + (A != 0)),
        (col("dense").to_sparse(), B),
        (col("a").to_dense(-1).to_sparse(strip=-1), A),
        (col("a").cast("float64").to_dense(np.nan).to_sparse(np.nan), A),
    ],
)
def test_arithmetic_stays_sparse(expression, expected):
    result = FRAME.select(y=expression).collect()["y"]
    assert result.nnz <= np.count_nonzero(A | B)
    np.testing.assert_array_equal(result.toarray(), expected)


def test_a_huge_vector_is_never_densified():
    frame = ff.from_arrays({"i": [[10**15, 3], [], None], "v": [[1.5, 2.5], [], None]})
    vectors = ff.sparse("i", "v", 2**60)
    (batch,) = frame.select(y=vectors + vectors * 2).batches(3)
    assert (batch["y"].shape, batch["y"].indices.tolist(), batch["y"].data.tolist()) == (
        (3, 2**60),
        [3, 10**15],
        [7.5, 4.5],
    )
    with pytest.raises(ff.SchemaError, match="to_dense"):
        FRAME.select(y=col("a") + col("dense"))


def test_lists_of_one_length_may_have_been_inferred_as_dense():
    frame = ff.from_arrays({"i": [[2, 0]], "v": [[1, 2]], "j": [1], "w": [5]})
    batch = frame.select(x=ff.sparse("i", "v", 3).to_dense(), y=ff.sparse("j", "w", 3).to_dense()).collect()
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[2, 0, 1]], [[0, 5, 0]])


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([4, 4], "4 appears twice"),
        ([0, 5], "5 is no index"),
        ([-1, 2], "-1 is no index"),
        ([1], "there are 1 indices but 2 values"),
    ],
)
def test_bad_indices_name_their_record(tmp_path, indices, message):
    ff.from_arrays({"i": [[], indices, [0, 1, 2]], "v": [[], [1, 2], [1, 2, 3]]}).write_tfrecord(tmp_path / "a")
    with pytest.raises(ff.DataError, match=rf"a, record 1 at byte \d+, column 'y': {message}"):
        ff.read_tfrecord(tmp_path).select(y=ff.sparse("i", "v", 5)).collect()


def test_padded_batches_are_as_wide_as_their_longest_row():
    lists = [list(range(n % 11)) for n in range(100)]
    frame = ff.from_arrays({"ids": lists, "words": [list(map(str, row)) for row in lists]}).with_index()
    for batch in frame.batches(3, shuffle=True, pad={"ids": -1, "words": "<pad>"}):
        rows = [lists[n] for n in batch["index"]]
        width = max(map(len, rows))
        assert batch["ids"].tolist() == [row + [-1] * (width - len(row)) for row in rows]
        assert batch["words"].tolist() == [[*map(str, row), *["<pad>"] * (width - len(row))] for row in rows]
        assert batch["ids_length"].tolist() == list(map(len, rows))
        assert batch["ids"].flags.c_contiguous and batch["ids"].flags.writeable
