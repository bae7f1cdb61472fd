"""Runs a Hugging Face `Trainer` as a trial. `docs/frameworks.md` is its manual."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, set_seed
from transformers.integrations import MLflowCallback
from transformers.trainer_utils import IntervalStrategy, SaveStrategy, TrainOutput

from tune.distributed.fsdp import refusal
from tune.frameworks import transformers_compat, transformers_state
from tune.frameworks.epochs import take_epochs
from tune.frameworks.weights import Weights, as_state_dict, copied, differing, load, without_frozen
from tune.trial.trial import Trial, mark_as_restored

__all__ = ["TrialCallback"]

log = logging.getLogger("tune.trial")

_TIMINGS = (*transformers_compat.TIMINGS, "epoch", "total_flos")


class TrialCallback(TrainerCallback):
    """Runs `trainer.train` as the trial: reports its metrics, checkpoints it, and stops or resumes it.

    A trial's epoch is the training up to an evaluation, by `eval_strategy`: an epoch, or `eval_steps`.
    Give it to `Trainer(callbacks=[...])`, since `add_callback` comes too late.

    Args:
        trial: The trial that the trainable was given.

    Example:
        Trainer(model, arguments, **data_sets, callbacks=[TrialCallback(trial)]).train()
    """

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._trainer: Any = None
        self._epochs: Any = None
        self._evaluated = False
        self._begun_at_step = 0
        self._seed: int | None = None
        self._started = self._random_batches = False
        self._scored: Weights = {}
        self._best: Weights | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer = self._trainer = transformers_compat.trainer_under_construction()
        self._check(args)
        args.save_strategy = SaveStrategy.NO
        redundant = (ProgressCallback, PrinterCallback, MLflowCallback, TrialCallback)
        handler = trainer.callback_handler
        others = [other for other in handler.callbacks if not isinstance(other, redundant)]
        handler.callbacks = [*others, self]
        evaluate = self._evaluate_and_end_epoch
        transformers_compat.intercept(
            trainer, train=self._train, evaluate=evaluate, begin=self._begin, end=self._end
        )
        if self._trial.evaluating:
            self._trial.keep(model=trainer.model)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._trainer is None:
            raise ValueError("give TrialCallback to Trainer(callbacks=[...]). add_callback comes too late")

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Once more, since a resumed trial has drawn random numbers to find its place in the data.
        if self._seed is not None:
            set_seed(self._seed)
            self._seed = None

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self._trial.log(_numbers(logs), state.global_step)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A callback that averages weights has swapped its own in, and swaps back before the epoch ends.
        if not self._scored and self._epochs is not None and state.global_step > self._begun_at_step:
            self._scored = self._copy_of_weights()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        if self._trial.evaluating or (self._epochs and state.global_step > self._begun_at_step):
            self._trial.report(_numbers(metrics))
            self._evaluated = True
        else:
            self._trial.log(_numbers(metrics), state.global_step)

    on_predict = on_evaluate

    def _check(self, args: Any) -> None:
        if args.world_size != self._trial.world_size:
            raise ValueError(
                f"the Trainer has {args.world_size} processes and the trial {self._trial.world_size}. "
                "Make the TrainingArguments inside train(params, trial), and do not set ddp_backend"
            )
        advice = 'Use FSDP2: fsdp=True with fsdp_config={"version": 2}'
        if args.deepspeed:
            raise refusal("the Trainer's model", "DeepSpeed", advice)
        if (getattr(args, "fsdp_plugin_args", None) or {}).get("fsdp_version") == 1:
            raise refusal("the Trainer's model", "FSDP1", advice)
        if self._trainer.eval_dataset is None:
            raise ValueError("the Trainer has no eval_dataset, so the trial would have no score. Give it one")
        if args.eval_strategy == IntervalStrategy.NO:
            args.eval_strategy = IntervalStrategy.EPOCH

    def _train(self, train: Callable[..., Any], resume_from_checkpoint: Any = None, **options: Any) -> Any:
        trainer, trial = self._trainer, self._trial
        epochs = take_epochs(trial, "trainer.train")
        if trial.evaluating:
            transformers_state.restore_progress(trainer, trial.state)
            return TrainOutput(0, 0.0, trainer.evaluate())
        self._epochs = epochs
        if trainer.args.auto_find_batch_size:
            # On a second try, the loader would take its order from the epoch's seed.
            transformers_compat.seed_training_loader(trainer)
        if "trainer" not in trial.state:
            return train(resume_from_checkpoint, **options)
        with transformers_state.folder_to_resume_from(trainer, trial.state) as folder:
            return train(folder, **options)

    def _begin(self, tell_callbacks: Callable[..., Any], *event: Any) -> Any:
        trainer, trial = self._trainer, self._trial
        trial.keep(model=trainer.model, optimizer=trainer.optimizer, scheduler=trainer.lr_scheduler)
        if trainer.accelerator.scaler is not None:
            trial.keep(scaler=trainer.accelerator.scaler)
        if self._started:  # `auto_find_batch_size` begins again when memory runs out
            self._begun_at_step = trainer.state.global_step
            return tell_callbacks(*event)
        self._started = True
        by_steps = trainer.args.eval_strategy == IntervalStrategy.STEPS
        self._random_batches = by_steps and transformers_state.has_random_batches(trainer)
        if "best_weights" in trial.state:
            self._best = self._copy_of_weights() | trial.state["best_weights"]
        transformers_state.restore(trainer, trial.state)
        control = tell_callbacks(*event)
        # Once more, since a callback may give itself its first values when training begins.
        transformers_state.restore_callbacks(trainer, trial.state)
        mark_as_restored(trial, trainer, trainer.args, *trainer.callback_handler.callbacks)
        self._next_epoch()
        return control

    def _end(self, tell_callbacks: Callable[..., Any], *event: Any) -> Any:
        trainer = self._trainer
        if self._epochs is not None:
            with self._ending_epoch():
                self._epochs.close()
            self._epochs = None
        if self._best is not None:
            load(trainer.model, self._best)
        elif trainer.args.load_best_model_at_end:
            log.warning("load_best_model_at_end has no weights to load, so the model has its last ones.")
        self._best = None
        return tell_callbacks(*event)

    def _evaluate_and_end_epoch(
        self, log_and_evaluate: Callable[..., None], *args: Any, **kwargs: Any
    ) -> None:
        trainer, state = self._trainer, self._trainer.state
        best_before = state.best_metric
        log_and_evaluate(*args, **kwargs)
        if not self._evaluated or self._epochs is None:
            return
        # A first metric that is NaN only turns the best one from None to infinity.
        if state.best_metric != best_before and math.isfinite(state.best_metric):
            state.best_global_step = state.global_step
            if trainer.args.load_best_model_at_end:
                self._best = self._scored or self._copy_of_weights()
        if not trainer.control.should_training_stop:
            with self._ending_epoch():
                self._next_epoch()

    @contextlib.contextmanager
    def _ending_epoch(self) -> Iterator[None]:
        """Has the Trainer's state and the scored weights ready for the checkpoint."""
        trainer, state = self._trainer, self._trial.state
        training = trainer.model.state_dict()
        scored, self._scored = training | self._scored, {}
        state.update(transformers_state.capture(trainer, self._random_batches))
        # Both are stored only where they differ from the entry `model`.
        state["training_weights"] = differing(training, scored)
        if self._best is not None:
            state["best_weights"] = differing(self._best, scored)
        with as_state_dict(trainer.model, scored):
            yield

    def _copy_of_weights(self) -> Weights:
        return copied(without_frozen(self._trainer.model, [self._trainer.optimizer]), self._trial)

    def _next_epoch(self) -> None:
        self._evaluated, self._begun_at_step = False, self._trainer.state.global_step
        if next(self._epochs, None) is None:
            self._epochs, self._trainer.control.should_training_stop = None, True
        self._seed = torch.initial_seed()


def _numbers(metrics: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in metrics.items() if not k.endswith(_TIMINGS) and _is_one_number(v)}


def _is_one_number(value: Any) -> bool:
    return hasattr(value, "__float__") and getattr(value, "ndim", 0) == 0
