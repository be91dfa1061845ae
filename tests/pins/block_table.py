"""The one place where the pins reach past the public API."""

from feedframe.execute.preparing import prepare
from feedframe.order.blocks import block_size
from feedframe.workers import Workers


def block_table(frame, buffer):
    """What a loader with this buffer orders: it has `rows`, `nbytes`, `continues` and `lanes`."""
    with Workers() as workers:
        return prepare(frame._plan, workers).block_table(block_size(buffer), workers)
