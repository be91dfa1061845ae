"""Following Lightning and Keras, which count epochs themselves and say little of it.

What they do not say is read from their running loops. If a private name there changes, only that part is lost.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from feedframe.errors import SchemaError, warn
from feedframe.feed.position import Phase, Position
from feedframe.feed.wrappers import attribute, callers_in, frames_in

if TYPE_CHECKING:
    from feedframe.feed.loader import Loader


class Turns:
    """Lightning calls `batch_sampler.sampler.set_epoch` before each epoch, and possibly after `iter`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    @property
    def sampler(self) -> Turns:
        return self

    def set_epoch(self, turn: int) -> None:
        tracker = self._loader._tracker
        fit = next(iter(callers_in("loops.fit_loop")), None)
        evaluating = any(frames_in("loops.evaluation_loop")) or any(frames_in("loops.prediction_loop"))
        if evaluating or attribute(fit, "trainer.overfit_batches"):
            tracker.restarts = 0  # the same batches each time are what is wanted
            return
        if attribute(fit, "is_resuming"):
            with suppress(AttributeError):
                _resume(self._loader, fit, turn)
        tracker.begin_turn(turn, self._loader._settings.epochs)


def _resume(loader: Loader, fit: Any, turn: int) -> None:
    tracker, epochs = loader._tracker, fit.epoch_loop
    over = epochs.batch_progress.current.ready >= fit.max_batches
    afresh = not epochs.restarting or (over and epochs.restarted_on_train_batch_end)
    # Lightning drops the states at an epoch's end, and whenever the loaders were set up before it read the checkpoint.
    stateful = [each for each in fit._combined_loader.flattened if hasattr(each, "load_state_dict")]
    for each, state in zip(stateful, fit._combined_loader_states_to_load):
        if isinstance(turns := attribute(each, "batch_sampler.sampler"), Turns) and turns._loader is loader:
            _load_dropped(loader, state, quietly=afresh or over)
            if attribute(fit, "_data_fetcher.batches"):  # read ahead from the wrong place
                iter(fit._data_fetcher)
    if tracker.phase is Phase.RESTORED:
        tracker.turn = turn  # the state knows best: Lightning may count an epoch twice
        if afresh or over:  # and it may enter one that is over, to take a single batch
            tracker.leave_loop(loader._settings.epochs, rest=not afresh)


def _load_dropped(loader: Loader, state: Mapping[str, Any], *, quietly: bool) -> None:
    try:
        (probe := loader._probe()).load_state_dict(state)
    except SchemaError as error:
        if not quietly:  # between epochs, a run may well go on with other data
            warn(f"The epoch in Lightning's checkpoint starts again, and is cut short. {error}")
    else:
        if probe.epoch >= loader.epoch:
            loader.load_state_dict(state)


def held_by_lightning() -> int:
    """How many batches it has fetched and not trained on, if it is saving a checkpoint."""
    for frame in frames_in("loops.fit_loop"):
        if frame.f_code.co_name == "on_save_checkpoint":
            fit = frame.f_locals.get("self")
            if attribute(fit, "_data_fetcher") is None:  # the fit has ended
                return int(attribute(fit, "max_batches") == math.inf)
            return len(attribute(fit, "_data_fetcher.batches") or ())
    return 0


def loop_for(loader: Loader, dataset: Any, skip: int = 0) -> Iterator[Any]:
    """The loop for one pass over `dataset`, which runs `loader`. If Keras is fitting on it, it follows that fit."""
    loader._check_callers()
    _check_transformers_resume(loader, skip)
    if not (fit := _keras_fit(dataset)):
        return loader._run(skip)
    if hasattr(fit.get("self"), "distribute_strategy") and hasattr(fit["x"], "batch_sampler"):
        loader._warn_once("wrapper", "Keras on TensorFlow may skip epochs of a DataLoader. Give it to_tensorflow().")
    if "epoch" not in fit:  # a peek to build the model, which prefetching may take to the epoch's end
        return loader._probe()._run()
    tracker, epochs, steps = loader._tracker, loader._settings.epochs, fit.get("steps_per_epoch")
    if not steps:
        tracker.begin_turn(fit["epoch"], epochs)
        if getattr(fit.get("epoch_iterator"), "_num_batches", 0) is None:
            fit["epoch_iterator"]._num_batches = 0  # or it cuts every epoch to the length of a resumed one
    elif fit["epoch"] and tracker.origin == Position() and not tracker.loop:
        if epochs is None:
            return loader._run(skip=fit["epoch"] * steps)
        turn, rest = divmod(fit["epoch"] * steps, len(loader) or 1)
        tracker.begin_turn(turn, epochs)
        if rest:
            warn(
                f"Keras resumes {rest} steps into an epoch, which starts again. With steps_per_epoch, pass epochs=None."
            )
    return loader._run()


def _check_transformers_resume(loader: Loader, skip: int) -> None:
    """Its checkpoint holds a count of steps and a fractional epoch, which agree only at the same steps an epoch."""
    run = next((frame.f_locals for frame in frames_in("transformers.trainer") if "epoch" in frame.f_locals), {})
    trainer, epoch = run.get("self"), run.get("epoch")
    if epoch is None or epoch != run.get("epochs_trained") or not run.get("resume_from_checkpoint"):
        return
    if not loader._settings.epochs or loader._tracker.phase is not Phase.OWN:
        return
    saved, resumed = attribute(trainer, "state.epoch"), epoch + skip / (len(loader) or 1)
    if saved and abs(resumed - saved) > 1e-9 and not attribute(trainer, "args.ignore_data_skip"):
        warn(
            f"Trainer saved at epoch {saved:.3f} and resumes at {resumed:.3f}, so rows are repeated or missed. "
            "Resume with the same processes, batch size and accumulation, or load the loader's own state_dict first."
        )


def _keras_fit(dataset: Any) -> Mapping[str, Any] | None:
    """The variables of the `fit` that trains on it. tf.data reads on threads of its own."""
    if "keras" not in sys.modules:
        return None
    # No variable may hold this very frame: that cycle would keep an abandoned loop and its threads alive.
    for frame in chain.from_iterable(map(partial(frames_in, "keras.src.backend"), sys._current_frames().values())):
        if frame.f_code.co_name == "fit" and _draws_on((fit := dict(frame.f_locals)).get("x"), dataset):
            return fit
    return None


def _draws_on(given: Any, dataset: Any) -> bool:
    if dataset is not None and (given is dataset or attribute(given, "dataset") is dataset):
        return True
    return any(_draws_on(each, dataset) for each in getattr(given, "_inputs", list)())
