"""A plan cut into pieces that other processes can read by themselves."""

from __future__ import annotations

import numpy as np

from feedframe.execute.prepared import Prepared
from feedframe.execute.preparing import prepare
from feedframe.order.blocks import DEFAULT_BLOCK_SIZE
from feedframe.plan import Plan
from feedframe.sources.reads import read_tasks
from feedframe.workers import Workers


def partitions(plan: Plan, task_bytes: int) -> tuple[Prepared, list[range]]:
    """The plan and ranges of blocks, for `passes.scan`. A plain file may be cut anywhere; a run stays whole."""
    with Workers() as workers:
        prepared = prepare(plan, workers)
        table = prepared.block_table(DEFAULT_BLOCK_SIZE, workers)
    tasks = read_tasks(table, np.arange(len(table)), task_bytes)
    return prepared, [range(task.start, task.stop) for task in tasks] or [range(0)]
