"""Dividing rows by the hash of a key."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from feedframe.columns.parts import Parts
from feedframe.errors import BadRows, SchemaError
from feedframe.expr import Expr
from feedframe.expr.binding import bind
from feedframe.expr.categories import bind_hash_bucket
from feedframe.expr.tree import Kernel
from feedframe.plan import Plan
from feedframe.plan.steps import Filter
from feedframe.schema import ColumnType, Dense, kind_of

_BUCKETS = 1_000_000


def _bind_key(type_: ColumnType) -> tuple[ColumnType, Kernel]:
    def kernel(parts: Parts) -> Parts:
        if parts.known is not None:
            message = "the key of the split is missing, so the row has no side. Use fill_null or filter first."
            raise BadRows.at(parts.rows_where(~parts.known), message, skippable=False)
        return parts

    return type_, kernel


def _edges(proportion: Any) -> list[int]:
    single = isinstance(proportion, numbers.Real)
    shares: list[Any] = [proportion] if single else list(proportion) if np.ndim(proportion) == 1 else [None]
    if not all(isinstance(share, numbers.Real) and 0 <= float(share) <= 1 for share in shares):
        raise SchemaError(f"A proportion is a number from 0 to 1, not {proportion!r}.")
    if not single and not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise SchemaError(f"The proportions must add up to 1, but {proportion!r} add up to {sum(shares):g}.")
    # Summed as decimals, so that [0.7, 0.1, 0.2] has its second edge where the proportion 0.8 has.
    sums = itertools.accumulate(Fraction(repr(float(share))) for share in (shares if single else shares[:-1]))
    return [0, *(int(_BUCKETS * float(total)) for total in sums), _BUCKETS]


def sides(plan: Plan, key: Expr, proportion: float | Sequence[float], salt: str | None) -> list[Plan]:
    type_ = bind([key], plan.schema)[0].type
    if not isinstance(type_, Dense) or type_.shape or kind_of(type_.dtype) not in "iuUS":
        raise SchemaError(f"The key of a split is text or an integer, but {key} is {type_}. Try with_index().")
    if not isinstance(salt, str | None):
        raise SchemaError(f"salt must be text, not {salt!r}.")
    if salt in plan.split_salts:
        raise SchemaError(
            "This frame comes from a split with the same salt, and the same hash would not divide it as asked. "
            'Pass another, as in salt="validation".'
        )
    bucket = key._call("split_key", _bind_key)._call("hash_bucket", bind_hash_bucket, n=_BUCKETS, salt=salt)
    conditions = [(bucket >= low) & (bucket < high) for low, high in itertools.pairwise(_edges(proportion))]
    return [plan.then(Filter(plan.schema, condition, (salt,))) for condition in conditions]
