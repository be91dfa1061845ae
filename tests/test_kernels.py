"""The quick paths of expressions give what the plain ones do, for any number of rows."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import feedframe as ff
from feedframe import col
from feedframe.expr.binding import Evaluator, bind
from feedframe.expr.categories import bind_hash_bucket
from feedframe.expr.context import Occasion, RowContext

X, Y = col("x"), col("y")
FUNCTIONS = "abs sign reciprocal square sqrt rsqrt exp log log1p ceil floor cos sin lgamma digamma erf erfc".split()
EXPRESSIONS = [
    *(getattr(X, name)() for name in FUNCTIONS),
    *(X + Y, X * Y, X / Y, X // Y, X % Y, X**Y, X**2, X**0.5, X**1.7, 1.3**Y, (X - 0.1) / 0.3),
    *(X.clip(0), X.clip(None, 0), X.clip(Y), X.round(2), ff.where(X > Y, X, 0), X.cast("float64")),
]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2, np.inf, -np.inf, 1e-40, np.nan]


def evaluator(expression, columns):
    evaluate = Evaluator(bind([expression], ff.from_arrays(columns).schema))
    return lambda x, y: evaluate({"x": x, "y": y}, RowContext(len(x), Occasion(), None, None))[0]


@pytest.mark.parametrize("shapes", [((), ()), ((1,), (1,)), ((3,), ()), ((20,), (20,))], ids=str)
@pytest.mark.parametrize("dtypes", ["ee", "ff", "dd", "fd", "hf"])
def test_a_row_has_the_same_bits_alone_as_among_others(dtypes, shapes):
    rng, rows = np.random.default_rng(0), 70
    x = rng.normal(size=(rows, *shapes[0])) * 10.0 ** rng.integers(-2, 4, (rows, *shapes[0]))
    x.flat[: 2 * len(SPECIAL)] = SPECIAL * 2
    y = rng.choice([2, 0.5, -1, 0.0, -0.0, 1.7], (rows, *shapes[1]))
    with np.errstate(all="ignore"):
        x, y = x.astype(dtypes[0]), y.astype(dtypes[1])
    for expression in EXPRESSIONS:
        compute = evaluator(expression, {"x": x, "y": y})
        whole = compute(x, y).tobytes()
        for size in (1, 9):
            pieces = [compute(x[start : start + size], y[start : start + size]) for start in range(0, rows, size)]
            assert np.concatenate(pieces).tobytes() == whole, (expression, size)
        assert compute(np.repeat(x, 3, 0)[::3], np.repeat(y, 3, 0)[::3]).tobytes() == whole, expression


def integers_of_every_length(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [sign * (10**power + step) for sign, power, step in itertools.product((1, -1), range(20), (-1, 0, 1))]
    drawn = rng.integers(limits.min, limits.max, 300, dtype) >> rng.integers(0, limits.bits, 300, dtype)
    return np.array([n for n in (*edges, limits.min, limits.max, *drawn) if limits.min <= n <= limits.max], dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("salt", [None, "a", "long " * 8, "longer " * 10])
def test_an_integer_hashes_as_its_text(dtype, salt):
    numbers = integers_of_every_length(dtype)
    texts = [f"{salt}:{number}" if salt else str(number) for number in numbers]
    hashed = {"a": X._call("hash_bucket", bind_hash_bucket, n=2**62, salt=salt), "b": Y.hash_bucket(2**62)}
    result = ff.from_arrays({"x": numbers, "y": texts}).select(hashed).collect()
    np.testing.assert_array_equal(result["a"], result["b"])


@pytest.mark.parametrize("n", [1, 2, 3, 1000, 2**20, 2**32 - 1, 2**32 + 1, 2**62 + 1, 2**63 - 1])
def test_buckets_are_remainders_of_tensorflows_fingerprint(tf, n):
    numbers = integers_of_every_length("int64")
    words = tf.fingerprint([str(number) for number in numbers]).numpy().view(np.uint64).ravel()
    buckets = ff.from_arrays({"x": numbers}).select(y=X.hash_bucket(n)).collect()["y"]
    assert buckets.tolist() == [word % n for word in words.tolist()]


@pytest.mark.parametrize("rows", [0, 1, 511, 3001])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64", "complex128", "datetime64[s]"])
def test_stack_equals_numpys(dtype, shape, rows):
    arrays = np.random.default_rng(0).integers(-3, 99, (5, rows, *shape)).astype(dtype)
    stacked = ff.from_arrays(dict(zip("abcde", arrays))).select(y=ff.stack(list("abcde"))).collect()["y"]
    np.testing.assert_array_equal(stacked, np.stack(arrays, 1), strict=True)


def test_stack_keeps_nulls_and_constants_in_many_rows():
    x = [None if row % 7 == 0 else row for row in range(2000)]
    stacked = ff.from_arrays({"x": pa.array(x)}).select(y=ff.stack([X, ff.lit(5), X.fill_null(-1)]))
    assert stacked.to_arrow()["y"].to_pylist() == [[value, 5, value or -1] for value in x]


def test_a_bad_value_is_reported_in_the_first_column_that_needs_it():
    narrow = X.cast("float32")
    frame = ff.from_arrays({"x": [1.0, np.inf, 1e300]}).select(a=X + 1, b=ff.lit(2), c=narrow * 2, d=narrow)
    with pytest.raises(ff.DataError, match=r"row 2.*'c'.*too large for float32"):
        frame.collect()
