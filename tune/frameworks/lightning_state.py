"""What a Lightning `Trainer` needs, besides its model, to go on where it was."""

from typing import Any

from lightning.pytorch import Trainer

from tune.trial.kept import LACKS


def parts(trainer: Trainer) -> dict[str, Any]:
    """The things with a state dict of their own, by their names in the checkpoint."""
    kinds = {
        "optimizer": trainer.optimizers,
        "scheduler": [config.scheduler for config in trainer.lr_scheduler_configs],
        "precision": [trainer.precision_plugin],
        "datamodule": [trainer.datamodule] if trainer.datamodule else [],
    }
    return {
        f"{kind}_{index}" if index else kind: part
        for kind, things in kinds.items()
        for index, part in enumerate(things)
    }


def capture(trainer: Trainer, mid_epoch: bool) -> dict[str, Any]:
    module = {"state_dict": trainer.lightning_module.state_dict()}
    trainer.lightning_module.on_save_checkpoint(module)
    lacks = {LACKS: "no place in the data, as Lightning validates inside an epoch"} if mid_epoch else {}
    return lacks | {
        "mid_epoch": mid_epoch,
        "loop": trainer.fit_loop.state_dict(),
        "callbacks": {callback.state_key: callback.state_dict() for callback in trainer.callbacks},
        "module": {key: value for key, value in module.items() if key != "state_dict"},
    }


def restore(trainer: Trainer, state: dict[str, Any] | None) -> None:
    if state is None:
        return
    module, loop = trainer.lightning_module, trainer.fit_loop
    module.on_load_checkpoint({"state_dict": module.state_dict(), **state["module"]})
    for callback in trainer.callbacks:
        if stored := state["callbacks"].get(callback.state_key):
            callback.load_state_dict(stored)
    loop.load_state_dict(state["loop"])
    # The state was taken when the next epoch or batch had been counted as ready, but had not started.
    for progress in (loop.epoch_progress, loop.epoch_loop.batch_progress):
        for counts in (progress.current, progress.total):
            counts.ready = counts.started
    if state["mid_epoch"]:
        loop.epoch_loop.batch_progress.is_last_batch = False
    else:
        # As after any epoch. A loop that knows it was restarted would draw its data in another order.
        for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
            each.on_iteration_done()
