"""The order of an epoch: pure functions, with no I/O and no threads.

`cutting` makes a table of `blocks`, `shuffle` puts their rows in a sequence, and `shares` gives ranks intervals of it.
For several frames, `mixture` and `passes` make the sequence, with the random numbers of `hashing`.

A saved state is a position in that sequence, so every value computed here is frozen. A change needs a new version
beside this one, which must stay for the states that name it.
"""

VERSION = 1
