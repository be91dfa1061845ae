"""One of two JAX processes with four devices each, given a port and its number. It prints what it saw, as JSON."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import feedframe as ff

frame = ff.from_arrays({"n": np.arange(1, 22), "x": np.arange(1, 22).repeat(4).reshape(21, 4)})


def held(array):
    """[global row, value] for what this process's devices hold."""
    rows = np.arange(len(array))
    return [
        [int(row), int(value)]
        for shard in array.addressable_shards
        for row, values in zip(rows[shard.index[0]], np.asarray(shard.data), strict=True)
        for value in np.ravel(values)
    ]


def run(grid, shard, spec=("data",)):
    sharding = NamedSharding(Mesh(grid.reshape(len(grid), -1), ("data", "model")), P(*spec))
    loader = frame.batches(4, shuffle=True, shard=shard, last="fill")
    loader = loader.map(lambda batch: {"x": batch["x"]}) if len(spec) > 1 else loader
    try:
        return [
            {"rows": len(batch["x"]), "held": [pair for name in {"n", "x"} & set(batch) for pair in held(batch[name])]}
            for batch in loader.to_jax(sharding)
        ]
    except ff.SchemaError as error:
        return str(error)


if __name__ == "__main__":
    address, me = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_cpu_collectives_implementation", None)  # none is needed, and Gloo would leave the loopback
    jax.distributed.initialize(address, 2, me, None, "deactivate", coordinator_bind_address=address)
    devices = np.array(jax.devices())
    seen = {
        "data": run(devices, "auto"),
        "data and model": run(devices.reshape(4, 2), "auto", ("data", "model")),
        "reversed": run(devices[::-1], "auto"),
        "interleaved": run(devices.reshape(2, 4).T.ravel(), "auto"),
        "same rows": run(devices.reshape(2, 4).T, (0, 1)),
        "same rows, split columns": run(devices.reshape(2, 4).T, (0, 1), ("data", "model")),
        "replicated": run(devices, None, ()),
        "own devices": run(np.array(jax.local_devices()), "auto"),
        "unsharded": run(devices, None),
        "swapped": run(devices, (1 - me, 2)),
        "sharded, with the same rows": run(devices.reshape(2, 4).T, "auto"),
        "unequal": run(devices[:6], "auto"),
        "partly shared": run(devices[[0, 1, 2, 4, 5, 6]].reshape(3, 2), "auto"),
        "another's devices": run(devices[4:] if me == 0 else devices[:4], "auto"),
    }
    print(json.dumps(seen))
