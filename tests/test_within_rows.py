"""Reductions, indexing, `transpose` and `hstack`, against plain Python and NumPy on one row at a time."""

import datetime
import itertools
import json
import pickle
import random
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import feedframe as ff
from feedframe import col
from feedframe.expr import as_json
from feedframe.schema import depth_of, item_of

x = col("x")
REDUCTIONS = "sum mean min max any all".split()
LEAVES = {
    "int": (pa.int16(), lambda r: r.randint(-3, 3)),
    "float": (pa.float64(), lambda r: r.randint(-8, 8) / 4),
    "bool": (pa.bool_(), lambda r: r.random() < 0.5),
    "text": (pa.string(), lambda r: r.choice(["", "a", "é", "long one"])),
}
LAYOUTS = [(0, (4,)), (0, (2, 3)), (0, (3, 1, 2)), (1, ()), (1, (3,)), (1, (2, 2)), (2, ()), (2, (2,)), (3, ())]
every_layout = pytest.mark.parametrize(("depth", "shape"), LAYOUTS)


def generated(r, kind, depth, shape, rows=7):
    """Rows as Python lists, and as a column that starts inside its buffers."""
    type_, leaf = LEAVES[kind]
    gaps = r.choice([0, 0.2, 0.6])

    def tensor(shape):
        return [tensor(shape[1:]) for _ in range(shape[0])] if shape else None if r.random() < gaps else leaf(r)

    def row(depth):
        if not depth:
            return tensor(shape)
        return None if r.random() < gaps / 2 else [row(depth - 1) for _ in range(r.choice([0, 1, 2, 3, 5]))]

    for size in reversed(shape):
        type_ = pa.list_(type_, size)
    for _ in range(depth):
        type_ = pa.list_(type_)
    made = [row(depth) for _ in range(rows + 1)]
    return made[1:], pa.array(made, type_)[1:]


def nothing(depth, shape):
    return None if depth else np.full(shape, None).tolist()


def computed(expression, **columns):
    """Of the expression as it is saved and loaded. A missing tensor is spelled out, as one of nulls."""
    expression = as_json.from_json(json.loads(json.dumps(as_json.to_json(expression))))
    frame = ff.from_arrow(pa.table(columns)).select(y=expression)
    table, type_ = frame.to_arrow(), frame.schema["y"]
    table.validate(full=True)

    def spelled(value, depth):
        if value is None:
            return nothing(depth, item_of(type_).shape)
        return [spelled(item, depth - 1) for item in value] if depth else value

    return [spelled(row, depth_of(type_)) for row in table["y"].to_pylist()]


def values(expression, **columns):
    return ff.from_arrays(columns).select(y=expression).to_arrow()["y"].to_pylist()


def reduced(row, function, axes, depth, shape):
    if depth and 0 not in axes:
        return row and [reduced(item, function, [axis - 1 for axis in axes], depth - 1, shape) for item in row]
    inner = [axis - depth for axis in axes if axis >= depth]
    result = np.full([size for axis, size in enumerate(shape) if axis not in inner], None)
    if depth and row is None:
        return result.tolist()
    items = [row]
    for _ in range(depth):
        items = [item for each in items for item in each or []]
    pool = np.moveaxis(np.array(items, object).reshape(-1, *shape), [0, *np.add(inner, 1)], range(-len(inner) - 1, 0))
    for place in np.ndindex(result.shape):
        known = [value for value in pool[place].flat if value is not None]
        if known or (depth and function in ("sum", "any", "all")):
            result[place] = getattr(np, function)(known).item()
    return result.tolist()


@every_layout
def test_reductions_over_any_axes(depth, shape):
    r, rank = random.Random(f"{depth}{shape}"), depth + len(shape)
    for function, count in itertools.product(REDUCTIONS, range(1, rank + 1)):
        for axes in itertools.combinations(range(rank), count):
            rows, column = generated(r, r.choice(["int", "float", "bool"]), depth, shape)
            given = None if count == rank and r.random() < 0.5 else [axis - r.choice([0, rank]) for axis in axes]
            expression = getattr(x, function)(axis=given)
            if set(range(axes[0], depth)) <= set(axes):
                expected = [reduced(row, function, axes, depth, shape) for row in rows]
                assert computed(expression, x=column) == expected, (expression, rows)
            else:
                with pytest.raises(ff.SchemaError, match="must be reduced with it"):
                    computed(expression, x=column)


@pytest.mark.parametrize("dtype", "bool int8 uint8 int64 uint64 float16 float32 float64 complex64 m8[ms] M8[D]".split())
def test_reductions_have_numpys_dtypes(dtype):
    array = np.random.default_rng(0).integers(0, 120, (5, 3, 4)).astype(dtype)
    functions = {"c": REDUCTIONS[:2], "m": REDUCTIONS[:4], "M": REDUCTIONS[2:4]}.get(array.dtype.kind, REDUCTIONS)
    for function in functions:
        found = ff.from_arrays({"x": array}).select(y=getattr(x, function)(-1)).collect()["y"]
        np.testing.assert_array_equal(found, getattr(array, function)(-1), strict=True)


def test_reductions_at_the_edges():
    np.testing.assert_equal(values(x.max(), x=[[1.0, np.nan], [-np.inf], [None, 2.0]]), [np.nan, -np.inf, 2])
    assert values(x.sum(), x=[[2**63 - 1, 1], []]) == [-(2**63), 0]
    assert values(x.mean(), x=[[2**63 - 1] * 2, []]) == [2.0**63, None]
    assert values(x.sum(), x=np.float32([[2**24, 1, 1, 1, 1]])) == [2**24 + 4]
    assert values(x.sum(), x=np.zeros((2, 0))) == [0, 0] and values(x.min(), x=np.zeros((2, 0))) == [None, None]
    assert values(x.min(), x=np.array([["NaT", "1960-01-01"], ["NaT"] * 2], "M8[D]")) == [
        datetime.date(1960, 1, 1),
        None,
    ]
    assert values(x.mean(), x=np.array([["NaT", 2, 6]], "m8[s]")) == [datetime.timedelta(seconds=4)]


def test_a_mean_of_durations_is_exact_though_their_sum_does_not_fit():
    ticks = np.random.default_rng(0).integers(-(2**63) + 1, 2**63, (50, 7))
    ticks[:3] = [[2**63 - 1], [-(2**63) + 1], [-1]]
    found = ff.from_arrays({"x": ticks.view("m8[ns]")}).select(y=x.mean()).collect()["y"]
    assert found.view("i8").tolist() == [int(Fraction(sum(row), 7)) for row in ticks.tolist()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rows_bits_do_not_depend_on_its_neighbours(dtype):
    rng = np.random.default_rng(1)

    def noise(*shape):
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-6, 6, shape)).astype(dtype)

    offsets = np.cumsum([0, 1, 0, 7, 8, 129, 100_000, 200_000, 1000, 0])  # more than is widened at once
    flat = pa.array(noise(offsets[-1]), mask=np.arange(offsets[-1]) == 3)
    frame = ff.from_arrays(
        {
            "l": pa.LargeListArray.from_arrays(offsets, flat),
            "t": np.asfortranarray(noise(9, 150, 20)),
            "v": ff.RaggedArray(noise(2700, 3), np.arange(10) * 300),
        }
    )
    t = col("t")
    parts = [(col("l"), None), (t, None), (t, 0), (t, 1), (t.transpose(), 1), (t[::-1].log1p(), 0), (col("v"), 0)]
    results = {f"{f}{n}": getattr(part, f)(axis) for f in REDUCTIONS[:4] for n, (part, axis) in enumerate(parts)}
    results["logs"] = t[::-1, 3].abs().log()
    together = frame.select(results).collect()
    for row in range(9):
        alone = ff.from_arrow(frame.to_arrow().slice(row, 1)).select(results).collect()
        assert [name for name in results if alone[name].tobytes() != together[name][row].tobytes()] == []
    exact = [np.nansum(flat[a:b].to_numpy(False), dtype=np.longdouble) for a, b in itertools.pairwise(offsets)]
    np.testing.assert_allclose(together["sum0"], np.array(exact, dtype), rtol=1e-7 if dtype == "float32" else 1e-11)


def any_slice(r):
    bounds = [None, None, -(2**62), -6, -2, -1, 0, 1, 2, 6, 2**63 - 1]
    return slice(r.choice(bounds), r.choice(bounds), r.choice([None, None, 1, 2, -1, -2, 3, 2**62, -(2**62)]))


def indexed(row, key, depth, shape):
    if not depth:
        return np.array(np.array(row, object).reshape(shape)[key], object).tolist()
    first, rest = key[0], key[1:]
    missing = nothing(sum(not isinstance(e, int) for e in rest[: depth - 1]), np.zeros(shape)[rest[depth - 1 :]].shape)

    def item(place):
        return indexed(row[place], rest, depth - 1, shape) if row and -len(row) <= place < len(row) else missing

    if isinstance(first, int):
        return item(first)
    return None if row is None else list(map(item, range(len(row))[first] if isinstance(first, slice) else first))


@every_layout
def test_indexing(depth, shape):
    r, rank, checked = random.Random(f"{depth}{shape}"), depth + len(shape), 0
    for _ in range(60):
        sizes = [4] * depth + list(shape)
        key = [r.randrange(-size, size) if r.random() < 0.3 else any_slice(r) for size in sizes]
        if r.random() < 0.4:
            axis = r.randrange(rank)
            key[axis] = [r.randrange(-sizes[axis], sizes[axis]) for _ in range(r.randrange(4))]
            if axis >= depth and r.random() < 0.5:
                key[axis] = [r.random() < 0.6 for _ in range(sizes[axis])]
        written = list(key)
        if r.random() < 0.4:
            start, stop = sorted([r.randint(0, rank), r.randint(0, rank)])
            key[start:stop] = [slice(None)] * (stop - start)
            written[start:stop] = [] if stop == rank and r.random() < 0.5 else [...]
        rows, column = generated(r, r.choice(list(LEAVES)), depth, shape)
        try:
            expression = x[tuple(written)]
        except ff.SchemaError as error:
            assert "brackets of its own" in str(error)
            continue
        expected = [indexed(row, tuple(key), depth, shape) for row in rows]
        assert computed(expression, x=column) == expected, (expression, rows)
        checked += 1
    assert checked > 45


@every_layout
def test_a_mask_cuts_its_last_axis(depth, shape):
    r = random.Random(f"{depth}{shape}")

    def mask_for(row, axes):
        if not axes:
            return r.choice([True, True, False, None])
        return None if r.random() < 0.1 else [mask_for(item, axes - 1) for item in row or []]

    def cut(row, mask, axes, level=0):
        is_null_tensor = level >= depth and all(value is None for value in np.array(row, object).flat)
        if row is None or mask is None or is_null_tensor:
            return None
        if axes == 1:
            return [item for item, keep in zip(row, mask) if keep]
        return [cut(item, each, axes - 1, level + 1) for item, each in zip(row, mask)]

    type_ = pa.bool_()
    for axes in range(1, depth + len(shape) + 1):
        type_ = pa.list_(type_)
        for kind in LEAVES:
            rows, column = generated(r, kind, depth, shape)
            masks = [mask_for(row, axes) for row in rows]
            found = computed(x[col("m")], x=column, m=pa.array(masks, type_))
            assert found == [cut(row, mask, axes) for row, mask in zip(rows, masks)], (rows, masks)


def test_masks_of_a_fixed_length():
    assert values(x[x > 1], x=np.array([[1, 2], [3, 4]])) == [[2], [3, 4]]
    assert (
        values(x[[True, False]], x=[[1, 2], None]) == values(x[ff.lit([True, False])], x=[[1, 2], None]) == [[1], None]
    )
    with pytest.raises(ff.DataError, match="row 1, column 'y': the list has 1 items, but the mask has 2"):
        values(x[[True, False]], x=[[1, 2], [3]])
    with pytest.raises(ff.DataError, match="row 1, column 'y': the lists differ in length"):
        values(x[col("m")], x=[[1], [2, 3]], m=[[True], [True]])


def test_a_key_is_copied_spelled_and_pickled():
    positions = np.array([1, 0])
    expression = x[..., positions][np.int8(0), -50:, ::2]
    positions[0] = 9
    assert repr(pickle.loads(pickle.dumps(expression))) == "col('x')[..., [1, 0]][0, -50:, ::2]"
    assert values(x[range(2)], x=[[1, 2, 3]]) == values(x[pa.array([0, 1])], x=[[1, 2, 3]]) == [[1, 2]]
    for iterate in (list, lambda expression: 1 in expression):
        with pytest.raises(TypeError, match="not iterable"):
            iterate(x)


@pytest.mark.parametrize("dtype", ["int8", "float32", "bool"])
def test_sparse_vectors_act_as_dense_ones(dtype):
    rng, r = np.random.default_rng(2), random.Random(2)
    dense = (rng.integers(1, 4, (12, 40)) * (rng.random((12, 40)) < np.linspace(0, 1.1, 12)[:, None])).astype(dtype)
    dense[::2] *= np.array(-1).astype(dtype)
    frame = ff.from_arrays({"x": scipy.sparse.csr_array(dense)})
    for function in REDUCTIONS:
        found = frame.select(y=getattr(x, function)()).collect()["y"]
        np.testing.assert_array_equal(found, getattr(dense, function)(axis=1), strict=True)
    lists = [rng.integers(-40, 40, 30), [3, 3, 8], rng.random(40) < 0.3]
    for key in [0, -1, 17, *lists, *(any_slice(r) for _ in range(40))]:
        if dense[:, key].size:
            found = frame.select(y=x[key]).collect()["y"]
            assert isinstance(key, int) or found.has_canonical_format
            np.testing.assert_array_equal(
                found if isinstance(key, int) else found.toarray(), dense[:, key], strict=True
            )


def test_sparse_vectors_with_nulls_and_of_any_size():
    size = 2**62
    columns = {"at": [[1, size - 1], None, []], "value": [[None, 8.0], None, []]}
    vector = ff.sparse("at", "value", size)
    assert values(vector[1], **columns) == [None, None, 0] and values(vector[-1], **columns) == [8, None, 0]
    assert values(vector[[-1, 5, 1]].mean(), **columns) == [4, None, 0]
    assert values(vector[::-1][:2].to_dense(), **columns) == [[8, 0], None, [0, 0]]


@pytest.mark.parametrize("kind", ["int", "text"])
def test_transpose(kind):
    rows, column = generated(random.Random(3), kind, 0, (2, 3, 4))
    for axes in [None, (-1, 0, 1), *itertools.permutations(range(3))]:
        expected = [np.array(row, object).transpose(axes).tolist() for row in rows]
        assert computed(x.transpose(axes), x=column) == computed(x.transpose(*axes or ()), x=column) == expected
    rows, column = generated(random.Random(4), kind, 1, (2, 3))
    expected = [row and [np.array(item, object).T.tolist() for item in row] for row in rows]
    assert computed(x.transpose(0, 2, 1), x=column) == expected


@pytest.mark.parametrize("seed", range(30))
def test_hstack(seed):
    r = random.Random(seed)
    kinds, dtype = r.choice([(["int", "float", "bool"], "float32"), (["int", "bool"], None), (["text"], None)])
    layouts = r.choices([(0, ()), (0, ()), (0, (1,)), (0, (3,)), (1, ())], k=r.randint(1, 6))
    made = {f"c{number}": generated(r, r.choice(kinds), *layout) for number, layout in enumerate(layouts)}
    expected = []
    for row in zip(*(rows for rows, _ in made.values())):
        pieces = [[value] if layout == (0, ()) else value for value, layout in zip(row, layouts)]
        expected.append([value for piece in pieces for value in piece or ()])
    assert computed(ff.hstack(list(made), dtype), **{name: column for name, (_, column) in made.items()}) == expected


def test_hstack_takes_a_fit_and_names_a_value_that_does_not_fit():
    frame = ff.from_arrays({"a": [1, 3], "b": [2, 300], "v": np.array([[0, 5], [2, 9]])})
    fitted = ff.fit.Fitted.fit(frame, a=ff.fit.standardize("a"), v=ff.fit.standardize("v"))
    found = frame.select(y=ff.hstack(fitted)).collect()["y"]
    np.testing.assert_array_equal(found, np.float32([[-1] * 3, [1] * 3]), strict=True)
    with pytest.raises(ff.DataError, match="row 1, column 'y': 300 does not fit int8"):
        frame.select(y=ff.hstack(["a", "b", "v"], "int8")).collect()


@every_layout
def test_no_rows(depth, shape):
    _, column = generated(random.Random(5), "float", depth, shape, rows=0)
    for expression in (x.mean(), x.any(-1), x[0], x[1:], x[::-1], x[[0, 1]], x[..., 0], x[x > 0]):
        assert computed(expression, x=column) == []


def test_the_last_fifty_items_of_a_history_are_batched():
    histories = [list(range(length)) for length in (0, 49, 50, 51, 400)]
    frame = ff.from_arrays({"history": histories}).assign(history=col("history")[-50:])
    assert [row for batch in frame.batches(2) for row in batch["history"].to_list()] == [h[-50:] for h in histories]


def test_one_vocabulary_serves_a_scalar_and_a_list(tmp_path):
    frame = ff.from_arrays({"item": ["b", "a", "b"], "history": [["a", "c", None], [], ["b"]]})
    for column, c in (("item", 0), (ff.hstack(["item", "history"]), 3)):
        ff.fit.Fitted.fit(frame, item=ff.fit.vocabulary(column)).save(tmp_path / "fit", overwrite=True)
        fitted = ff.fit.Fitted.load(tmp_path / "fit")
        shared = frame.assign({name: fitted.apply("item", name) for name in ("item", "history")})
        assert shared.to_arrow().to_pydict() == {"item": [1, 2, 1], "history": [[2, c, None], [], [1]]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: col("n").mean(), r"single value.*ff\.fit"),
        (lambda: col("words").max(), "needs real numbers or times"),
        (lambda: col("m").sum(2), "no axis 2"),
        (lambda: col("m").sum((0, -2)), "named twice"),
        (lambda: col("m").sum(()), "needs an axis"),
        (lambda: col("m").sum("rows"), "An axis must be an integer"),
        (lambda: col("n")[0], "use filter or limit"),
        (lambda: col("words")[0][:2], r"\.str\.slice"),
        (lambda: col("m")[:, 0, 0], "at most 2 indices, not 3"),
        (lambda: col("m")[2], "has no item 2"),
        (lambda: col("m")[:, [0, -4]], "has no item -4"),
        (lambda: col("m")[[True]], "the mask has 1"),
        (lambda: col("m")[[0], [1]], "brackets of its own"),
        (lambda: col("m")[0, :, [1]], "brackets of its own"),
        (lambda: col("m")[..., ...], "one ellipsis"),
        (lambda: col("m")[::0], "cannot be 0"),
        (lambda: col("m")[: col("n")], "bound of a slice must be an integer"),
        (lambda: col("m")[None], "reshape"),
        *((lambda key=key: col("m")[key], "An index is") for key in ("a", 1.0, True, {0}, [[0]], [0, [1]], [col("n")])),
        (lambda: col("m")[col("n")], "list of bools"),
        (lambda: col("m")[col("n") > 0], "list of bools"),
        (lambda: col("m")[col("m")[0] > 0], "does not fit"),
        (lambda: col("m")[col("m") > 0, 0], "stands alone"),
        (lambda: col("s")[3:], "chooses nothing"),
        (lambda: col("s")[col("s") > 0], "cut by a constant"),
        (lambda: col("m").transpose(0), "has 2 axes"),
        (lambda: col("m").reshape(-1)[ff.lit([True] * 6)].reshape(-1, 2).transpose(), "must stay first"),
        (lambda: ff.hstack(["n", "m"]), r"reshape\(-1\)"),
        (lambda: ff.hstack(["s"]), "to_dense"),
        (lambda: ff.hstack(["n", col("m")[0]]), 'dtype="float32"'),
        (lambda: ff.hstack("n"), "takes a list of columns"),
    ],
)
def test_mistakes_fail_where_they_are_written(mistake, message):
    columns = {"n": [1, 2], "m": np.ones((2, 2, 3)), "words": [["a"], []], "s": scipy.sparse.csr_array(np.eye(2))}
    with pytest.raises(ff.SchemaError, match=message):
        ff.from_arrays(columns).select(y=mistake())
