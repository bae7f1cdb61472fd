"""What Lightning's checkpoint leaves out, and its loops need to go on as if they had never stopped."""

import copy
from typing import Any

import torch
from lightning.pytorch import Trainer

from tune.checkpoint.checkpointer import LACKS
from tune.frameworks import lightning_compat
from tune.frameworks.lightning_compat import is_stateful, training_loaders
from tune.frameworks.weights import same

# Fine-tuning callbacks switch these when they unfreeze a layer, and do not again on a resume.
_SWITCHES = ("training", "track_running_stats")


def capture(trainer: Trainer, mid_epoch: bool) -> dict[str, Any]:
    """The state between two epochs or, with `mid_epoch`, between two batches."""
    module = trainer.lightning_module
    state = {
        "mid_epoch": mid_epoch,
        "trainable": {name: tensor.requires_grad for name, tensor in module.named_parameters()},
        "switches": {
            switch: {
                name: vars(part)[switch] for name, part in module.named_modules() if switch in vars(part)
            }
            for switch in _SWITCHES
        },
        "metrics": dict(trainer.callback_metrics),
        "should_stop": trainer.should_stop,
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
        "reloaded": lightning_compat.reload_epochs(trainer),
        "generators": [generator.get_state() for generator in _generators(trainer)],
    }
    if mid_epoch and not _keeps_its_place(trainer):
        state[LACKS] = "no place in the data, as Lightning validates inside an epoch"
    elif mid_epoch and lightning_compat.is_accumulating(trainer):
        state[LACKS] = "no gradients, as Lightning validates while it accumulates them"
    return state


def resume(trainer: Trainer, state: dict[str, Any]) -> None:
    """Completes Lightning's restore, just before the first epoch of a resumed trial."""
    module = trainer.lightning_module
    if not state["mid_epoch"]:
        lightning_compat.forget_restart(trainer)
    if "checkpoint" not in state:
        return
    for name, tensor in module.named_parameters():
        tensor.requires_grad_(state["trainable"].get(name, tensor.requires_grad))
    for name, part in module.named_modules():
        vars(part).update({switch: of[name] for switch, of in state["switches"].items() if name in of})
    for name, value in state["metrics"].items():
        trainer.callback_metrics[name] = value.to(module.device)
    trainer.should_stop = trainer.should_stop or state["should_stop"]
    trainer.accumulate_grad_batches = state["accumulate_grad_batches"]
    lightning_compat.set_reload_epochs(trainer, state["reloaded"])
    if not state["mid_epoch"]:
        _resume_loaders(trainer, state["checkpoint"]["loops"]["fit_loop"]["state_dict"])
        for generator, stored in zip(_generators(trainer), state["generators"], strict=False):
            generator.set_state(stored)


def rewind_to_validation(trainer: Trainer, state: dict[str, Any]) -> None:
    """Gives `current_epoch` the value that the scored validation saw."""
    lightning_compat.forget_restart(trainer)
    if not state["mid_epoch"]:
        counts = trainer.fit_loop.epoch_progress.current
        counts.processed = counts.completed = counts.started - 1


def _resume_loaders(trainer: Trainer, loop_state: dict[str, Any]) -> None:
    """Between epochs Lightning does not load its stateful loaders, and each would repeat its first order."""
    loaders = [loader for loader in training_loaders(trainer) if is_stateful(loader)]
    for loader, stored in zip(loaders, loop_state.get("combined_loader", []), strict=False):
        loader.load_state_dict(copy.deepcopy(stored))
        # torchdata's takes up its state in `iter`, and would spend an epoch on the rest of the last one.
        iter(loader)
        if not same(loader.state_dict(), stored):
            loader.load_state_dict(copy.deepcopy(stored))


def _keeps_its_place(trainer: Trainer) -> bool:
    # Of a loader with no length, Lightning has fetched one batch more than it has trained.
    sized = lightning_compat.training_has_length(trainer)
    return sized and all(is_stateful(loader) for loader in training_loaders(trainer))


def _generators(trainer: Trainer) -> list[torch.Generator]:
    """The training loaders' own. With several workers, the checkpoint could hold only rank 0's."""
    loaders = training_loaders(trainer)
    owners = [owner for loader in loaders for owner in (loader, getattr(loader, "sampler", None))]
    found = [getattr(owner, "generator", None) for owner in owners]
    return [each for each in found if isinstance(each, torch.Generator) and trainer.world_size == 1]
