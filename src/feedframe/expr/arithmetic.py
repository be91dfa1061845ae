"""Operators and mathematical functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from feedframe.arguments import check_integer
from feedframe.columns import casting
from feedframe.columns.parts import Parts
from feedframe.errors import SchemaError
from feedframe.expr.broadcast import Operand, broadcast_type, dtype_of, elementwise, line_up
from feedframe.expr.strings import bind_concatenate
from feedframe.expr.times import bind_cast_to_unit, bind_count_units
from feedframe.expr.tree import Kernel, Node, Scalar, Value, booleans, expect, takes_scalars
from feedframe.schema import TEXT, ColumnType, Sparse, constant, dtype_name, item_of, kind_of, other_unit, with_dtype

_UFUNCS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide", "%": "remainder",
    "**": "power", "&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor",
    "==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal",
}  # fmt: skip
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SPECIAL = {"lgamma": "gammaln", "digamma": "digamma", "erf": "erf", "erfc": "erfc"}


def result_dtype(function: Callable[..., Any], operands: tuple[Operand, ...]) -> str:
    """What NumPy makes of these operands."""
    dtypes = [dtype_of(operand) for operand in operands]
    for time in (
        operand.value for operand in operands if isinstance(operand, Scalar) and kind_of(dtype_of(operand)) in "Mm"
    ):
        for dtype in dtypes:  # NumPy would let it wrap around in a column's finer unit
            if kind_of(dtype) == time.dtype.kind:
                constant(time, np.result_type(dtype, time.dtype).name)
    try:
        if not set(dtypes) & set(TEXT):
            samples = [o.value if isinstance(o, Scalar) else np.ones(1, dtype) for o, dtype in zip(operands, dtypes)]
            with np.errstate(all="ignore"):
                return dtype_name(function(*(np.ravel(s)[:1] if np.ndim(s) else s for s in samples)).dtype)
    except (OverflowError, ValueError) as error:
        raise SchemaError(f"{error}. Cast the column to a wider type first.") from None
    except TypeError:
        pass
    hint = " Put each comparison in parentheses." if "bitwise" in getattr(function, "__name__", "") else ""
    raise SchemaError(f"this does not work on {' and '.join(dtypes)}.{hint}")


def _typed(function: Callable[..., Any], operands: tuple[Operand, ...], type_: ColumnType) -> Kernel:
    """NumPy has units of time, such as days of duration, that columns do not."""
    dtype = item_of(type_).dtype
    typed = function if kind_of(dtype) not in "Mm" else lambda *values: function(*values).astype(dtype)
    return elementwise(typed, operands)


def _compare_text(name: str, left: Any, right: Any) -> np.ndarray:
    import pyarrow.compute as pc

    def as_bytes(side: Any) -> Any:
        return side.view(pa.large_binary()) if isinstance(side, pa.Array) else pa.scalar(side, pa.large_binary())

    return booleans(pc.call_function(name, [as_bytes(left), as_bytes(right)]))


def _three_valued(symbol: str, left: Parts | Scalar, right: Parts | Scalar) -> Parts:
    """SQL's AND and OR: one side may settle the answer even though the other is null."""
    shell, values, knowns = line_up([left, right])
    if knowns[0] is None and knowns[1] is None:
        return shell.holding(getattr(np, _UFUNCS[symbol])(*values))
    settling = symbol == "|"
    known = [True if mask is None else mask for mask in knowns]
    settled = (known[0] & (values[0] == settling)) | (known[1] & (values[1] == settling))
    return replace(shell, known=settled | (known[0] & known[1])).holding(settled == settling)


def _varying_power(base: Any, exponent: np.ndarray) -> np.ndarray:
    """NumPy has shortcuts, which round differently, for an exponent that one row repeats and several would not."""
    return np.power(np.broadcast_to(base, exponent.shape).ravel() if np.ndim(base) else base, exponent.flatten())


def _integer_power(base: Parts | Scalar, exponent: Parts) -> Parts:
    casting.refuse_values(exponent, exponent.values < 0, "is a negative power of an integer. Cast to a float first.")
    return elementwise(np.power)(base, exponent.holding(np.maximum(exponent.values, 0)))


@takes_scalars
def bind_operator(left: Operand, right: Operand, *, symbol: str) -> tuple[ColumnType, Kernel]:
    operands = (left, right)
    if any(isinstance(operand, Scalar) and operand.value is None for operand in operands):
        raise SchemaError("None cannot be an operand. To find nulls, use .is_null().")
    kinds = "".join(kind_of(dtype_of(operand)) for operand in operands)
    if symbol in _COMPARISONS and set(kinds) <= set("US"):
        if any(isinstance(operand, Scalar) and np.ndim(operand.value) for operand in operands):
            raise SchemaError("text is compared with one value. For several, use .is_in().")
        return broadcast_type(operands, bool), elementwise(partial(_compare_text, _UFUNCS[symbol]))
    if symbol == "+" and set(kinds) <= set("US"):
        return bind_concatenate(left, right)
    function = getattr(np, _UFUNCS[symbol])
    if symbol in _COMPARISONS and kinds == "MU" and isinstance(right, Scalar):
        moment = constant(right.value, np.result_type(dtype_of(left), "datetime64[us]").name)
        return broadcast_type(operands, bool), elementwise(lambda dates, _: function(dates, moment))
    type_ = broadcast_type(operands, result_dtype(function, operands))
    vector = any(item_of(o.type if isinstance(o, Scalar) else o).shape for o in operands)
    if isinstance(type_, Sparse) and vector and not (symbol == "*" or (symbol == "/" and isinstance(left, Sparse))):
        raise SchemaError("with a dense vector the result is not sparse. Use .to_dense() first.")
    if symbol in "&|" and kinds == "bb":
        return type_, partial(_three_valued, symbol)
    if symbol == "**" and kinds[0] in "biu" and kinds[1] == "i" and not isinstance(right, Scalar):
        return type_, _integer_power
    if symbol == "**" and not isinstance(right, Scalar):
        function = _varying_power
    return type_, _typed(function, operands, type_)


def _rsqrt(values: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(values)


def bind_unary(type_: ColumnType, *, function: str, **options: Any) -> tuple[ColumnType, Kernel]:
    if function in _SPECIAL:
        import scipy.special

        apply = getattr(scipy.special, _SPECIAL[function])
    else:
        apply = _rsqrt if function == "rsqrt" else partial(getattr(np, function), **options)
    return with_dtype(type_, result_dtype(apply, (type_,))), lambda parts: parts.holding(apply(parts.values))


@takes_scalars
def bind_clip(type_: ColumnType, *bounds: Operand, sides: str) -> tuple[ColumnType, Kernel]:
    def between(values: Any, lower: Any, upper: Any) -> np.ndarray:
        return np.minimum(np.maximum(values, lower), upper)

    clip: Any = {"": lambda values: values, "<": np.maximum, ">": np.minimum, "<>": between}[sides]
    operands = (type_, *bounds)
    result = broadcast_type(operands, result_dtype(clip, operands))
    return result, _typed(clip, operands, result)


def bind_nan_to_num(type_: ColumnType, **replacements: float | None) -> tuple[ColumnType, Kernel]:
    item = expect(type_, "biuf", "numbers")
    if kind_of(item.dtype) != "f":
        return type_, lambda parts: parts
    for value in replacements.values():
        constant(value or 0, item.dtype)

    def kernel(parts: Parts) -> Parts:
        finite = np.isfinite(parts.values).all()
        return parts if finite else parts.holding(np.nan_to_num(parts.values, **replacements))  # type: ignore[call-overload]

    return type_, kernel


def bind_cast(type_: ColumnType, *, dtype: str) -> tuple[ColumnType, Kernel]:
    old = item_of(type_).dtype
    casting.check_cast(old, dtype)
    return with_dtype(type_, dtype), casting.caster(old, dtype)


class Arithmetic(Node):
    __hash__: ClassVar[None] = None  # type: ignore[assignment]  # == gives an expression, so none can be a key

    def _operator(self, symbol: str, other: object) -> Self:
        return self._call(symbol, bind_operator, other, symbol=symbol)

    def _function(self, function: str) -> Self:
        return self._call(function, partial(bind_unary, function=function))

    def __add__(self, other: Value) -> Self:
        return self._operator("+", other)

    def __radd__(self, other: Value) -> Self:
        return self._wrap(other)._operator("+", self)

    def __sub__(self, other: Value) -> Self:
        return self._operator("-", other)

    def __rsub__(self, other: Value) -> Self:
        return self._wrap(other)._operator("-", self)

    def __mul__(self, other: Value) -> Self:
        return self._operator("*", other)

    def __rmul__(self, other: Value) -> Self:
        return self._wrap(other)._operator("*", self)

    def __truediv__(self, other: Value) -> Self:
        return self._operator("/", other)

    def __rtruediv__(self, other: Value) -> Self:
        return self._wrap(other)._operator("/", self)

    def __floordiv__(self, other: Value) -> Self:
        return self._operator("//", other)

    def __rfloordiv__(self, other: Value) -> Self:
        return self._wrap(other)._operator("//", self)

    def __mod__(self, other: Value) -> Self:
        return self._operator("%", other)

    def __rmod__(self, other: Value) -> Self:
        return self._wrap(other)._operator("%", self)

    def __pow__(self, other: Value) -> Self:
        return self._operator("**", other)

    def __rpow__(self, other: Value) -> Self:
        return self._wrap(other)._operator("**", self)

    def __and__(self, other: Value) -> Self:
        return self._operator("&", other)

    def __rand__(self, other: Value) -> Self:
        return self._wrap(other)._operator("&", self)

    def __or__(self, other: Value) -> Self:
        return self._operator("|", other)

    def __ror__(self, other: Value) -> Self:
        return self._wrap(other)._operator("|", self)

    def __xor__(self, other: Value) -> Self:
        return self._operator("^", other)

    def __rxor__(self, other: Value) -> Self:
        return self._wrap(other)._operator("^", self)

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._operator("==", other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self._operator("!=", other)

    def __lt__(self, other: Value) -> Self:
        return self._operator("<", other)

    def __le__(self, other: Value) -> Self:
        return self._operator("<=", other)

    def __gt__(self, other: Value) -> Self:
        return self._operator(">", other)

    def __ge__(self, other: Value) -> Self:
        return self._operator(">=", other)

    def __neg__(self) -> Self:
        return self._function("negative")

    def __invert__(self) -> Self:
        return self._function("invert")

    def __abs__(self) -> Self:
        return self._function("abs")

    def abs(self) -> Self:
        """The absolute value, as `abs(x)` gives it too. The least value of a signed integer type stays negative.

        >>> ff.from_arrays({"x": [-2, 3]}).select(y=ff.col("x").abs()).collect()
        {'y': array([2, 3])}
        """
        return self._function("abs")

    def sign(self) -> Self:
        """-1, 0 or 1. NaN stays NaN.

        >>> ff.from_arrays({"x": [-2, 0, 3]}).select(y=ff.col("x").sign()).collect()
        {'y': array([-1,  0,  1])}
        """
        return self._function("sign")

    def reciprocal(self) -> Self:
        """1 / x. Integers stay integers, as in NumPy, so 2 gives 0: for those, write `1 / x`.

        >>> ff.from_arrays({"x": [4.0, 0.0]}).select(y=ff.col("x").reciprocal()).collect()
        {'y': array([0.25,  inf])}
        """
        return self._function("reciprocal")

    def square(self) -> Self:
        """x * x. Integers wrap around if they overflow.

        >>> ff.from_arrays({"x": [-2, 3]}).select(y=ff.col("x").square()).collect()
        {'y': array([4, 9])}
        """
        return self._function("square")

    def pow(self, exponent: Value) -> Self:
        """x ** `exponent`, which is a constant or an expression. An integer to a negative integer is an error.

        >>> ff.from_arrays({"x": [2, 3]}).select(y=ff.col("x").pow(3)).collect()
        {'y': array([ 8, 27])}
        """
        return self**exponent

    def sqrt(self) -> Self:
        """The square root. A negative number gives NaN.

        >>> ff.from_arrays({"x": [9, -1]}).select(y=ff.col("x").sqrt()).collect()
        {'y': array([ 3., nan])}
        """
        return self._function("sqrt")

    def rsqrt(self) -> Self:
        """1 / sqrt(x). 0 gives infinity, and a negative number NaN.

        >>> ff.from_arrays({"x": [4, 0, -1]}).select(y=ff.col("x").rsqrt()).collect()
        {'y': array([0.5, inf, nan])}
        """
        return self._function("rsqrt")

    def exp(self) -> Self:
        """e to the power of x. A result that is too large is infinity.

        >>> ff.from_arrays({"x": [0, 1, 1000]}).select(y=ff.col("x").exp()).collect()
        {'y': array([1.        , 2.71828183,        inf])}
        """
        return self._function("exp")

    def log(self) -> Self:
        """The natural logarithm. 0 gives minus infinity, and a negative number NaN.

        >>> ff.from_arrays({"x": [1, 0, -1]}).select(y=ff.col("x").log()).collect()
        {'y': array([  0., -inf,  nan])}
        """
        return self._function("log")

    def log1p(self) -> Self:
        """log(1 + x), accurate near 0. -1 gives minus infinity, and less than that NaN.

        >>> ff.from_arrays({"x": [1e-20, -1, -2]}).select(y=ff.col("x").log1p()).collect()
        {'y': array([1.e-20,   -inf,    nan])}
        """
        return self._function("log1p")

    def ceil(self) -> Self:
        """Rounded up. Floats stay floats.

        >>> ff.from_arrays({"x": [1.2, -1.8]}).select(y=ff.col("x").ceil()).collect()
        {'y': array([ 2., -1.])}
        """
        return self._function("ceil")

    def floor(self) -> Self:
        """Rounded down. Floats stay floats.

        >>> ff.from_arrays({"x": [1.8, -1.2]}).select(y=ff.col("x").floor()).collect()
        {'y': array([ 1., -2.])}
        """
        return self._function("floor")

    def cos(self) -> Self:
        """The cosine, of radians.

        >>> ff.from_arrays({"x": [0, np.pi]}).select(y=ff.col("x").cos()).collect()
        {'y': array([ 1., -1.])}
        """
        return self._function("cos")

    def sin(self) -> Self:
        """The sine, of radians.

        >>> ff.from_arrays({"x": [0, np.pi / 2]}).select(y=ff.col("x").sin()).collect()
        {'y': array([0., 1.])}
        """
        return self._function("sin")

    def lgamma(self) -> Self:
        """The logarithm of the gamma function's absolute value. It is infinite at 0 and at negative integers.

        >>> ff.from_arrays({"x": [1, 0, -1]}).select(y=ff.col("x").lgamma()).collect()
        {'y': array([ 0., inf, inf])}
        """
        return self._function("lgamma")

    def digamma(self) -> Self:
        """The derivative of `lgamma`. A negative integer gives NaN.

        >>> ff.from_arrays({"x": [1, -1]}).select(y=ff.col("x").digamma().round(3)).collect()
        {'y': array([-0.577,    nan])}
        """
        return self._function("digamma")

    def erf(self) -> Self:
        """The error function, which runs from -1 to 1.

        >>> ff.from_arrays({"x": [0, 1, np.inf]}).select(y=ff.col("x").erf().round(3)).collect()
        {'y': array([0.   , 0.843, 1.   ])}
        """
        return self._function("erf")

    def erfc(self) -> Self:
        """1 - erf(x), accurate for large x.

        >>> ff.from_arrays({"x": [0, 1, np.inf]}).select(y=ff.col("x").erfc().round(3)).collect()
        {'y': array([1.   , 0.157, 0.   ])}
        """
        return self._function("erfc")

    def round(self, decimals: int = 0) -> Self:
        """Rounded to `decimals` places, or to tens and so on if that is negative. Halves go to the even side.

        >>> ff.from_arrays({"x": [0.5, 1.5, 2.6]}).select(y=ff.col("x").round()).collect()
        {'y': array([0., 2., 3.])}
        """
        return self._call(
            "round", partial(bind_unary, function="round"), decimals=check_integer("decimals", decimals, -308, 308)
        )

    def clip(self, lower: Value = None, upper: Value = None) -> Self:
        """Limited to [`lower`, `upper`]. Each is a constant or an expression, or is left out. NaN stays NaN.

        >>> ff.from_arrays({"x": [-1, 0.5, 7, np.nan]}).select(y=ff.col("x").clip(0, 1)).collect()
        {'y': array([0. , 0.5, 1. , nan])}
        """
        bounds = {side: bound for side, bound in (("<", lower), (">", upper)) if bound is not None}
        return self._call("clip", bind_clip, *bounds.values(), sides="".join(bounds))

    def nan_to_num(self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Self:
        """With `nan`, `posinf` and `neginf` in place of NaN and the infinities. Nulls stay null.

        By default an infinity becomes the dtype's largest or least finite value.

        >>> ff.from_arrays({"x": [np.nan, np.inf, 2]}).select(y=ff.col("x").nan_to_num(posinf=9)).collect()
        {'y': array([0., 9., 2.])}
        """
        return self._call("nan_to_num", bind_nan_to_num, nan=nan, posinf=posinf, neginf=neginf)

    def cast(self, dtype: DTypeLike) -> Self:
        """As another `dtype`: a NumPy name, "str" or "bytes". Nulls stay null.

        A cast to a float rounds to the nearest. Any other change of value, such as 1.5 to an integer, is a DataError.
        A unit of time that columns do not have, such as months or hours, rounds down as in NumPy, and is then held in
        one that they have. A cast to integers straight after it counts the unit that was asked for.

        >>> ff.from_arrays({"x": ["1", "20"]}).select(y=ff.col("x").cast("int8")).collect()
        {'y': array([ 1, 20], dtype=int8)}
        """
        name = dtype_name(dtype)
        if unit := other_unit(dtype):
            return self._call("cast", bind_cast_to_unit, dtype=name, unit=unit)
        if self._binder is bind_cast_to_unit and kind_of(name) == "i":
            return self._call("cast", bind_count_units, dtype=name, counted=self._options["unit"])
        return self._call("cast", bind_cast, dtype=name)
