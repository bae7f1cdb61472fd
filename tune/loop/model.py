"""Builds the model, gives it its first weights, and describes it in the log."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from tune.checkpoint import tensors
from tune.checkpoint.snapshot import read_lazily
from tune.compat.torch import COMPILED_MODEL
from tune.distributed import fsdp
from tune.errors import InputError, did_you_mean
from tune.loop.components import MODEL, Component
from tune.loop.data import Data
from tune.loop.settings import Settings, StartFrom
from tune.loop.task import Task
from tune.trial.trial import Trial

log = logging.getLogger("tune.fit")

_WRAPPER_PREFIXES = (f"{COMPILED_MODEL}.", "module.", f"{COMPILED_MODEL}.")


def build_model(
    settings: Settings, trial: Trial, task: Task, data: Data, facts: Mapping[str, Any]
) -> nn.Module:
    model = Component(settings.model, MODEL, "model").make(facts=facts)
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, got {model!r:.80}")
    model = trial.unwrap(model)
    if fsdp.is_sharded(model):
        if settings.ema or settings.swa:
            raise InputError("ema and swa must copy the model before it is sharded. Leave that to fsdp: true")
    elif not will_shard(settings, trial) or _is_lazy(model):  # else only its shards need to fit there
        model.to(trial.device)
    if _is_lazy(model):
        # Lazy layers learn their shapes from a batch. DDP and the averages need those first.
        with torch.no_grad():
            task.output(model.eval(), task.prepare(next(iter(data.for_training())), training=False))
    if trial.epoch == 1 and not trial.evaluating:
        if settings.start_from:
            _load(model, settings.start_from)
        if trial.rank == 0:
            log.info("%s", summary(model))
            trial.log({"parameters": count_parameters(model)}, step=0)
    elif settings.start_from:
        # The checkpoint then finds its frozen weights in place. It can do without.
        with contextlib.suppress(InputError):
            _load(model, settings.start_from)
    return model


def _is_lazy(model: nn.Module) -> bool:
    return any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()]))


def will_shard(settings: Settings, trial: Trial) -> bool:
    return settings.fsdp is not False and trial.world_size > 1


def shard_model(model: nn.Module, settings: Settings, trial: Trial) -> None:
    """Applies `fsdp`. Each layer is a unit, whose whole weights exist only while it runs."""
    if not will_shard(settings, trial) or fsdp.is_sharded(model):
        return
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(trial.device.type, (trial.world_size,))
    for unit in [*reversed(_layers(model, getattr(settings.fsdp, "layers", None))), model]:
        # Also the outermost one, so that between passes the parameters are always the optimizer's.
        fully_shard(unit, mesh=mesh, reshard_after_forward=True)


def _layers(model: nn.Module, classes: list[str] | None) -> list[nn.Module]:
    """Those of these classes, or by default the blocks in the model's lists of layers."""
    parts = [part for part in model.modules() if part is not model]
    if classes is None:
        lists = (part for part in model.modules() if isinstance(part, nn.ModuleList))
        blocks = {block for found in lists for block in found if any(True for _ in block.children())}
        containers = nn.ModuleList | nn.ModuleDict
        return [part for part in parts if part in blocks and not isinstance(part, containers)]
    present = {type(part).__name__ for part in parts}
    for name in set(classes) - present:
        raise InputError(
            f"fsdp.layers: the model has no layer of the class {name}.{did_you_mean(name, present)}"
        )
    return [part for part in parts if type(part).__name__ in classes]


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
    with tensors.loading():
        model.load_state_dict(fitting, strict=False)
    log.info("started from %s%s", start.path, f", except for {', '.join(misfits)}" if misfits else "")


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _read_weights(start: StartFrom) -> dict[str, Any]:
    path = start.path.expanduser()
    if not path.is_file():
        raise InputError(f"start_from: there is no file {path.absolute()}")
    stored = read_lazily(path)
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
