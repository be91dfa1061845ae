"""Where a loader's time went."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from feedframe.workers import Clock

_STAGES = ("index", "read", "filter", "decode", "compute", "cut", "map", "convert")
_ADVICE = {
    "index": "indexing the files, which is cached for later runs",
    "read": "reading and inflating the files. Faster storage, uncompressed files or more cores would help",
    "filter": "evaluating filters. Writing the filtered frame out once would help",
    "decode": "decoding rows. Fewer columns or more cores would help",
    "compute": "computing expressions and map_batches. More cores, or writing the results out once, would help",
    "cut": "cutting batches. Larger batches, or fewer text columns, would help",
    "map": "the function given to map. Move its work into expressions or, if it holds the GIL, into processes",
    "convert": "converting batches for the framework. Larger batches would help",
}


@dataclass
class Tally:
    clock: Clock = field(default_factory=Clock)
    rows: int = 0
    batches: int = 0
    skipped: int = 0
    skip_reasons: list[str] = field(default_factory=list)  # of the first bad row in each of the first few batches
    described: int = 0
    waited: float = 0.0  # seconds inside the loader, on the caller's thread
    trained: float = 0.0  # seconds between batches

    def report(self) -> dict[str, Any]:
        stages = {stage: self.clock.seconds.get(stage, 0.0) for stage in _STAGES}
        seconds = self.waited + self.trained
        share = self.waited / seconds if seconds else 0.0
        if not self.batches:
            bottleneck = "No batch has been taken yet."
        elif share < 0.1:
            bottleneck = f"The training loop is the bottleneck: it waited for data {share:.0%} of the time."
        else:
            slowest = max(stages, key=stages.__getitem__)
            bottleneck = f"The loop waited for data {share:.0%} of the time. Most work went into {_ADVICE[slowest]}."
        return {
            "rows": self.rows,
            "batches": self.batches,
            "seconds": seconds,
            "rows_per_second": self.rows / seconds if seconds else 0.0,
            "waited_seconds": self.waited,
            "stage_seconds": stages,
            "skipped": self.skipped + self.clock.skipped,
            "skip_reasons": [*filter(None, [self.clock.skip_reason]), *self.skip_reasons][:10],
            "bottleneck": bottleneck,
        }
