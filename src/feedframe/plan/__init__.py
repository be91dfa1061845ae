"""A plan is a source and a list of steps. `reading` runs one over a window, and `passes` over all of the data."""
