"""Writes the model of a checkpoint in the form that other programs load."""

from pathlib import Path
from typing import Any

from tune.analysis.choice import chosen_checkpoint
from tune.errors import InputError
from tune.scoring.objective import scored_model
from tune.storage.checkpoints import trial_of
from tune.storage.record import Record


def export_weights(checkpoint: Path, target: Path) -> None:
    """Writes the whole state dict that was kept as `model`, else the first one that holds only tensors."""
    import torch

    from tune.checkpoint import writing
    from tune.distributed.context import DistContext

    stored = _read_whole(checkpoint, "export")
    states = {name: state for name, state in stored.items() if isinstance(state, dict) and state}
    models = [name for name, state in states.items() if all(map(torch.is_tensor, state.values()))]
    if "model" not in stored and not models:
        raise InputError(f"export: {checkpoint} holds no model. Call trial.keep(model=model).")
    writing.write(stored["model" if "model" in stored else models[0]], target, DistContext())


def export_adapter(checkpoint: Path, metric: str, target: Path) -> bool:
    """Writes the `peft` adapter of the model that the metric is about. False if no model has one."""
    from tune.checkpoint import adapters, tensors
    from tune.checkpoint.snapshot import OWN_ENTRY

    stored = tensors.read(checkpoint)
    described = stored.get(OWN_ENTRY, {}).get("adapters", {})
    if name := scored_model(described, metric):
        needed = {key for adapter in described[name].values() for key in adapter["keys"].values()}
        state = stored[name] if needed <= stored[name].keys() else _read_whole(checkpoint, "adapter")[name]
        adapters.write(described[name], state, target)
    return bool(described)


def write_adapters(record: Record) -> None:
    """Puts the winner's adapter beside its checkpoint, if it has one and the sweep is not running."""
    kept = None if record.state.status == "running" else chosen_checkpoint(record)
    # Only a model with frozen weights can have one, and others should not wait for torch's import.
    if kept and (folder := trial_of(kept.path)).frozen_list.exists():
        export_adapter(kept.path, record.config.metric, folder.adapter)


def _read_whole(checkpoint: Path, word: str) -> Any:
    from tune.checkpoint.snapshot import read_lazily

    try:
        return read_lazily(checkpoint)
    except FileNotFoundError as error:
        raise InputError(f"{word}: {error}.") from None
