"""Epochs that stop, and go on with other ranks and another batch size."""

import json
from itertools import islice

from oracles import rows_of


def elastic_epochs(rng, dataset, rows, **options):
    """For each of two epochs, the rows that all the ranks got. `rows` is how many an epoch should have."""
    state = None
    for epoch in (1, 2):
        found = []
        for leg in reversed(range(rng.randint(1, 3))):
            world, size = rng.choice([1, 2, 3, 5]), rng.choice([1, 3, 8])
            steps = rng.randint(0, rows // (3 * world * size)) if leg else None
            loaders = [dataset.batches(size, shard=(rank, world), last="fill", **options) for rank in range(world)]
            for loader in loaders if state else ():
                loader.load_state_dict(state)
            taken = [list(islice(loader, steps)) for loader in loaders]
            found += [row for batches in taken for row in rows_of(batches) if row.pop("valid")]
            state = json.loads(json.dumps(loaders[0].state_dict()))
            assert len(set(map(len, taken))) == 1 and all(loader.state_dict() == state for loader in loaders)
            assert len(loaders[0]) == -(-rows // (world * size))
        assert loaders[0].epoch == epoch and len(found) == rows
        yield found
