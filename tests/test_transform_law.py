"""For generated plans, a transform gives each row the frame's own value, bit for bit."""

import contextlib
import random
import warnings

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import feedframe as ff
from feedframe import col, fit

ROWS = 60
UNARY = "abs cos digamma erf exp floor lgamma log log1p rsqrt sign sin sqrt square round is_null len to_sparse".split()
# Of columns a, b and c. Those that do not suit the columns drawn are refused, and drawn again.
RECIPES = [
    *(f"a.{name}()" for name in [*UNARY, "sum", "mean", "min", "max", "any", "all", "transpose", "to_dense"]),
    *(f"a {symbol} {other}" for symbol in "+ - * / // % ** < == &".split() for other in ("b", "3", "0.7")),
    *(f"a.dt.{name}()" for name in "year month day weekday hour second".split()),
    *"""a.cast('float32') ; a.cast('float16') ; a.cast('str') ; a.clip(-1, 2) ; a.fill_null(b) ; a.fill_null(0)
    a.nan_to_num() ; ff.where(a > 0, b, c) ; ff.where(a.is_null(), b, None) ; a.hash_bucket(50) ; a.bucketize([0, 1])
    a.is_in([1, 2]) ; a.lookup(['a', 'é b'], unknown=9) ; (a % 3).one_hot(3) ; a.pad(3) ; a.get(0) ; a[-2:] ; a[a > 0]
    a[..., ::-1] ; a.reshape(-1) ; a.sum(-1) ; a.mean(0) ; a.str.upper() ; a.str.split() ; a.str.len_chars() ; a + '!'
    a.dt.truncate('1mo') ; ff.stack([a, b], 'float32') ; ff.hstack([a, b, c], 'float64') ; ff.cross([a, b], 1000)
    """.replace("\n    ", " ; ").split(" ; ")[:-1],
]
FITS = [fit.standardize, fit.quantile_scale, fit.vocabulary, fit.fill, lambda name: fit.quantile_bins(name, 3)]


def stored_rows(rng):
    def some_null(array):
        return array.take(pa.array(np.arange(ROWS), mask=rng.random(ROWS) < 0.15))

    def lists(make, type_, most):
        return pa.array([make(n) for n in rng.integers(most, size=ROWS)], pa.list_(type_))

    words, floats = np.array(["a", "é b", "", "a a c"]), rng.normal(size=ROWS) * 10.0 ** rng.integers(-3, 4, ROWS)
    floats[:4] = np.nan, np.inf, -0.0, 5e-324
    tensors = pa.array(rng.normal(size=(ROWS, 3, 40)).astype("f4").tolist(), pa.list_(pa.list_(pa.float32(), 40), 3))
    columns = {"i": rng.integers(-5, 9, ROWS), "u": rng.integers(0, 256, ROWS, "u1"), "d": floats}
    columns |= {"f": rng.gamma(2, 2, ROWS).astype("f4"), "s": rng.choice(words, ROWS), "b": rng.random(ROWS) < 0.5}
    columns |= {"t": rng.integers(-(10**12), 10**12, ROWS).astype("M8[ms]")}
    columns = {name: pa.array(values) for name, values in columns.items()} | {"m": tensors}
    columns["ids"] = lists(lambda n: rng.integers(9, size=n), pa.int32(), 5)
    columns["xs"] = lists(lambda n: rng.normal(size=n).astype("f4"), pa.float32(), 200)
    return pa.table({name: some_null(array) if rng.random() < 0.6 else array for name, array in columns.items()})


def extended(frame, choose, name):
    a, b, c = choose.choices(frame.columns, [(n != "row") + 2 * n.startswith("new") for n in frame.columns], k=3)
    match choose.randrange(30):
        case 0:
            return frame.assign({name: fit.Fitted.fit(frame, y=choose.choice(FITS)(a))["y"]})
        case 1:
            table = {a: np.arange(4), name: [0.5, None, 2.0, 3.0], f"{name} words": [["a"], [], None, ["b", "c"]]}
            return frame.join(table, a, how=choose.choice(["left", "inner"]))
        case 2:
            return frame.rename({a: b, b: a})
    value = eval(choose.choice(RECIPES), {"a": col(a), "b": col(b), "c": col(c), "ff": ff})
    return frame.assign({choose.choice([name, name, name, a]): value})


def generated(frame, choose):
    """It keeps the column "row" as it is."""
    steps = 0
    while steps < 25:
        with contextlib.suppress(ff.FeedframeError), warnings.catch_warnings(action="ignore"):
            longer = extended(frame, choose, f"new {steps}")
            if len(longer.to_arrow()) > 5:
                frame, steps = longer, steps + 1
    return frame


def bits(value):
    if scipy.sparse.issparse(value):
        return bits(value.data), value.indices.tolist()
    if isinstance(value, ff.RaggedArray):
        return [bits(each) for each in value]
    array = np.asarray(value)
    return (array.dtype, array.shape, array.tobytes()) if array.dtype.kind not in "OUS" else repr(array.tolist())


@pytest.mark.parametrize("seed", range(25))
def test_each_request_gets_the_bits_that_its_row_had(seed, tmp_path):
    table = stored_rows(np.random.default_rng(seed))
    ff.from_arrow(table).write_parquet(tmp_path / "rows.parquet")
    frame = generated(ff.read_parquet(tmp_path / "rows.parquet").with_index("row"), random.Random(seed))
    integers = [name for name in frame.columns if str(frame.schema[name].dtype)[:3] in ("int", "uin", "boo")]
    frame = frame.assign({name: col(name).fill_null(False) for name in integers})
    frame.drop("row").transform().save(tmp_path / "transform.json")
    transforms = [frame.drop("row").transform(), ff.Transform.load(tmp_path / "transform.json")]
    requests = table.to_pylist()
    for batch in frame.batches(17, shuffle=True):
        numbers = batch.pop("row")
        together = transforms[1]([requests[number] for number in numbers])
        assert {name: bits(v) for name, v in together.items()} == {name: bits(v) for name, v in batch.items()}
        for place, number in enumerate(numbers):
            alone = transforms[number % 2](requests[number])
            own = {name: v[[place]] if scipy.sparse.issparse(v) else v[place] for name, v in batch.items()}
            assert {name: bits(v) for name, v in alone.items()} == {name: bits(v) for name, v in own.items()}
