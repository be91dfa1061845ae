"""How a frame shows itself: its first rows, and its plan."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections.abc import Sequence

from feedframe import display
from feedframe.errors import FeedframeError, listing, printable
from feedframe.execute import passes
from feedframe.plan import Plan
from feedframe.plan.steps import Head, Project
from feedframe.schema import Schema, Unsupported

_FIRST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 5, 60, 40


def _usable(schema: Schema) -> list[str]:
    return [name for name, type_ in schema.items() if not isinstance(type_, Unsupported)]


def _rows_to_show(plan: Plan) -> int:
    """All of a frame that is known to be short."""
    bounds = [plan.source.traits.rows_in_memory, *(step.most_rows for step in plan.steps)]
    return _MOST_ROWS if any(bound is not None and bound <= _MOST_ROWS for bound in bounds) else _FIRST_ROWS


def _cells(plan: Plan) -> tuple[list[list[str]], str]:
    """Those of the first rows, and a note to go below them."""
    schema, shown = dict(itertools.islice(plan.schema.items(), _MOST_COLUMNS)), _rows_to_show(plan)
    note = f"and {len(plan.schema) - len(schema):,} more columns" if len(plan.schema) > len(schema) else ""
    chosen = plan.then(Project(plan.schema, {name: name for name in _usable(schema)}, False))
    try:
        columns, rows = passes.gather(chosen.then(Head(chosen.schema, shown + 1)))
    except FeedframeError as error:
        return display.cells(schema, {}, 0), f"The rows cannot be shown. {error}"
    cells = display.cells(schema, {name: column[:shown] for name, column in columns.items()}, min(rows, shown))
    return cells, note or ("..." if rows > shown else "")


def as_text(plan: Plan) -> str:
    cells, note = _cells(plan)
    return "\n".join(filter(None, [display.text_table(cells) or "Frame with no columns", note]))


def as_html(plan: Plan) -> str:
    cells, note = _cells(plan)
    return f'{display.html_table(cells)}<p class="{display.NOT_TYPESET}">{html.escape(note)}</p>'


def explanation(plan: Plan) -> str:
    read = plan.inputs(_usable(plan.schema))[0]
    for number, step in enumerate(plan.steps):
        if step.condition:
            read |= plan.upto(number).inputs(step.condition.inputs)[0]
    first = f"{plan.source}, reading {len(read)} of {len(plan.source.schema)} columns: {listing(read)}"
    return "\n".join(map(printable, [first, *map(repr, plan.steps[1:])]))


def mixture_explanation(plans: Sequence[Plan], shares: Sequence[int], sizes: Sequence[int]) -> str:
    """`sizes` are the frames' rows, where they have a share."""
    lines = [f"mix, {sum(shares):,} rows an epoch"]
    for number, (plan, share, size) in enumerate(zip(plans, shares, sizes)):
        taken = "no rows"
        if share:
            times = f"{share / size:.3g}" if share < 100 * size else f"{share / size:,.0f}"
            taken = f"{share:,} rows an epoch ({100 * share / sum(shares):.3g}%), {times} times its {size:,}"
        lines += [f"frame {number}: {taken}", textwrap.indent(explanation(plan), "  ")]
    return "\n".join(lines)
