"""The one place where the pins reach past the public API."""

from feedframe.order.blocks import block_size
from feedframe.plan import passes
from feedframe.plan.reading import Reading
from feedframe.workers import Workers


def block_table(frame, buffer):
    """What a loader with this buffer orders: it has `rows`, `nbytes`, `continues` and `lanes`."""
    with Workers() as workers:
        passes.prepare(frame._plan, workers)
        return Reading(frame._plan, [], block_size(buffer), workers).table
