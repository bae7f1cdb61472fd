"""Runs a Lightning `Trainer` as a trial. `docs/frameworks.md` is its manual."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder, ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from tune.checkpoint.frozen import has_large_frozen_part
from tune.distributed.fsdp import is_sharded, refusal, refuse_unsupported
from tune.frameworks import lightning_compat, lightning_loop, lightning_state
from tune.frameworks.epochs import take_epochs
from tune.frameworks.weights import Weights, as_state_dict, copied, load, weights_used, without_frozen
from tune.trial.trial import Trial, mark_as_restored

__all__ = ["TrialCallback", "trainer_options"]

log = logging.getLogger("tune.trial")

# `Tuner` works by adding one of these to a `fit`, which it ends before `TrialCallback.on_fit_start`.
_FINDERS = (LearningRateFinder, BatchSizeFinder)


def trainer_options(trial: Trial, sharded: bool = False) -> dict[str, Any]:
    """Returns the `Trainer` arguments for the trial's devices, workers and folder.

    A callback comes too late to set these.

    Args:
        trial: The trial that the trainable was given.
        sharded: For FSDP2. The module's `configure_model` calls `fully_shard`, on `self.device_mesh`.

    Example:
        trainer = Trainer(**trainer_options(trial), callbacks=[TrialCallback(trial)])
    """
    options: dict[str, Any] = {
        "accelerator": trial.device.type,
        "devices": 1 if trial.device.index is None else [trial.device.index],
        "default_root_dir": trial.folder,
        "logger": False,
    }
    if sharded:
        options |= {"strategy": _ShardedStrategy(trial), "plugins": [_Workers(trial)]}
    elif trial.world_size > 1:
        from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

        options |= {"devices": "auto", "strategy": RayDDPStrategy(), "plugins": [RayLightningEnvironment()]}
    return options


class TrialCallback(Callback):
    """Runs `trainer.fit` as the trial: reports its metrics, checkpoints it, and stops or resumes it.

    A trial's epoch is one of Lightning's or, with `val_check_interval`, the steps up to a validation.

    Args:
        trial: The trial that the trainable was given.

    Example:
        Trainer(**trainer_options(trial), callbacks=[TrialCallback(trial)]).fit(model, train, val)
    """

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._epochs: Any = None
        self._started = self._resuming = False
        # The epoch is ended only when the next begins, as schedulers and callbacks are still to run.
        self._due = False
        self._begun_at_step = 0
        self._names_before_validation: set[str] = set()
        self._validation_names: set[str] = set()
        self._validated = False
        self._first_batch = False
        self._scored: Weights | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError("this Trainer is pytorch_lightning's. Write: import lightning.pytorch as pl")
        advice = "Use FSDP2: Trainer(**trainer_options(trial, sharded=True))"
        for strategy, kind in ((DeepSpeedStrategy, "DeepSpeed"), (FSDPStrategy, "FSDP1")):
            if isinstance(trainer.strategy, strategy):
                raise refusal("the module", kind, advice)
        if trainer.world_size != self._trial.world_size:
            raise ValueError(
                f"the Trainer has {trainer.world_size} processes and the trial {self._trial.world_size}. "
                "Replace its accelerator, devices and strategy by **trainer_options(trial), from "
                "tune.frameworks.lightning"
            )
        # New lists, since Lightning is going through the present ones.
        others = [other for other in trainer.callbacks if other is not self and not _is_redundant(other)]
        finders = [other for other in others if isinstance(other, _FINDERS)]
        trainer.callbacks = [*finders, self, *(other for other in others if other not in finders)]
        steps = _StepLogger(self._trial, lambda: trainer.training and not self._due)
        trainer.loggers = [*(logger for logger in trainer.loggers if _is_wanted(logger)), steps]

        lightning_compat.intercept(
            trainer,
            restore=partial(self._at_restore, trainer),
            epoch=partial(self._at_epoch, trainer),
            batch=partial(self._at_batch, trainer),
            validation_step=partial(self._at_validation_step, trainer),
        )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trial = self._trial
        for optimizer in trainer.optimizers:
            refuse_unsupported(optimizer, "the module's optimizer")
        epochs = take_epochs(trial, "trainer.fit")
        if _has_finder(trainer):
            self._restore(trainer)
        if trial.evaluating:
            trainer.num_sanity_val_steps = math.inf  # which makes `fit` one whole validation
            return
        self._epochs = epochs
        if state := trial.state.get("lightning"):
            # Callbacks would see a validation that a trial trained straight through does not have.
            trainer.num_sanity_val_steps = 0
            if "checkpoint" not in state:
                lightning_state.restore_without_hooks(trainer, trial)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._due = self._due or not _counts_in_steps(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._epochs is not None and self._started:
            with self._ending_epoch(trainer, mid_epoch=False):
                self._epochs.close()
        self._epochs = None

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._names_before_validation = set(trainer.callback_metrics)
        self._first_batch = True
        if self._trial.evaluating and self._scored is None:
            self._restore(trainer)

    on_test_start = on_predict_start = on_validation_start

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        # By now a callback that averages weights has swapped its own in, which may not be the scored ones.
        if self._trial.evaluating and self._first_batch:
            self._first_batch = False
            load(pl_module, self._scored or {})

    on_test_batch_start = on_predict_batch_start = on_validation_batch_start

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._trial.evaluating:
            self._trial.report(_numbers(trainer.callback_metrics))
        elif trainer.state.fn != "fit":
            self._trial.log(_numbers(trainer.callback_metrics), trainer.global_step)
        elif self._is_scoring(trainer):
            self._validation_names |= trainer.callback_metrics.keys() - self._names_before_validation
            self._validated = True
            self._due = self._due or _counts_in_steps(trainer)

    on_test_end = on_validation_end

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._trial.evaluating and self._scored is not None:
            load(pl_module, self._scored)
        self._scored = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            raise exception  # Lightning would turn it into sys.exit(1), which fails a trial

    def _is_scoring(self, trainer: Trainer) -> bool:
        in_an_epoch = self._started and self._epochs is not None and trainer.state.fn == "fit"
        return in_an_epoch and trainer.global_step > self._begun_at_step

    def _at_restore(self, trainer: Trainer, ckpt_path: Any = None, weights_only: bool | None = None) -> None:
        """The trial's checkpoint takes the place of the one that `fit` was given, and of no other."""
        fitting = trainer.state.fn == "fit"
        if fitting and ("lightning" in self._trial.state or self._trial.evaluating):
            ckpt_path = None
        lightning_compat.forget_checkpoint_path(trainer)
        # A finder must see the first weights again, to find what it found then.
        if (fitting or self._trial.evaluating) and not _has_finder(trainer):
            self._restore(trainer)
        if ckpt_path:
            lightning_compat.plain_restore(trainer, ckpt_path, weights_only)
            if self._trial.evaluating:
                self._scored = self._copy_of_weights(trainer)

    def _restore(self, trainer: Trainer) -> None:
        restored = lightning_state.restore(trainer, self._trial)
        if self._trial.evaluating:
            self._scored = self._copy_of_weights(trainer)
            if restored:
                lightning_loop.rewind_to_validation(trainer, self._trial.state["lightning"])

    def _at_epoch(self, trainer: Trainer) -> None:
        if self in trainer.callbacks:  # a finder runs the same loops, without the callbacks
            if self._epochs is not None and not self._started:
                self._start(trainer)
            self._end_epoch_if_due(trainer, mid_epoch=False)
        lightning_compat.plain_epoch(trainer)

    def _at_batch(self, trainer: Trainer, fetcher: Any) -> None:
        if self in trainer.callbacks:
            if self._resuming:
                lightning_compat.forget_restart(trainer)
                self._resuming = False
            self._end_epoch_if_due(trainer, mid_epoch=True)
        lightning_compat.plain_batch(trainer, fetcher)

    def _at_validation_step(self, trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
        step = partial(lightning_compat.plain_validation_step, trainer, *args, **kwargs)
        module = trainer.lightning_module
        is_first_scored = self._first_batch and self._is_scoring(trainer)
        if not (is_first_scored and (trainer.is_global_zero or is_sharded(module))):
            return step()
        self._first_batch = False
        result, self._scored = weights_used(module, step, partial(self._copy_of_weights, trainer))
        return result

    def _copy_of_weights(self, trainer: Trainer) -> Weights:
        """Small frozen parameters are copied too, since they may be an average that is swapped in."""
        module = trainer.lightning_module
        if has_large_frozen_part(module):
            return copied(without_frozen(module, trainer.optimizers), self._trial)
        return copied(module.state_dict(), self._trial)

    def _start(self, trainer: Trainer) -> None:
        if state := self._trial.state.get("lightning"):
            lightning_loop.resume(trainer, state)
            self._validation_names, self._resuming = set(state.get("validation_names", ())), True
        self._started, self._begun_at_step = True, trainer.global_step
        mark_as_restored(self._trial, trainer, trainer.datamodule, *trainer.callbacks, *trainer.loggers)
        next(self._epochs)

    def _end_epoch_if_due(self, trainer: Trainer, mid_epoch: bool) -> None:
        if self._due and self._epochs is not None:
            with self._ending_epoch(trainer, mid_epoch):
                if next(self._epochs, None) is None:
                    self._epochs = None
        if self._epochs is None:
            trainer.should_stop = True
            # Lightning's loops take this for their end. `should_stop` alone costs a batch and a validation.
            raise StopIteration

    @contextlib.contextmanager
    def _ending_epoch(self, trainer: Trainer, mid_epoch: bool) -> Iterator[None]:
        """Reports the epoch, and has its state and its scored weights ready for the checkpoint."""
        trial, module = self._trial, trainer.lightning_module
        scored = self._scored or module.state_dict()
        if self._scored and has_large_frozen_part(module):
            scored = module.state_dict()
            scored.update(self._scored)
        dumped, scored = lightning_state.dump(trainer, trial, scored)
        own = {"validation_names": sorted(self._validation_names)}
        trial.state["lightning"] = {**dumped, **lightning_loop.capture(trainer, mid_epoch), **own}
        # Lightning goes on showing the values of the last validation.
        stale = set() if self._validated else self._validation_names
        trial.report({k: v for k, v in _numbers(trainer.callback_metrics).items() if k not in stale})
        self._due, self._validated, self._scored = False, False, None
        self._begun_at_step = trainer.global_step
        with as_state_dict(module, scored):
            yield


class _ShardedStrategy(ModelParallelStrategy):
    """Lightning's strategy for FSDP2, on the workers that a trial has already."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(data_parallel_size=trial.world_size, tensor_parallel_size=1)
        self._device = trial.device

    @property
    def root_device(self) -> torch.device:
        return self._device


class _Workers(LightningEnvironment):
    """Tells Lightning the trial's ranks, so that it starts no process and counts no devices."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._trial.world_size

    def global_rank(self) -> int:
        return self._trial.rank

    def teardown(self) -> None:
        """Lightning's own would remove WORLD_SIZE from the environment."""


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


def _has_finder(trainer: Trainer) -> bool:
    return any(isinstance(callback, _FINDERS) for callback in trainer.callbacks)


def _is_redundant(callback: Callback) -> bool:
    """Whether the sweep does its job. A checkpoint with the user's own folder or metric stays."""
    is_default = isinstance(callback, ModelCheckpoint) and not (callback.monitor or callback.dirpath)
    return is_default or isinstance(callback, ProgressBar)


def _is_wanted(logger: Logger) -> bool:
    if isinstance(logger, MLFlowLogger):
        log.info("MLFlowLogger is left out, since the sweep logs to MLflow. Remove it from the Trainer.")
    is_default = isinstance(logger, CSVLogger | TensorBoardLogger) and logger.name == "lightning_logs"
    return not is_default and not isinstance(logger, MLFlowLogger | _StepLogger)


def _numbers(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metrics.items() if value.numel() == 1}
