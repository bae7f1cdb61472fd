"""Runs a Hugging Face `Trainer` as a trial. `docs/porting.md` is its manual."""

import contextlib
import dataclasses
import inspect
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerState, set_seed
from transformers.integrations import MLflowCallback
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, TrainOutput
from transformers.utils import WEIGHTS_NAME

from tune.trial import Trial

__all__ = ["TrialCallback"]

_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "epoch", "total_flos")


class TrialCallback(TrainerCallback):
    """A trial's epoch is the training up to an evaluation, by `eval_strategy`: an epoch, or `eval_steps`."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._trainer: Any = None
        self._epochs: Any = None
        self._evaluated = False
        self._begun_at_step = 0
        self._seed: int | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer = self._trainer = _trainer_under_construction()
        self._check(args)
        args.save_strategy, args.load_best_model_at_end = SaveStrategy.NO, False
        doubles = (ProgressCallback, PrinterCallback, MLflowCallback, TrialCallback)
        handler = trainer.callback_handler
        handler.callbacks = [*(other for other in handler.callbacks if not isinstance(other, doubles)), self]
        trainer.train = partial(self._train, trainer.train)
        # No event comes after an evaluation's effects on the scheduler and the best metric.
        trainer._maybe_log_save_evaluate = partial(self._then_turn, trainer._maybe_log_save_evaluate)
        if self._trial.evaluating:
            self._trial.keep(model=trainer.model)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, trial = self._trainer, self._trial
        if trainer is None:
            raise ValueError("give TrialCallback to Trainer(callbacks=[...]). add_callback comes too late")
        trial.keep(model=trainer.model, optimizer=trainer.optimizer, scheduler=trainer.lr_scheduler)
        if trainer.accelerator.scaler is not None:
            trial.keep(scaler=trainer.accelerator.scaler)
        for name, callback in self._stateful_callbacks().items():
            vars(callback).update(trial.state.get("callbacks", {}).get(name, {}))
        self._epochs = trial.epochs()
        self._next_epoch()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Once more, since a resumed trial has drawn random numbers to find its place in the data.
        if self._seed is not None:
            set_seed(self._seed)
            self._seed = None

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self._trial.log(_numbers(logs), state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        if self._trial.evaluating or (self._epochs and state.global_step > self._begun_at_step):
            self._trial.report(_numbers(metrics))
            self._evaluated = True
        else:
            self._trial.log(_numbers(metrics), state.global_step)

    on_predict = on_evaluate

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._epochs is not None:
            self._epochs.close()
            self._epochs = None

    def _check(self, args: Any) -> None:
        if args.world_size != self._trial.world_size:
            raise ValueError(
                f"the Trainer has {args.world_size} processes and the trial {self._trial.world_size}. "
                "Make the TrainingArguments inside train(params, trial), and do not set ddp_backend"
            )
        if self._trainer.eval_dataset is None:
            raise ValueError("the Trainer has no eval_dataset, so the trial would have no score. Give it one")
        if args.eval_strategy == IntervalStrategy.NO:
            args.eval_strategy = IntervalStrategy.EPOCH

    def _train(self, train: Callable[..., Any], resume_from_checkpoint: Any = None, **options: Any) -> Any:
        if self._trial.evaluating:
            return TrainOutput(0, 0.0, self._trainer.evaluate())
        if "trainer" not in self._trial.state:
            return train(resume_from_checkpoint, **options)
        with _folder_to_resume_from(TrainerState(**self._trial.state["trainer"])) as folder:
            return train(folder, **options)

    def _then_turn(self, log_and_evaluate: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        log_and_evaluate(*args, **kwargs)
        if self._evaluated and self._epochs is not None:
            state = dataclasses.replace(self._trainer.state, log_history=[], stateful_callbacks={})
            self._trial.state["trainer"] = dataclasses.asdict(state)
            callbacks = self._stateful_callbacks().items()
            self._trial.state["callbacks"] = {name: each.state()["attributes"] for name, each in callbacks}
            if not self._trainer.control.should_training_stop:
                self._next_epoch()

    def _next_epoch(self) -> None:
        self._evaluated, self._begun_at_step = False, self._trainer.state.global_step
        if next(self._epochs, None) is None:
            self._epochs, self._trainer.control.should_training_stop = None, True
        self._seed = torch.initial_seed()

    def _stateful_callbacks(self) -> dict[str, Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return {type(each).__name__: each for each in callbacks if isinstance(each, ExportableState)}


def _trainer_under_construction() -> Any:
    """A callback is never given its Trainer, and could not resume it or remove its progress bars without."""
    frame = inspect.currentframe()
    while frame is not None and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    assert frame is not None
    return frame.f_locals["self"]


@contextlib.contextmanager
def _folder_to_resume_from(state: Any) -> Iterator[str]:
    """From it the Trainer finds its place in the data. The weights come through `trial.keep`."""

    def is_news(record: logging.LogRecord) -> bool:
        return "missing keys in the checkpoint" not in record.getMessage()

    logger = logging.getLogger("transformers.trainer")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        state.save_to_json(Path(folder, TRAINER_STATE_NAME))
        torch.save({}, Path(folder, WEIGHTS_NAME))
        logger.addFilter(is_news)
        stack.callback(logger.removeFilter, is_news)
        yield folder


def _numbers(metrics: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in metrics.items() if not k.endswith(_TIMINGS) and _is_one_number(v)}


def _is_one_number(value: Any) -> bool:
    return hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0
