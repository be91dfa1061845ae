"""The errors and the warning that feedframe raises, and the wording they share."""

from __future__ import annotations

import difflib
import os
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple


class FeedframeError(Exception):
    """The base of every error that feedframe raises about a plan or data.

    >>> try:
    ...     ff.read_csv("nowhere.csv")
    ... except ff.FeedframeError:
    ...     print("not read")
    not read
    """

    def __str__(self) -> str:
        return _printable_lines(super().__str__())


class SchemaError(FeedframeError, ValueError):
    """A mistake in a plan or an argument, raised where it is written. It is a ValueError too.

    >>> ff.read_csv("houses.csv").select("prize")
    Traceback (most recent call last):
    feedframe.errors.SchemaError: There is no column 'prize'. Did you mean 'price'?
    """


class DataError(FeedframeError):
    """The stored data is damaged, has changed or does not fit the schema. It is raised when the rows are read.

    >>> frame = ff.read_csv("houses.csv").select(small=ff.col("area").cast("int8"))
    >>> frame.collect()
    Traceback (most recent call last):
    feedframe.errors.DataError: houses.csv, line 90, column 'small': 128 does not fit int8. Apply round, floor or ...
    """


class FeedframeWarning(UserWarning):
    """Work goes on, but perhaps not as you meant: rows were skipped on request, say, or cannot be shuffled well.

    >>> import warnings
    >>> frame = ff.read_csv("houses.csv", schema={"area": "int8"}, on_error="skip")
    >>> with warnings.catch_warnings(record=True, action="always", category=ff.FeedframeWarning) as caught:
    ...     rows = sum(len(batch["area"]) for batch in frame.batches(32))
    >>> rows, caught[0].category.__name__
    (88, 'FeedframeWarning')
    """


@dataclass(frozen=True)
class Location:
    """Where a row is stored. `row` counts from 0 within `path`, `line` from 1, and `offset` in uncompressed bytes.

    What a format does not have is None.

    >>> print(ff.Location("runs.tfrecord", 7, offset=512))
    runs.tfrecord, record 7 at byte 512
    """

    path: str | None
    row: int | None
    line: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        if self.line is not None:
            place = f"line {self.line}"
        elif self.offset is not None:
            place = f"{'the record' if self.row is None else f'record {self.row}'} at byte {self.offset}"
        else:
            place = "" if self.row is None else f"row {self.row}"
        return ", ".join(part for part in (without_secrets(self.path or ""), place) if part)


SKIP_ADVICE = ' To leave it out, pass on_error="skip".'  # may end a Fault's message. It is dropped where it is no help


class Fault(NamedTuple):
    row: int  # among the rows being worked on
    message: str
    column: str | None = None
    forgiven: bool = False  # the expression that found it was told to skip such rows, whatever the reader was


class BadRows(Exception):
    """Raised by code that sees only a chunk of rows. The plan, which knows their files, skips or reports them."""

    inputs: Collection[str] = ()  # the columns that the failed part of an expression reads, where that is known

    def __init__(self, faults: Iterable[Fault], *, skippable: bool = True) -> None:
        self.faults = list(faults)
        self.skippable = skippable

    @classmethod
    def at(cls, rows: Iterable[Any], message: str, *, skippable: bool = True) -> BadRows:
        return cls((Fault(int(row), message) for row in rows), skippable=skippable)

    def after(self, rows: int) -> BadRows:
        """Counted among more rows, that many of which come first."""
        self.faults = [fault._replace(row=fault.row + rows) for fault in self.faults]
        return self

    def noting(self, note: str) -> BadRows:
        self.faults = [fault._replace(message=fault.message + note) for fault in self.faults]
        return self

    def in_column(self, name: str) -> BadRows:
        self.faults = [fault if fault.column is not None else fault._replace(column=name) for fault in self.faults]
        return self


def describe_fault(place: object, fault: Fault) -> str:
    column = "" if fault.column is None else f", column {fault.column!r}"
    return f"{place}{column}: {fault.message}"


def warn(message: str) -> None:
    warnings.warn(_printable_lines(message), FeedframeWarning, stacklevel=3)


def printable(text: str) -> str:
    """The text with control characters escaped, so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _printable_lines(message: str) -> str:
    """Any message may quote a file, if only through another library's words."""
    return "\n".join(map(printable, message.split("\n")))


def without_secrets(text: str) -> str:
    """Printable, and less the passwords and queries of its URLs: a query often holds a signature."""
    text = re.sub(r"(?<=://)[^/\s@:]*:[^/\s@]*@", "", text)
    return printable(re.sub(r"""(https?://[^\s?]*)\?[^\s'"]*""", r"\1?...", text))


def listing(names: Collection[Any], most: int = 12) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def no_such_column(name: object, names: Collection[str]) -> SchemaError:
    folded = {known.casefold().strip(): known for known in names}
    close = difflib.get_close_matches(str(name).casefold().strip(), folded, n=1)
    hint = f"Did you mean {folded[close[0]]!r}?" if close else f"The columns are {listing(names) or 'none'}."
    return SchemaError(f"There is no column {name!r}. {hint}")


def reason_of(error: BaseException) -> str:
    """Another library's error, as a clause of one of ours."""
    text = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return without_secrets(text.strip().rstrip("."))[:300] or type(error).__name__
