"""Running a plan: `preparing` it, loading its `windows`, a `program` over their rows, and `passes` over them all."""
