"""Feeding: a `schedule` of windows, a `planner` of their batches, the `executor`'s threads, and the `loader`."""
