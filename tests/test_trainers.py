"""One law: behind any trainer, from the start or from a checkpoint, the batches are those of the bare loader."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
import trainer_runs
from scripts import free_port, run_code, run_python
from test_ddp import torchrun
from torch.utils.data import DataLoader
from trainer_runs import (
    CHECKPOINTS,
    EPOCHS,
    KERAS_ON_TORCH,
    RECIPES,
    STEPS,
    bare,
    ids,
    numbers,
    runs,
    with_keras,
    with_lightning,
    with_transformers,
)

import feedframe as ff

pytestmark = pytest.mark.filterwarnings("error::feedframe.FeedframeWarning")
warns = partial(pytest.warns, ff.FeedframeWarning)


def law(unbroken, checkpoints=CHECKPOINTS):
    return {"start": unbroken} | {name: unbroken[steps:] for name, steps in checkpoints.items()}


def endless(steps=EPOCHS * STEPS):
    return ids(islice(numbers(epochs=None), steps))


def restored(steps, **options):
    """A loader with the state from after that many steps."""
    first, loader = numbers(**options), numbers(**options)
    while steps:
        steps -= len(list(islice(first, steps)))
    loader.load_state_dict(first.state_dict())
    return loader


@pytest.mark.parametrize("name", [*RECIPES, "keras"])
def test_the_law_on_one_process(name, tmp_path):
    assert runs(RECIPES.get(name, with_keras), tmp_path) == law(bare(numbers()))


# Two processes


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """The folder of a job that has reported, and was then killed."""
    folder = tmp_path_factory.mktemp("two")
    command = [sys.executable, *torchrun(2, trainer_runs.__file__, folder), "first"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert "SIGKILL" in done.stderr and (folder / "killed" / "checkpoint-6").exists(), done.stderr[-6000:]
    return folder


def reports(folder, part="first"):
    return [json.loads((folder / f"{part}-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", RECIPES | KERAS_ON_TORCH)
def test_the_law_on_two_processes(two, name):
    frame = ff.from_arrays({"id": np.arange(45)})
    expected = [law(bare(frame.batches(4, shuffle=True, shard=(rank, 2)))) for rank in range(2)]
    assert [report["runs"][name] for report in reports(two)] == expected


@pytest.mark.parametrize(
    ("case", "kind", "way_out"),
    [
        ("dispatched", "FeedframeError", "to_dataloader"),
        ("dealt out", "FeedframeError", "to_dataloader"),
        ("dispatched with no shard", "FeedframeWarning", "to_dataloader"),
        ("a loader as train_dataset", "FeedframeError", "get_train_dataloader"),
        ("a DataLoader as train_dataset", "FeedframeError", "get_train_dataloader"),
        ("prepared after skipping", "FeedframeError", "before skip_first_batches"),
        ("no shard", "FeedframeWarning", "shard=(0, 1)"),
        ("no shard, in a DataLoader", "FeedframeWarning", "shard=(0, 1)"),
        ("no shard, on purpose", "", ""),
        ("no shard and no shuffle", "", ""),
    ],
)
def test_every_rank_is_told_of_a_wrong_way(two, case, kind, way_out):
    for report in reports(two):
        found, _, message = report["misuses"][case].partition(": ")
        assert found == kind and way_out in message


def test_fine_tuning_that_was_killed_ends_as_an_unbroken_run(two):
    run_python(*torchrun(2, trainer_runs.__file__, two), "resumed")
    assert reports(two, "resumed") == [report["tuned"] for report in reports(two)]


# to_dataloader


@pytest.mark.parametrize("epochs", [1, 2, None])
@pytest.mark.parametrize("skipped", [0, 1, 5, 6, 7, 12, 13])
def test_skipping_goes_by_position(epochs, skipped):
    from accelerate import skip_first_batches

    def count(batch):
        made.append(batch["id"].tolist())
        return batch

    made, loop, unbroken = [], STEPS * (epochs or 3), endless(48)
    batches = numbers(epochs=epochs).map(count).to_dataloader()
    assert ids(islice(skip_first_batches(batches, skipped), max(1, loop - skipped))) == unbroken[skipped:loop]
    assert not any(batch in made for batch in unbroken[: min(skipped, loop)])
    if epochs:
        assert ids(batches) == unbroken[loop : 2 * loop]


@pytest.mark.parametrize(
    ("epochs", "saved_at", "turn", "skipped", "first", "end"),
    [
        (1, 8, 1, 2, 8, 12),
        (1, 12, 1, 6, 12, 12),
        (1, 12, None, 6, 12, 12),
        (1, 12, 2, 2, 14, 18),  # the state is from the epoch before
        (2, 6, 0, 6, 6, 12),
        (2, 20, 1, 8, 20, 24),
        (2, 12, 0, 12, 12, 12),
        (2, 12, 1, 0, 12, 24),
        (None, 12, 0, 12, 12, 32),
        (None, 14, 0, 14, 14, 34),
    ],
)
def test_a_state_and_a_skip_count_once(epochs, saved_at, turn, skipped, first, end):
    from accelerate import skip_first_batches

    batches, unbroken = restored(saved_at, epochs=epochs).to_dataloader(), endless(48)
    if turn is not None:
        batches.set_epoch(turn)
    assert ids(islice(skip_first_batches(batches, skipped), 20)) == unbroken[first:end]
    if epochs:
        assert ids(batches) == unbroken[end : end + epochs * STEPS]


def test_a_dataloader_leaves_no_threads_and_draws_no_random_numbers():
    import keras  # noqa: F401  (so that every thread is searched for its fit)

    batches = numbers().to_dataloader()
    threads, random = set(threading.enumerate()), torch.get_rng_state()
    assert isinstance(next(iter(batches))["id"], torch.Tensor)
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
    assert set(threading.enumerate()) <= threads and torch.equal(torch.get_rng_state(), random)
    assert (len(batches), len(batches.dataset)) == (STEPS, 23)


# Transformers and Accelerate


def test_transformers_with_an_endless_loader(tmp_path):
    recipe = partial(with_transformers, max_steps=9, gradient_accumulation_steps=2, save_steps=1)
    assert runs(recipe, tmp_path, partial(numbers, epochs=None)) == law(endless())


def test_transformers_resumes_with_another_batch_size_from_a_saved_state(tmp_path):
    from transformers import TrainerCallback

    class SaveLoader(TrainerCallback):
        def on_save(self, args, state, control, train_dataloader, **_):
            torch.save(train_dataloader.state_dict(), tmp_path / f"loader-{state.global_step}")

    before, after, loader = trainer_runs.Recorder(), trainer_runs.Recorder(), numbers(8)
    options = trainer_runs.arguments(tmp_path, gradient_accumulation_steps=2)
    trainer_runs.trainer(before, options, train_dataset=numbers(4), callbacks=[SaveLoader()]).train()
    loader.load_state_dict(torch.load(tmp_path / "loader-4"))
    options = trainer_runs.arguments(tmp_path, save_strategy="no")
    trainer_runs.trainer(after, options, train_dataset=loader).train(str(tmp_path / "checkpoint-4"))
    assert np.concatenate(after.seen).tolist() == np.concatenate(before.seen[8:]).tolist()


def test_transformers_warns_if_it_resumes_with_another_batch_size_and_no_state(tmp_path):
    trainer_runs.trainer(trainer_runs.Recorder(), trainer_runs.arguments(tmp_path), train_dataset=numbers(4)).train()
    options = trainer_runs.arguments(tmp_path, save_strategy="no")
    with warns(match="saved at epoch 0.667 and resumes at 1.333"):
        resumed = trainer_runs.trainer(trainer_runs.Recorder(), options, train_dataset=numbers(8))
        resumed.train(str(tmp_path / "checkpoint-4"))


def test_accelerate_over_a_bare_loader_warns_on_one_process():
    from accelerate import Accelerator

    batches = Accelerator(cpu=True).prepare(DataLoader(restored(8), batch_size=None))
    with warns(match="discards the position.*to_dataloader"), warns(match="cannot be resumed.*to_dataloader"):
        list(batches)


def test_accelerate_that_would_stack_batches_says_so():
    from accelerate import Accelerator

    with warns(match="stacks its batches.*get_test_dataloader"):
        next(iter(Accelerator(cpu=True).prepare(DataLoader(numbers(4), batch_size=2))))


def test_a_dataloader_that_would_stack_batches_warns():
    with warns(match="batch_size=None"):
        list(DataLoader(numbers()))
    assert ids(DataLoader(numbers(), collate_fn=lambda batches: batches[0])) == ids(numbers())


def test_torchdata_keeps_a_state_that_is_later_than_set_epoch():
    from torchdata.stateful_dataloader import StatefulDataLoader

    first, resumed = (StatefulDataLoader(loader, batch_size=None) for loader in (restored(7), numbers()))
    next(iter(first))
    resumed.dataset.set_epoch(0)
    resumed.load_state_dict(first.state_dict())
    assert ids(resumed) == endless()[8:12]


# Lightning


@pytest.mark.parametrize(
    "options",
    [
        {"package": "pytorch_lightning", "estimate": True},
        {"estimate": True},
        {"reload_dataloaders_every_n_epochs": 1},
        {"reload_dataloaders_every_n_epochs": 2, "estimate": True},
        {"max_epochs": None, "max_steps": 18},
        {"validation": []},
        {"validation": [], "max_epochs": None, "max_steps": 18},
        {"validation": [], "val_check_interval": 2, "estimate": True},
    ],
    ids=str,
)
def test_the_law_under_lightnings_options(options, tmp_path):
    checkpoints = CHECKPOINTS | ({"validated-12": 12} if "validation" in options else {})
    checkpoints |= {"validated-8": 8} if "val_check_interval" in options else {}
    seen = runs(partial(with_lightning, **options), tmp_path, lambda: numbers, checkpoints)
    assert seen == law(bare(numbers()), checkpoints)


@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("epochs", [1, 2, None])
def test_lightning_moves_on_from_a_loop_that_it_cuts_short(epochs, start, tmp_path):
    def make():
        loader = numbers(epochs=epochs)
        loader.set_epoch(start)
        return loader

    stream, stride = endless(99)[start * STEPS :], epochs * STEPS if epochs else 4
    expected = [batch for turn in range(EPOCHS) for batch in stream[turn * stride :][:4]]
    checkpoints = {"step-6": 6, "step-8": 8, "epoch-2": 8}
    seen = runs(partial(with_lightning, limit_train_batches=4), tmp_path, make, checkpoints)
    assert seen == law(expected, checkpoints)


@pytest.mark.parametrize("estimate", [False, True])
def test_lightning_reading_ahead_of_an_endless_loader_loses_nothing(estimate, tmp_path):
    recipe, checkpoints = partial(with_lightning, max_steps=16, estimate=estimate), {"step-8": 8, "step-12": 12}
    assert runs(recipe, tmp_path, partial(numbers, epochs=None), checkpoints) == law(endless(16), checkpoints)
    assert recipe(numbers(epochs=None), tmp_path, "ended", max_steps=18) == endless()[16:]


def test_lightning_never_moves_a_loader_back(tmp_path):
    loader = restored(8)
    assert with_lightning(loader, tmp_path, None, max_epochs=2) == endless()[8:]
    assert with_lightning(loader, tmp_path, None, max_epochs=1) == endless(24)[18:]


def test_lightning_validates_and_overfits_on_the_same_rows(tmp_path):
    validation = []
    seen = with_lightning(numbers(), tmp_path, None, validation=validation, overfit_batches=2)
    assert (seen, validation) == (endless(2) * EPOCHS, endless(2) * (EPOCHS + 1))


def test_lightning_with_a_checkpoint_that_it_cannot_use(tmp_path):
    with_lightning(numbers(), tmp_path, None)
    assert with_lightning(numbers(seed=1), tmp_path, "epoch-2") == bare(numbers(seed=1))[12:]
    with warns(match="cut short.*seed"):
        with_lightning(numbers(seed=1), tmp_path, "step-8", estimate=True)
    with warns(match="the loader itself"):
        with_lightning(DataLoader(numbers(), batch_size=None), tmp_path, "epoch-2")


# Keras


def test_the_law_under_keras_with_prefetching(tmp_path):
    recipe = partial(with_keras, convert=lambda loader: loader.to_tensorflow().prefetch(20))
    assert runs(recipe, tmp_path) == law(bare(numbers()))


@pytest.mark.parametrize("epochs", [1, None])
def test_keras_resumes_with_steps_per_epoch(epochs, tmp_path):
    recipe = partial(with_keras, convert=lambda loader: loader.to_tensorflow().repeat(), steps_per_epoch=3)
    assert runs(recipe, tmp_path, partial(numbers, epochs=epochs), ["epoch-2"]) == law(endless(9), {"epoch-2": 6})


def test_keras_warns_where_it_cannot_be_followed(tmp_path):
    with warns(match="epochs=None"):
        with_keras(numbers(), tmp_path, "epoch-2", steps_per_epoch=4)
    with warns(match="to_tensorflow"):
        with_keras(numbers(), tmp_path, None, convert=ff.Loader.to_dataloader, steps_per_epoch=1)


def test_a_compiled_keras_model_restored_from_a_backup_ends_as_an_unbroken_one(tmp_path):
    import keras

    def fit(*callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        data = numbers().map(lambda batch: (batch["id"][:, None] / 23, batch["id"] % 3 / 1)).to_tensorflow()
        model.fit(
            data,
            validation_data=numbers().map(lambda _: (np.ones((1, 1)), np.ones(1))).to_tensorflow(),
            epochs=EPOCHS,
            callbacks=list(callbacks),
            shuffle=False,
            verbose=0,
        )
        return [weight.tolist() for weight in model.get_weights()]

    failing = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: 1 / (2 - epoch))
    with pytest.raises(ZeroDivisionError):
        fit(keras.callbacks.BackupAndRestore(tmp_path), failing)
    assert fit(keras.callbacks.BackupAndRestore(tmp_path)) == fit()


def test_tf_distribute_deals_each_row_once_with_a_shard_or_without():
    code = """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        for shard in (None, (int(sys.argv[1]), 2)):
            loader = ff.from_arrays(np.arange(16)).batches(4, shuffle=True, shard=shard)
            for batch in strategy.experimental_distribute_dataset(loader.to_tensorflow()):
                print(*tf.nest.flatten(batch, expand_composites=True)[0].numpy(), end=" ")
            print()
    """
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}

    def work(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return run_code(code, index, env=os.environ | {"TF_CONFIG": config, "no_proxy": "127.0.0.1"}).splitlines()

    with ThreadPoolExecutor(2) as pool:
        seen = [sorted(map(int, "".join(lines).split())) for lines in zip(*pool.map(work, range(2)))]
    assert seen == [list(range(16))] * 2
