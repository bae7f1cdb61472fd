"""Patches of Lightning's `Trainer`, and uses of its private names.

Lightning has no hook where it restores, before it draws data, or right around a validation step. Its public
checkpoint calls go through a file, and leave out some of what its loops need for an exact resume.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from lightning.fabric.utilities.types import _Stateful
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy

from tune.compat.patching import patched


def intercept(
    trainer: Trainer,
    *,
    restore: Callable[..., None],
    epoch: Callable[[], None],
    batch: Callable[[Any], None],
    validation_step: Callable[..., Any],
) -> None:
    """Replaces four of this trainer's steps. The `plain_` functions run Lightning's own."""
    trainer._checkpoint_connector._restore_modules_and_callbacks = restore
    trainer.fit_loop.on_advance_start = epoch
    trainer.fit_loop.epoch_loop.advance = batch
    trainer.strategy.validation_step = validation_step


def plain_restore(trainer: Trainer, path: Any = None, weights_only: bool | None = None) -> None:
    connector = trainer._checkpoint_connector
    type(connector)._restore_modules_and_callbacks(connector, path, weights_only)


def plain_epoch(trainer: Trainer) -> None:
    type(trainer.fit_loop).on_advance_start(trainer.fit_loop)


def plain_batch(trainer: Trainer, fetcher: Any) -> None:
    type(trainer.fit_loop.epoch_loop).advance(trainer.fit_loop.epoch_loop, fetcher)


def plain_validation_step(trainer: Trainer, /, *args: Any, **kwargs: Any) -> Any:
    return type(trainer.strategy).validation_step(trainer.strategy, *args, **kwargs)


def dump_checkpoint(trainer: Trainer) -> dict[str, Any]:
    """The checkpoint that `save_checkpoint` would write."""
    with _with_plain_state_dicts(trainer):
        return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def restore_checkpoint(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Restores the module, datamodule and callbacks. Lightning restores the training state from it later."""
    trainer._checkpoint_connector._loaded_checkpoint = checkpoint
    with _with_plain_state_dicts(trainer):
        plain_restore(trainer)
        if isinstance(trainer.strategy, ModelParallelStrategy):
            trainer._checkpoint_connector.restore_optimizers()


def _with_plain_state_dicts(trainer: Trainer) -> AbstractContextManager[None]:
    """`ModelParallelStrategy` would copy all shards to the host, and loads them only from its own files."""
    strategy = trainer.strategy
    loading = ("load_model_state_dict", "load_optimizer_state_dict")
    names = ("lightning_module_state_dict", "optimizer_state", *loading)
    plain = {name: partial(getattr(Strategy, name), strategy) for name in names}
    return patched(strategy, **plain) if isinstance(strategy, ModelParallelStrategy) else nullcontext()


def drop_checkpoint(trainer: Trainer) -> None:
    """Keeps Lightning from restoring the training state."""
    trainer._checkpoint_connector._loaded_checkpoint = {}


def forget_checkpoint_path(trainer: Trainer) -> None:
    """Forgets the path that an earlier `fit` or `test` was given."""
    trainer._checkpoint_connector.resume_start()


def forget_restart(trainer: Trainer) -> None:
    """Makes the loops run as if never restarted. Else they skip hooks and draw data in another order."""
    loop = trainer.fit_loop
    for each in (loop, loop.epoch_loop, loop.epoch_loop.val_loop):
        each.on_iteration_done()
    loop._combined_loader_states_to_load = []


def reload_epochs(trainer: Trainer) -> list[float]:
    """The epochs in which the training and the validation loaders were last made."""
    loop = trainer.fit_loop
    return [loop._last_train_dl_reload_epoch, loop.epoch_loop.val_loop._last_val_dl_reload_epoch]


def set_reload_epochs(trainer: Trainer, epochs: list[float]) -> None:
    loop = trainer.fit_loop
    loop._last_train_dl_reload_epoch, loop.epoch_loop.val_loop._last_val_dl_reload_epoch = epochs


def is_accumulating(trainer: Trainer) -> bool:
    """Whether there are gradients that no step has applied yet."""
    return trainer.fit_loop._should_accumulate()


def training_loaders(trainer: Trainer) -> list[Any]:
    return trainer.fit_loop._combined_loader.flattened


def training_has_length(trainer: Trainer) -> bool:
    return trainer.fit_loop._data_fetcher.length is not None


def is_stateful(loader: Any) -> bool:
    """Whether Lightning puts this loader's state in its checkpoint."""
    return isinstance(loader, _Stateful)
