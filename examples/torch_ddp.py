"""PyTorch DDP with checkpoints in the middle of an epoch.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torch_ddp.py FOLDER

Stop it at any moment and run it again, with any number of processes: it goes on with the rows that were still owed.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import feedframe as ff

EPOCHS, STEPS_PER_CHECKPOINT = 2, 10


def write_data(folder):
    folder.mkdir(parents=True)
    x = np.random.default_rng(0).normal(size=(6000, 2))
    table = np.column_stack([np.arange(len(x)), x, x @ [2, -3] + 1])
    for part, rows in enumerate(np.array_split(table, 3)):
        np.savetxt(folder / f"{part}.csv", rows, "%d,%f,%f,%f", header="id,a,b,y", comments="")


def main(folder, after_step=lambda step: None):
    dist.init_process_group("gloo")
    if dist.get_rank() == 0 and not (folder / "data").exists():
        write_data(folder / "data")
    dist.barrier()

    frame = ff.read_csv(folder / "data").filter(ff.col("a") > -0.5)
    frame = frame.select("id", x=ff.stack(["a", "b"], "float32"), y=ff.col("y").cast("float32"))
    loader = frame.batches(32, shuffle=True, seed=0, shard="auto", buffer="128KiB").to_torch()

    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    step, seen, path = 0, torch.zeros(6000, dtype=torch.int64), folder / "checkpoint.pt"
    if path.exists():
        checkpoint = torch.load(path)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        loader.load_state_dict(checkpoint["data"])  # every rank loads what rank 0 saved
        step, seen = checkpoint["step"], checkpoint["seen"] * (dist.get_rank() == 0)

    def times_seen():
        total = seen.clone()
        dist.all_reduce(total)
        return total

    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            loss = torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen[batch["id"]] += 1
            step += 1
            if step % STEPS_PER_CHECKPOINT == 0:
                checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                checkpoint |= {"data": loader.state_dict(), "seen": times_seen()}
                if dist.get_rank() == 0:
                    torch.save(checkpoint, folder / "partial.pt")
                    os.replace(folder / "partial.pt", path)
            after_step(step)

    counts = times_seen()
    if dist.get_rank() == 0:
        weights = torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()
        print(json.dumps({"weights": weights, "rows": frame.count(), "rows_by_times_seen": counts.bincount().tolist()}))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
