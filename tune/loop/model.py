"""Builds the model, gives it its first weights, and describes it in the log."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from tune.errors import InputError, did_you_mean
from tune.loop.components import MODEL, Component
from tune.loop.data import Data
from tune.loop.settings import Settings, StartFrom
from tune.loop.task import Task
from tune.trial import Trial
from tune.trial.compat.torch import COMPILED_MODEL

log = logging.getLogger("tune.fit")

_WRAPPER_PREFIXES = (f"{COMPILED_MODEL}.", "module.", f"{COMPILED_MODEL}.")


def build_model(
    settings: Settings, trial: Trial, task: Task, data: Data, facts: Mapping[str, Any]
) -> nn.Module:
    model = Component(settings.model, MODEL, "model").make(facts=facts)
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, got {model!r:.80}")
    model = trial.unwrap(model).to(trial.device)
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        # Lazy layers learn their shapes from a batch. DDP and the averages need those first.
        with torch.no_grad():
            task.output(model.eval(), task.prepare(next(iter(data.for_training())), training=False))
    if trial.epoch == 1 and not trial.evaluating:
        if settings.start_from:
            _load(model, settings.start_from)
        if trial.rank == 0:
            log.info("%s", summary(model))
            trial.log({"parameters": count_parameters(model)}, step=0)
    return model


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def summary(model: nn.Module) -> str:
    lines = [f"{type(model).__name__} with {count_parameters(model):,} parameters"]
    for name, part in model.named_children():
        lines.append(f"  {name:<16}{count_parameters(part):>14,}  {type(part).__name__}({part.extra_repr()})")
    return "\n".join(lines)


def _load(model: nn.Module, start: StartFrom) -> None:
    weights, own = _read_weights(start), model.state_dict()
    for prefix in _WRAPPER_PREFIXES:
        if not any(key.startswith(prefix) for key in own):
            consume_prefix_in_state_dict_if_present(weights, prefix)
    fitting = {
        key: value for key, value in weights.items() if key in own and _shape(value) == _shape(own[key])
    }
    misfits = sorted((own.keys() | weights.keys()) - fitting.keys())
    if misfits and (start.strict or not fitting):
        advice = " To load the rest, add strict: false" if fitting else " Nothing in it does"
        shown = ", ".join(misfits[:4]) + (" and more" if misfits[4:] else "")
        raise InputError(f"start_from: {start.path} does not fit the model at {shown}.{advice}")
    model.load_state_dict(fitting, strict=False)
    log.info("started from %s%s", start.path, f", except for {', '.join(misfits)}" if misfits else "")


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _read_weights(start: StartFrom) -> dict[str, Any]:
    path = start.path.expanduser()
    if not path.is_file():
        raise InputError(f"start_from: there is no file {path.absolute()}")
    stored = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(stored, dict):
        raise InputError(f"start_from: {path} holds a {type(stored).__name__}, not a state dict")
    entries = [key for key, value in stored.items() if isinstance(value, dict)]
    if start.entry is None and not entries:
        return stored
    entry = start.entry or next((key for key in ("model", "state_dict") if key in entries), "model")
    if entry not in entries:
        hint = did_you_mean(entry, entries) or f" Set entry to one of: {', '.join(entries)}"
        raise InputError(f"start_from: {path} has no entry {entry}.{hint}")
    return stored[entry]
