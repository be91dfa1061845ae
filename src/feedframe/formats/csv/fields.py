"""What the sampled fields of one column look like, and so its dtype."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from feedframe import _native
from feedframe.columns.parts import text_buffers, to_parts
from feedframe.errors import BadRows, DataError
from feedframe.formats.csv.options import Options
from feedframe.formats.csv.payload import as_text
from feedframe.formats.csv.sample import Sample
from feedframe.schema import Dense

NULL, NULL_WORD, INTEGER, HUGE_INTEGER, ZERO_PADDED, REAL, TRUTH, WORD = range(8)  # the native FieldClass

_SPACE = r"[ \x{a0}\x{202f}]"
_GROUPED = (
    rf"\d{{1,3}}(?:(?:,\d{{3}})+(?:\.\d+)?|(?:(?:\.|'|’|{_SPACE})\d{{3}})+(?:,\d+)?|(?:(?:'|’|{_SPACE})\d{{3}})+\.\d+)"
)
_AMOUNT = rf"(?:{_GROUPED}|\d+(?:[.,]\d+)?)"
_SIGN = "[-+−]?"
_CURRENCY = "(?:[$€£¥₹]|USD|EUR|GBP|CHF)"
# A number with something on it: thousands marks, a currency, a unit, brackets or a minus at the end.
_UNIT = rf"(?P<unit>%|{_CURRENCY}|[\pL°µ][\pL/²³]{{0,7}}|-)"
_DRESSED = rf"^ *\(?{_SIGN}(?:{_CURRENCY}{_SPACE}?)?{_SIGN}{_AMOUNT}{_SPACE}?{_UNIT}?\)? *$"
_ORDINAL = {"st", "nd", "rd", "th"}


class SampledColumn:
    def __init__(self, sample: Sample, name: str, options: Options, skips: bool, declared: bool) -> None:
        self.sample, self.name, self._skips, self.declared = sample, name, skips, declared
        self.doubted = ""  # why it is text, and what would settle it
        self.fields = sample.columns[name]
        self.classify(options)

    def classify(self, options: Options) -> None:
        self._options = options
        self.classes = _native.classify_fields(*text_buffers(self.fields), options.spelling())
        self.counts = np.bincount(self.classes, minlength=WORD + 1)
        self.numbers = int(self.counts[[INTEGER, HUGE_INTEGER, REAL]].sum())
        self.present = len(self.classes) - int(self.counts[[NULL, NULL_WORD]].sum())

    def of_class(self, *classes: int) -> tuple[np.ndarray, pa.Array]:
        """The rows with such fields, and their text."""
        rows = np.flatnonzero(np.isin(self.classes, classes))
        return rows, self.fields.take(rows).view(pa.large_string())

    def matches(self, pattern: str, *classes: int) -> np.ndarray:
        import pyarrow.compute as pc

        return pc.match_substring_regex(self.of_class(*classes)[1], pattern).to_numpy(zero_copy_only=False)

    def first(self, *classes: int) -> tuple[int, str]:
        row = int(np.flatnonzero(np.isin(self.classes, classes))[0])
        return row, self.fields[row].as_py().decode(errors="replace")

    def doubt(self, row: int, problem: str, remedy: str) -> None:
        """Makes it text; but one that was declared to be something else is an error."""
        advice = f"{remedy}. To keep it as text, pass schema_overrides={{{self.name!r}: 'str'}}."
        if self.declared:
            raise DataError(self.sample.describe(row, self.name, f"{problem}. {advice}"))
        self.doubted = self.sample.describe(row, self.name, f"{problem}, so the column is text. {advice}")

    def if_missing(self, words: pa.Array, otherwise: str) -> str:
        """The remedy for words that do not fit, if they are few enough to list."""
        distinct = words.unique()[:11].to_pylist()
        if len(distinct) > 10 or max(map(len, distinct)) > 60:
            return otherwise
        return f"If it means missing, pass {self._options.with_nulls([*distinct, *map(str.strip, distinct)])}"

    def for_marks(self) -> str:
        """The remedy for numbers with marks in them. Only what makes numbers of them all is offered."""
        words, ways = self.of_class(WORD)[1], []
        for mark in (None, *(mark for mark in ",. '" if self.matches(f"[{mark}]", WORD).any())):
            for comma in {",": [False], ".": [True], None: [True]}.get(mark, [False, True]):
                spelling = replace(self._options, thousands=mark, decimal_comma=comma).spelling()
                if (_native.classify_fields(*text_buffers(words), spelling) != WORD).all():
                    decimal = [f"decimal_comma={comma}"] if comma or self._options.decimal_comma else []
                    ways.append(" and ".join([f"thousands={mark!r}"] * bool(mark) + decimal))
                    break
        return f"For numbers, pass {' or '.join(ways)}" if ways else "For numbers, use .str.replace and then .cast"

    def check_text(self) -> None:
        try:
            as_text(to_parts(self.fields, Dense("bytes")))
        except BadRows as bad:
            if not self._skips:
                raise DataError(self.sample.describe(bad.faults[0].row, self.name, bad.faults[0].message)) from None
            self.classes[[fault.row for fault in bad.faults]] = NULL

    def dtype(self) -> str:
        counts = self.counts
        if self.doubted:
            return "str"
        if not self.present:
            return "str" if counts[NULL_WORD] else "float64"
        if counts[TRUTH] == self.present:
            return "bool"
        if self.numbers < self.present:
            self._check_not_numbers()
            return "str"
        if counts[REAL]:
            self._check_integers_fit_floats()
            return "str" if self.doubted else "float64"
        if counts[HUGE_INTEGER]:
            values = [
                int(text) if len(text) < 30 else -1 for text in self.of_class(INTEGER, HUGE_INTEGER)[1].to_pylist()
            ]
            return "uint64" if min(values) >= 0 and max(values) < 2**64 else "str"
        return "int64"

    def _check_integers_fit_floats(self) -> None:
        long = np.diff(text_buffers(self.fields)[1]) > 15
        for row in np.flatnonzero(long & np.isin(self.classes, (INTEGER, HUGE_INTEGER))).tolist():
            text = self.fields[row].as_py().decode().strip()
            if re.fullmatch(r"-?\d{1,400}", text) and len(text.strip("-0")) > 15 and float(text) != int(text):
                remedy = f"To accept that, pass schema_overrides={{{self.name!r}: 'float64'}}"
                return self.doubt(row, f"{text} would be rounded in a column of floats", remedy)

    def _check_not_numbers(self) -> None:
        import pyarrow.compute as pc

        if self.counts[ZERO_PADDED] or not self.counts[WORD]:
            return
        rows, words = self.of_class(WORD)
        row, word = self.first(WORD)
        if re.search(r"\d", word):
            matches = pc.extract_regex(words, _DRESSED)
            dressed = matches.drop_null()
            units = set(dressed.field("unit").unique().to_pylist()) - {""}
            if (
                len(dressed)
                and len(dressed) + self.numbers >= 0.95 * self.present
                and len(units) <= 2
                and not units & _ORDINAL
            ):
                first = pc.index(matches.is_valid(), True).as_py()
                row, word = int(rows[first]), words[first].as_py()
                return self.doubt(row, f"{word!r} is a number with a unit or a mark in it", self.for_marks())
        typed = max(self.numbers, self.counts[TRUTH])
        if typed >= max(3, len(words)) and (len(words.unique()) <= 3 or typed >= 0.95 * self.present):
            kind, dtype = ("numbers", "float64") if typed == self.numbers else ("true and false", "bool")
            skipping = f"To leave out such rows, pass schema_overrides={{{self.name!r}: {dtype!r}}} and on_error='skip'"
            self.doubt(row, f"found {word!r} in a column of {kind}", self.if_missing(words, skipping))
