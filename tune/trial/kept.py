"""The things that a trial keeps, and the checkpoint file that holds them."""

import copy
from collections import Counter, OrderedDict
from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import nn

from tune.errors import did_you_mean
from tune.files import replacing
from tune.trial.wrapping import load_plain_state_dict, plain_state_dict

# The checkpoint's entry for the epoch and `trial.state`.
OWN_ENTRY = "trial"

_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size)


class Kept:
    def __init__(self, checkpoint: Path | None) -> None:
        self._things: dict[str, Any] = {}
        self._stored = torch.load(checkpoint, map_location="cpu", weights_only=True) if checkpoint else {}
        self._loaded_any = False
        # By the id of each optimizer that was loaded, the settings of its groups.
        self._loaded_groups: dict[int, list[dict[str, Any]]] = {}
        own = self._stored.pop(OWN_ENTRY, {})
        self.stored_epoch: int = own.get("epoch", 0)
        self._stored_state: dict[str, Any] = own.get("state", {})

    def __bool__(self) -> bool:
        return bool(self._things)

    def stored_state(self) -> dict[str, Any]:
        return copy.deepcopy(self._stored_state)

    def add(self, name: str, thing: Any) -> None:
        if name == OWN_ENTRY:
            raise ValueError(f"trial.keep: the name {OWN_ENTRY} is taken by trial.state. Choose another")
        if not (hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")):
            raise TypeError(
                f"trial.keep: {name} is a {type(thing).__name__}, which has no state_dict and "
                f'load_state_dict. Put plain values in trial.state["{name}"]'
            )
        self._things[name] = thing
        # Loaded only once: a later thing under the same name is a new one, such as a next optimizer.
        if name in self._stored:
            stored = self._stored.pop(name)
            self._loaded_any = True
            if isinstance(thing, nn.Module):
                load_plain_state_dict(thing, stored)
            else:
                thing.load_state_dict(stored)
                self._keep_rates(thing, stored)

    def _keep_rates(self, thing: Any, stored: Any) -> None:
        """Making a scheduler resets the rates of its optimizer, and loading it does not put them back."""
        if isinstance(thing, torch.optim.Optimizer):
            self._loaded_groups[id(thing)] = stored["param_groups"]
        elif groups := self._loaded_groups.get(id(getattr(thing, "optimizer", None))):
            for group, settings in zip(thing.optimizer.param_groups, groups, strict=False):
                group.update({key: value for key, value in settings.items() if key != "params"})

    def check_loaded(self) -> None:
        """Refuses to pass off fresh weights as the checkpoint's."""
        if self._stored and not self._loaded_any:
            hint = "".join(did_you_mean(name, self._stored) for name in self._things)
            raise ValueError(
                f"the checkpoint holds {', '.join(self._stored)}, but trial.keep was given "
                f"{', '.join(self._things) or 'nothing'}.{hint}"
            )

    def weights(self) -> list[torch.Tensor]:
        """A few of the trainable tensors: enough to tell whether training went on."""
        models = [thing for thing in self._things.values() if isinstance(thing, nn.Module)]
        trainable = [[p for p in model.parameters() if p.requires_grad] for model in models]
        return [p for tensors in trainable for p in tensors[:1] + tensors[-2:] if not nn.parameter.is_lazy(p)]

    def snapshot(self, epoch: int, state: Mapping[str, Any]) -> dict[str, Any]:
        """A copy, on the CPU, that later training cannot change."""
        entries = {
            name: plain_state_dict(thing) if isinstance(thing, nn.Module) else thing.state_dict()
            for name, thing in self._things.items()
        }
        snapshot = {name: _portable(entry, name) for name, entry in entries.items()}
        return snapshot | {OWN_ENTRY: {"epoch": epoch, "state": _portable(state, "trial.state")}}


def write_checkpoint(snapshot: Mapping[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        torch.save(snapshot, file)


def _portable(value: Any, where: str) -> Any:
    """The value in the types that `torch.load(weights_only=True)` opens."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return _portable_mapping(value, where)
    for sequence in (list, tuple, set):
        if isinstance(value, sequence):
            return sequence(_portable(item, where) for item in value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Enum):
        return _portable(value.value, where)
    if isinstance(value, PurePath | str):
        return str(value)
    raise TypeError(
        f"{where} holds a {type(value).__name__}, which a checkpoint cannot store without pickle. "
        "Use tensors, numbers, text, lists and dicts"
    )


def _portable_mapping(value: Mapping[Any, Any], where: str) -> Any:
    # A state dict carries its modules' versions as an attribute, and MultiStepLR needs its Counter.
    result: Any = copy.copy(value) if type(value) in (OrderedDict, Counter) else {}
    result.clear()
    for key, item in value.items():
        result[_portable(key, where)] = _portable(item, f"{where}[{key!r}]")
    return result
