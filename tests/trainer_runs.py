"""Each trainer's recipe, with its default settings. Under torchrun, this file runs them on several processes.

A recipe takes a loader, a folder and the name of a checkpoint to resume from, and gives the ids of the batches that it
trained on. A run from the start saves every checkpoint in CHECKPOINTS.
"""

import json
import os
import signal
import sys
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import feedframe as ff

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

EPOCHS, STEPS = 3, 6
CHECKPOINTS = {"step-2": 2, "step-8": 8, "step-12": 12, "epoch-2": 12}  # and the steps that were taken before each


def ranks():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def numbers(size=4, **options):
    """STEPS batches on each rank, the last of them short."""
    frame = ff.from_arrays({"id": np.arange(22 * ranks()[1] + 1)})
    return frame.batches(size, **{"shuffle": True, "shard": "auto", "threads": 1} | options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def bare(loader, loops=EPOCHS):
    return [batch for _ in range(loops) for batch in ids(loader)]


def save(value, path):
    if ranks()[0] == 0:
        torch.save(value, path)


def own_loop(loader, folder, resume, wrap=lambda loader: loader):
    batches, seen, first = wrap(loader), [], 0
    if resume:
        first, state = torch.load(folder / resume)
        batches.load_state_dict(state)
    for epoch in range(first, EPOCHS):
        loader.set_epoch(epoch)
        for batch in batches:
            seen += ids([batch])
            if not resume:
                save((epoch, batches.state_dict()), folder / f"step-{len(seen)}")
        if not resume:
            save((epoch + 1, batches.state_dict()), folder / f"epoch-{epoch + 1}")
    return seen


def with_torchdata(loader, folder, resume):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return own_loop(loader, folder, resume, partial(StatefulDataLoader, batch_size=None))


def with_accelerate(loader, folder, resume):
    from accelerate import Accelerator

    accelerator, seen = Accelerator(cpu=True), []
    batches = accelerator.prepare(loader.to_dataloader())
    first, taken = divmod(CHECKPOINTS.get(resume, 0), len(batches))
    if resume:
        accelerator.load_state(folder / resume)
    for epoch in range(first, EPOCHS):
        skipping = resume and epoch == first
        for batch in accelerator.skip_first_batches(batches, taken) if skipping else batches:
            seen += ids([batch])
            if not resume and f"step-{len(seen)}" in CHECKPOINTS:
                accelerator.save_state(folder / f"step-{len(seen)}")
        if not resume:
            accelerator.save_state(folder / f"epoch-{epoch + 1}")
    return seen


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id):
        self.seen.append(id.tolist())
        return {"loss": self.weight.sum()}


def arguments(folder, **options):
    from transformers import TrainingArguments

    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    return TrainingArguments(folder, **quiet, **{"num_train_epochs": EPOCHS, "save_steps": 2} | options)


def trainer(model, arguments, **options):
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.train_dataset.to_dataloader()

        def get_eval_dataloader(self, eval_dataset=None):
            return (eval_dataset or self.eval_dataset).to_dataloader()

    return Trainer(model, arguments, **options)


def with_transformers(loader, folder, resume, **options):
    model = Recorder()
    checkpoint = None
    if resume:
        options["save_strategy"] = "no"
        checkpoint = str(folder / f"checkpoint-{CHECKPOINTS[resume] // options.get('gradient_accumulation_steps', 1)}")
    trainer(model, arguments(folder, **options), train_dataset=loader).train(checkpoint)
    return model.seen


def with_lightning(loader, folder, resume, *, package="lightning.pytorch", estimate=False, validation=None, **options):
    """`loader` may be a function that makes one. The ids of validation go to the list `validation`."""
    lightning, seen = import_module(package), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            return loader() if callable(loader) else loader

        def configure_optimizers(self):
            assert not estimate or self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def training_step(self, batch):
            seen.extend(ids([batch]))
            return self.weight.sum()

    class Validated(Model):
        def val_dataloader(self):
            return numbers()

        def validation_step(self, batch):
            validation.extend(ids([batch]))

    class Counted(lightning.Callback):
        def on_validation_end(self, trainer, _):
            if not trainer.sanity_checking:
                trainer.save_checkpoint(folder / f"validated-{trainer.global_step}.ckpt")

        def on_train_epoch_end(self, trainer, _):
            trainer.save_checkpoint(folder / f"epoch-{trainer.current_epoch + 1}.ckpt")

    names = {"filename": "step-{step}", "auto_insert_metric_name": False}
    saver = lightning.callbacks.ModelCheckpoint(folder, every_n_train_steps=2, save_top_k=-1, **names)
    options = {"max_epochs": EPOCHS, "accelerator": "cpu", "devices": ranks()[1]} | options
    options |= {"enable_checkpointing": False} if resume else {"callbacks": [saver, Counted()]}
    fitter = lightning.Trainer(logger=False, enable_progress_bar=False, enable_model_summary=False, **options)
    fitter.fit(Model() if validation is None else Validated(), ckpt_path=resume and folder / f"{resume}.ckpt")
    if not resume:
        fitter.save_checkpoint(folder / "ended.ckpt")
    return seen


def with_keras(loader, folder, resume, *, convert=ff.Loader.to_tensorflow, **options):
    """Between epochs nothing of the loader is saved, as with BackupAndRestore."""
    import keras

    seen = []

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.weight = self.add_weight((1,))

        def call(self, batch):
            return keras.ops.cast(batch["id"], "float32")

        def train_step(self, batch):
            seen.append(keras.ops.convert_to_numpy(batch["id"]).tolist())
            return {}

    def after_batch(step, logs):
        if not resume and not options:
            save(loader.state_dict(steps=step + 1), folder / f"step-{len(seen)}")

    if resume and resume.startswith("step"):
        loader.load_state_dict(torch.load(folder / resume))
    model = Model()
    model.compile("sgd", run_eagerly=True)
    saver = keras.callbacks.LambdaCallback(on_train_batch_end=after_batch)
    first = CHECKPOINTS.get(resume, 0) // STEPS
    model.fit(
        convert(loader), epochs=EPOCHS, initial_epoch=first, callbacks=[saver], shuffle=False, verbose=0, **options
    )
    return seen


RECIPES = {
    "own loop": own_loop,
    "torchdata": with_torchdata,
    "accelerate": with_accelerate,
    "transformers": with_transformers,
    "lightning": with_lightning,
    "lightning, given a DataLoader": lambda loader, *rest: with_lightning(loader.to_dataloader(), *rest),
}
KERAS_ON_TORCH = {"keras on torch": partial(with_keras, convert=ff.Loader.to_dataloader)}


def runs(recipe, folder, make=numbers, checkpoints=CHECKPOINTS):
    """What it trains on from the start, and from each checkpoint."""
    folder.mkdir(exist_ok=True)
    seen = {}
    with warnings.catch_warnings(action="error", category=ff.FeedframeWarning):
        for resume in (None, *checkpoints):
            seen[resume or "start"] = recipe(make(), folder, resume)
            if dist.is_initialized():
                dist.barrier()
    return seen


def complaint(function):
    with warnings.catch_warnings(action="error", category=ff.FeedframeWarning):
        try:
            function()
        except (ff.FeedframeError, ff.FeedframeWarning) as error:
            return f"{type(error).__name__}: {error}"
    return ""


def misuses(folder):
    import transformers
    from accelerate import Accelerator, DataLoaderConfiguration

    def prepared(loader, size=None, **options):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
        return list(accelerator.prepare(DataLoader(loader, batch_size=size)))

    def trained(dataset):
        transformers.Trainer(Recorder(), arguments(folder), train_dataset=dataset).train()

    def skipped_first():
        accelerator = Accelerator(cpu=True)
        return list(accelerator.prepare(accelerator.skip_first_batches(numbers().to_dataloader(), 1)))

    cases = {
        "dispatched": lambda: prepared(numbers()),
        "dealt out": lambda: prepared(numbers(), 1, dispatch_batches=False),
        "dispatched with no shard": lambda: prepared(numbers(shard=None)),
        "a loader as train_dataset": lambda: trained(numbers()),
        "a DataLoader as train_dataset": lambda: trained(numbers().to_dataloader()),
        "prepared after skipping": skipped_first,
        "no shard": lambda: list(numbers(shard=None)),
        "no shard, in a DataLoader": lambda: list(numbers(shard=None).to_dataloader()),
        "no shard, on purpose": lambda: list(numbers(shard=(0, 1))),
        "no shard and no shuffle": lambda: list(numbers(shard=None, shuffle=False)),
    }
    return {name: complaint(case) for name, case in cases.items()}


def fine_tune(folder, *, resume=False, die_at=None):
    """The weights of a tiny language model, and its loss on rows that do not divide among the ranks."""
    import transformers

    class Dying(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == die_at:
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)

    def labelled(batch):
        valid = batch.get("valid", np.True_)
        return {"input_ids": batch["text"], "labels": np.where(valid[..., None], batch["text"], -100)}

    frame = ff.from_arrays({"text": np.random.default_rng(0).integers(0, 32, (53, 8))})
    data = {"train_dataset": frame.batches(4, shuffle=True, shard="auto").map(labelled)}
    data["eval_dataset"] = frame.batches(4, shard="auto", last="fill").map(labelled)
    transformers.set_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, resid_pdrop=0.3))
    options = arguments(folder, gradient_accumulation_steps=2, save_steps=3, learning_rate=0.01)
    tuner = trainer(model, options, callbacks=[Dying()], **data)
    tuner.train(resume)
    weights = torch.cat([parameter.flatten() for parameter in model.parameters()]).tolist()
    return {"weights": weights, "loss": tuner.evaluate()["eval_loss"]}


def main(folder, part):
    def report(value):
        (folder / f"{part}-{dist.get_rank()}.json").write_text(json.dumps(value))

    os.environ["KERAS_BACKEND"] = "torch"
    dist.init_process_group("gloo")
    if part == "first":
        seen = {name: runs(recipe, folder / name) for name, recipe in (RECIPES | KERAS_ON_TORCH).items()}
        report({"runs": seen, "misuses": misuses(folder), "tuned": fine_tune(folder / "unbroken")})
        fine_tune(folder / "killed", die_at=8)  # the last checkpoint is of step 6, half way through the second epoch
    report(fine_tune(folder / "killed", resume=True))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
