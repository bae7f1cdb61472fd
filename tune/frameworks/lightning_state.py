"""Lightning's own checkpoint, as the entries and the state of a trial's checkpoint.

Lightning dumps and restores it, so every hook runs as in plain Lightning. The weights, optimizers and
schedulers become entries of their own, and the rest goes in `trial.state["lightning"]`.
"""

import copy
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer

from tune.checkpoint import tensors
from tune.distributed.ddp import load_plain_state_dict, plain_state_dict
from tune.frameworks import lightning_compat
from tune.frameworks.weights import Weights, same
from tune.trial.trial import Trial, take_weights

_LISTS = {"optimizer_states": "optimizer", "lr_schedulers": "scheduler"}


@dataclass
class _Entry:
    """Passes a state dict to or from `trial.keep`, which would load it outside Lightning's order."""

    value: Any = None

    def state_dict(self) -> Any:
        return self.value

    def load_state_dict(self, value: Any) -> None:
        self.value = value


def dump(trainer: Trainer, trial: Trial, scored: Weights) -> tuple[dict[str, Any], Weights]:
    """Keeps the other entries. Returns the rest of the checkpoint, and the scored weights for `model`."""
    checkpoint = lightning_compat.dump_checkpoint(trainer)
    for key in _hyperparameters(trainer):
        checkpoint.pop(key, None)
    lengths = {key: len(checkpoint[key]) for key in _LISTS if key in checkpoint}
    for key in lengths:
        for index, value in enumerate(checkpoint.pop(key)):
            trial.keep(**{_numbered(_LISTS[key], index): _Entry(value)})
    for name, key in _single_entries(trainer).items():
        trial.keep(**{name: _Entry(checkpoint.pop(key, {}))})

    # Weights that the entry `model` holds are not stored twice.
    module, weights = trainer.lightning_module, copy.copy(checkpoint["state_dict"])
    scored = _without_masks(scored, weights)
    plain = dict(zip(module.state_dict(), plain_state_dict(module), strict=True))
    shared = {key: plain[key] for key in plain if key in weights and same(weights[key], scored.get(key))}
    weights.update(dict.fromkeys(shared))
    return {"checkpoint": checkpoint | {"state_dict": weights}, "lengths": lengths, "shared": shared}, scored


def restore(trainer: Trainer, trial: Trial) -> bool:
    """Restores the module, datamodule and callbacks, and leaves the training state for Lightning to restore.

    Returns whether there was a checkpoint of Lightning's that had not been loaded yet.
    """
    state, module = trial.state.get("lightning", {}), trainer.lightning_module
    scored = take_weights(trial, "model", module) if "checkpoint" in state else None
    trial.keep(model=module)
    if scored is None:
        return False

    checkpoint = _hyperparameters(trainer) | copy.deepcopy(state["checkpoint"])
    checkpoint["state_dict"].update({key: scored[name] for key, name in state["shared"].items()})
    for key, length in state["lengths"].items():
        checkpoint[key] = [_stored(trial, _numbered(_LISTS[key], index)) for index in range(length)]
    for name, key in _single_entries(trainer).items():
        if value := _stored(trial, name):
            checkpoint[key] = value

    with tensors.loading():
        lightning_compat.restore_checkpoint(trainer, checkpoint)
    if trial.evaluating:
        lightning_compat.drop_checkpoint(trainer)
        trainer.fit_loop.load_state_dict(checkpoint["loops"]["fit_loop"])
        with tensors.loading():
            load_plain_state_dict(module, scored)
    return True


def restore_without_hooks(trainer: Trainer, trial: Trial) -> None:
    """Resumes from a checkpoint of the first format, which holds nothing from the callbacks' hooks."""
    state, module, loop = trial.state["lightning"], trainer.lightning_module, trainer.fit_loop
    kinds = {
        "optimizer": trainer.optimizers,
        "scheduler": [config.scheduler for config in trainer.lr_scheduler_configs],
        "precision": [trainer.precision_plugin],
        "datamodule": [trainer.datamodule] if trainer.datamodule else [],
    }
    for kind, things in kinds.items():
        trial.keep(**{_numbered(kind, index): thing for index, thing in enumerate(things)})
    module.on_load_checkpoint({"state_dict": module.state_dict(), **state["module"]})
    for callback in trainer.callbacks:
        if stored := state["callbacks"].get(callback.state_key):
            callback.load_state_dict(stored)
    loop.load_state_dict(state["loop"])
    # It was taken when the next epoch or batch had been counted as ready, but had not started.
    for progress in (loop.epoch_progress, loop.epoch_loop.batch_progress):
        for counts in (progress.current, progress.total):
            counts.ready = counts.started
    if state["mid_epoch"]:
        loop.epoch_loop.batch_progress.is_last_batch = False


def _without_masks(scored: Weights, saved: Weights) -> Weights:
    """Applies the masks that `ModelPruning` applied to the saved weights, so that a new model loads them."""
    result = copy.copy(scored)
    for name in saved.keys() - scored.keys():
        if f"{name}_orig" in scored and f"{name}_mask" in scored:
            result[name] = result.pop(f"{name}_orig") * result.pop(f"{name}_mask")
    return result


def _stored(trial: Trial, name: str) -> Any:
    entry = _Entry()
    trial.keep(**{name: entry})
    return entry.value


def _numbered(kind: str, index: int) -> str:
    return f"{kind}_{index}" if index else kind


def _single_entries(trainer: Trainer) -> dict[str, str]:
    """By each entry's name, its key in Lightning's checkpoint."""
    parts = {"precision": trainer.precision_plugin, "datamodule": trainer.datamodule}
    return {name: type(part).__qualname__ for name, part in parts.items() if part is not None}


def _hyperparameters(trainer: Trainer) -> dict[str, Any]:
    """These may be any objects. They need no storing, since the trainable makes them again."""
    found: dict[str, Any] = {}
    for owner in (trainer.lightning_module, trainer.datamodule):
        if owner is not None and owner.hparams:
            found[owner.CHECKPOINT_HYPER_PARAMS_KEY] = dict(owner.hparams)
            found[owner.CHECKPOINT_HYPER_PARAMS_TYPE] = type(owner.hparams)
    return found
