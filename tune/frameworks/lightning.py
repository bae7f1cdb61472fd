"""Runs a Lightning `Trainer` as a trial. `docs/porting.md` is its manual."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger

from tune.frameworks import lightning_state
from tune.trial import Trial

__all__ = ["TrialCallback", "trainer_options"]

log = logging.getLogger("tune.trial")


def trainer_options(trial: Trial) -> dict[str, Any]:
    """The `Trainer` arguments that a callback comes too late to set: devices, workers and folders."""
    options: dict[str, Any] = {
        "accelerator": trial.device.type,
        "devices": 1 if trial.device.index is None else [trial.device.index],
        "default_root_dir": trial.folder,
        "logger": False,
    }
    if trial.world_size > 1:
        from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

        options |= {"devices": "auto", "strategy": RayDDPStrategy(), "plugins": [RayLightningEnvironment()]}
    return options


class TrialCallback(Callback):
    """A trial's epoch is one of Lightning's or, with `val_check_interval`, the steps up to a validation."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._epochs: Any = None
        # The epoch is ended only when the next begins, as schedulers and callbacks are still to run.
        self._due = False
        self._begun_at_step = 0
        self._names_before_validation: set[str] = set()
        self._validation_names: set[str] = set()
        self._validated = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError("this Trainer is pytorch_lightning's. Write: import lightning.pytorch as pl")
        if trainer.world_size != self._trial.world_size:
            raise ValueError(
                f"the Trainer has {trainer.world_size} processes and the trial {self._trial.world_size}. "
                "Replace its accelerator, devices and strategy by **trainer_options(trial), from "
                "tune.frameworks.lightning"
            )
        # New lists, since Lightning is going through the present ones.
        others = [other for other in trainer.callbacks if other is not self and not _doubles_ours(other)]
        trainer.callbacks = [self, *others]
        steps = _StepLogger(self._trial, lambda: trainer.training and not self._due)
        trainer.loggers = [*(logger for logger in trainer.loggers if _is_wanted(logger)), steps]
        if self._trial.evaluating and stage == "fit":
            trainer.num_sanity_val_steps = math.inf  # which makes `fit` one whole validation

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trial.keep(model=pl_module)
        if not self._trial.evaluating:
            self._epochs = self._trial.epochs()
            self._trial.keep(**lightning_state.parts(trainer))
            lightning_state.restore(trainer, self._trial.state.get("lightning"))
            self._begun_at_step = trainer.global_step

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._epochs is not None:
            next(self._epochs)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._turn(trainer, mid_epoch=False)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._turn(trainer, mid_epoch=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._due = self._due or not _counts_in_steps(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._epochs is not None:
            self._hand_over(trainer, mid_epoch=False)
            self._epochs.close()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._names_before_validation = set(trainer.callback_metrics)
        if self._trial.evaluating:
            self._trial.keep(model=pl_module)

    on_test_start = on_validation_start

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._trial.evaluating:
            self._trial.report(_numbers(trainer.callback_metrics))
        elif trainer.state.fn != "fit":
            self._trial.log(_numbers(trainer.callback_metrics), trainer.global_step)
        elif not trainer.sanity_checking and trainer.global_step > self._begun_at_step:
            self._validation_names |= trainer.callback_metrics.keys() - self._names_before_validation
            self._validated = True
            self._due = self._due or _counts_in_steps(trainer)

    on_test_end = on_validation_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            raise exception  # Lightning would turn it into sys.exit(1), which fails a trial

    def _turn(self, trainer: Trainer, mid_epoch: bool) -> None:
        if self._due and self._epochs is not None:
            self._hand_over(trainer, mid_epoch)
            if next(self._epochs, None) is None:
                self._epochs = None
        if self._epochs is None:
            trainer.should_stop = True
            # Lightning's loops take this for their end. `should_stop` alone costs a batch and a validation.
            raise StopIteration

    def _hand_over(self, trainer: Trainer, mid_epoch: bool) -> None:
        # Lightning goes on showing the values of the last validation.
        stale = set() if self._validated else self._validation_names
        self._trial.report({k: v for k, v in _numbers(trainer.callback_metrics).items() if k not in stale})
        self._trial.state["lightning"] = lightning_state.capture(trainer, mid_epoch)
        self._due, self._validated, self._begun_at_step = False, False, trainer.global_step


class _StepLogger(DummyLogger):
    def __init__(self, trial: Trial, in_a_step: Callable[[], bool]) -> None:
        super().__init__()
        self._trial, self._in_a_step = trial, in_a_step

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        if self._in_a_step():
            self._trial.log({name: value for name, value in metrics.items() if name != "epoch"}, step or 0)


def _counts_in_steps(trainer: Trainer) -> bool:
    interval = trainer.val_check_interval
    return trainer.enable_validation and not (isinstance(interval, float) and interval == 1)


def _doubles_ours(callback: Callback) -> bool:
    """The default checkpoints too. Those with a folder or a metric of the user's choice stay."""
    is_default = isinstance(callback, ModelCheckpoint) and not (callback.monitor or callback.dirpath)
    return is_default or isinstance(callback, ProgressBar)


def _is_wanted(logger: Logger) -> bool:
    if isinstance(logger, MLFlowLogger):
        log.info("MLFlowLogger is left out, since the sweep logs to MLflow. Remove it from the Trainer.")
    is_default = isinstance(logger, CSVLogger | TensorBoardLogger) and logger.name == "lightning_logs"
    return not is_default and not isinstance(logger, MLFlowLogger | _StepLogger)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if value.numel() == 1}
