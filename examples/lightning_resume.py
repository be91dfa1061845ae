"""Lightning saves a loader's state in its checkpoints, so a run resumes in the middle of an epoch."""

import tempfile
from collections import Counter

import lightning
import numpy as np
import torch

import feedframe as ff

x = np.random.default_rng(0).normal(size=(1000, 4)).astype("float32")
frame = ff.from_arrays({"x": x, "y": x.sum(axis=1, keepdims=True)}).with_index()
seen = Counter()


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        seen.update(batch["index"].tolist())
        return torch.nn.functional.mse_loss(self.layer(batch["x"]), batch["y"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return frame.batches(50, shuffle=True, shard="auto").to_torch()


quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
with tempfile.TemporaryDirectory() as folder:
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=9)
    lightning.Trainer(max_steps=27, callbacks=[saver], **quiet).fit(Regression())  # stops 7 steps into the second epoch
    trainer = lightning.Trainer(max_epochs=3, enable_checkpointing=False, **quiet)
    trainer.fit(Regression(), ckpt_path=saver.best_model_path)

print(f"{len(seen)} rows, each seen {sorted(set(seen.values()))} times in {trainer.global_step} steps")
