"""Limits on input, so that a damaged or hostile file is refused quickly. Each has an environment variable."""

from __future__ import annotations

import os
from dataclasses import dataclass

from feedframe.errors import SchemaError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, str(self.default))
        if not text.isdecimal():
            raise SchemaError(f"{self.variable} must be a whole number of {self.unit}, not {text!r}.")
        return int(text)

    @property
    def refusal(self) -> str:
        """Ends a sentence such as "the record is ..."."""
        return f"over the limit of {self.value:,} {self.unit}. If the data is sound, raise {self.variable}."


RECORD_BYTES = Limit("FEEDFRAME_MAX_RECORD_BYTES", 1 << 30, "bytes")
CSV_ROW_BYTES = Limit("FEEDFRAME_MAX_CSV_ROW_BYTES", 64 << 20, "bytes")
COLUMNS = Limit("FEEDFRAME_MAX_COLUMNS", 100_000, "columns")
NESTING = Limit("FEEDFRAME_MAX_NESTING", 32, "levels")
WINDOW_BYTES = Limit("FEEDFRAME_MAX_WINDOW_BYTES", 2 << 30, "bytes")
BRACE_PATHS = Limit("FEEDFRAME_MAX_BRACE_PATHS", 1_000_000, "paths")
CACHE_BYTES = Limit("FEEDFRAME_MAX_CACHE_BYTES", 8 << 30, "bytes")
IMAGE_PIXELS = Limit("FEEDFRAME_MAX_IMAGE_PIXELS", 1 << 27, "pixels")
