"""Brace patterns, as bash expands them: `{a,b}`, `{000..127}`, `{0..10..2}` and `{a..f}`."""

from __future__ import annotations

import itertools
import math
import re

from feedframe import limits
from feedframe.errors import SchemaError, without_secrets

_TOKEN = re.compile(r"\\[{},]|[{},]|[^{},\\]+|\\")
_RANGE = re.compile(r"(?:(-?\d{1,18})\.\.(-?\d{1,18})|([a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]))(?:\.\.(-?\d{1,18}))?", re.ASCII)


class _Pattern:
    def __init__(self, text: str) -> None:
        self._text, self.tokens = text, _TOKEN.findall(text)
        self._marks: dict[int, list[int]] = {}  # for each brace that closes: where it, its commas and its end are
        opened: list[list[int]] = []
        for place, token in enumerate(self.tokens):
            if token == "{":
                opened.append([place])
                self._check(len(opened), limits.NESTING, "nesting")
            elif token in ",}" and opened:
                opened[-1].append(place)
                if token == "}":
                    marks = opened.pop()
                    self._marks[marks[0]] = marks

    def _check(self, count: int, limit: limits.Limit = limits.BRACE_PATHS, what: str = "number of paths") -> None:
        if count > limit.value:
            raise SchemaError(f"In the braces of {without_secrets(self._text)!r}, the {what} is {limit.refusal}")

    def _range(self, found: re.Match[str]) -> list[str]:
        first, last = map(ord, found[3][::3]) if found[3] else map(int, found.group(1, 2))
        step = abs(int(found[4] or 1)) or 1
        numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
        self._check(len(numbers))
        if found[3]:
            return list(map(chr, numbers))
        is_padded = any(re.match(r"-?0\d", end) for end in found.group(1, 2))
        width = max(map(len, found.group(1, 2))) if is_padded else 1
        return [f"{number:0{width}}" for number in numbers]

    def _choices(self, marks: list[int]) -> list[str]:
        """Empty where the braces are only text."""
        if len(marks) == 2:
            found = _RANGE.fullmatch("".join(self.tokens[marks[0] + 1 : marks[1]]))
            return self._range(found) if found else []
        choices: list[str] = []
        for before, after in itertools.pairwise(marks):
            choices += self.expand(before + 1, after)
            self._check(len(choices))
        return choices

    def expand(self, place: int, stop: int) -> list[str]:
        parts = []
        while place < stop:
            if (marks := self._marks.get(place)) and (choices := self._choices(marks)):
                parts.append(choices)
                self._check(math.prod(map(len, parts)))
                place = marks[-1]
            else:
                token = self.tokens[place]
                parts.append([token[-1] if token[0] == "\\" else token])
            place += 1
        return list(map("".join, itertools.product(*parts)))


def expand(text: str) -> list[str]:
    """In the order written. Braces that hold no comma or range are text, and so is one after a backslash."""
    pattern = _Pattern(text)
    return pattern.expand(0, len(pattern.tokens))
