"""The things that a trial keeps, and the checkpoint file that holds them."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tune.errors import did_you_mean
from tune.system.files import replacing
from tune.trial.fingerprints import sample
from tune.trial.portable import GENERATORS, MissingClass, join, put_into, split
from tune.trial.weights import sample_of
from tune.trial.wrapping import load_plain_state_dict, plain_state_dict

# The checkpoint's entry for the epoch, `trial.state`, and the types of the other entries.
OWN_ENTRY = "trial"
# Under this key, in a dict in `trial.state`, a framework's callback says what its checkpoint lacks.
LACKS = "tune.lacks"


class Checkpointer:
    """Holds what `trial.keep` was given, loads it from a checkpoint, and takes snapshots."""

    def __init__(self, checkpoint: Path | None, device: torch.device) -> None:
        self._things: dict[str, Any] = {}
        self._device = device
        self._stored = torch.load(checkpoint, map_location="cpu", weights_only=True) if checkpoint else {}
        self._loaded_any = False
        # By the id of each optimizer that was loaded, the settings of its groups.
        self._loaded_groups: dict[int, list[dict[str, Any]]] = {}
        own = self._stored.pop(OWN_ENTRY, {})
        self.stored_epoch: int = own.get("epoch", 0)
        self._stored_state: dict[str, Any] = own.get("state", {})
        self._stored_types: dict[str, Any] = own.get("types", {})
        self._stored_modes: dict[str, list[bool]] = own.get("modes", {})
        self.stored_variables: dict[str, str] = own.get("variables", {})
        self._state: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return bool(self._things)

    @property
    def state(self) -> dict[str, Any]:
        """`trial.state`. It is loaded on first use, by when the classes of its values mostly exist."""
        if self._state is None:
            self._state = copy.deepcopy(self._stored_state)
            with contextlib.suppress(MissingClass):
                self._state = self._stored_values()
        return self._state

    def restore_state(self) -> None:
        """Loads `trial.state` again, since set-up code may have given it its first values."""
        for key, value in self._stored_values().items():
            self.state[key] = put_into(self.state.get(key), value)

    def _stored_values(self) -> dict[str, Any]:
        return dict(join(copy.deepcopy(self._stored_state), self._stored_types.get(OWN_ENTRY), self._device))

    def add(self, name: str, thing: Any) -> None:
        if name == OWN_ENTRY:
            raise ValueError(f"trial.keep: the name {OWN_ENTRY} is taken by trial.state. Choose another")
        has_state_dict = hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")
        if not (has_state_dict or isinstance(thing, GENERATORS)):
            raise TypeError(
                f"trial.keep: {name} is a {type(thing).__name__}, which has no state_dict and "
                f'load_state_dict. Put plain values in trial.state["{name}"]'
            )
        self._things[name] = thing
        # Loaded only once: a later thing under the same name is a new one, such as a next optimizer.
        if name in self._stored:
            stored = join(self._stored.pop(name), self._stored_types.get(name), self._device)
            self._loaded_any = True
            if isinstance(thing, nn.Module):
                load_plain_state_dict(thing, stored)
            elif not has_state_dict:
                put_into(thing, stored)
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

    def lacks(self) -> str | None:
        """What a framework's callback knows to be missing from a checkpoint of this moment."""
        parts = (part for part in self.state.values() if isinstance(part, dict))
        return next((str(part[LACKS]) for part in parts if LACKS in part), None)

    def weights(self) -> list[torch.Tensor]:
        """The trainable parameters of the kept models, and those of the kept optimizers."""
        found: dict[int, torch.Tensor] = {}
        for thing in self._things.values():
            if isinstance(thing, nn.Module):
                found |= {id(weight): weight for weight in thing.parameters() if weight.requires_grad}
            elif isinstance(thing, torch.optim.Optimizer):
                found |= {id(weight): weight for group in thing.param_groups for weight in group["params"]}
        return [weight for weight in found.values() if not nn.parameter.is_lazy(weight)]

    def models(self) -> dict[str, nn.Module]:
        return {name: thing for name, thing in self._things.items() if isinstance(thing, nn.Module)}

    def last_gradients(self) -> dict[str, bool]:
        """For each kept optimizer, whether its last parameter has a gradient that is not zero."""
        optimizers = {
            n: thing for n, thing in self._things.items() if isinstance(thing, torch.optim.Optimizer)
        }
        gradients = {
            n: [p.grad for p in one.param_groups[-1]["params"][-1:]] for n, one in optimizers.items()
        }
        return {
            n: any(g is not None and bool(sample(g).any()) for g in found) for n, found in gradients.items()
        }

    def restore_modes(self) -> None:
        """Puts each layer in the mode, training or evaluation, that it had at the checkpoint."""
        for name, model in self.models().items():
            if (modes := self._stored_modes.get(name)) and len(modes) == len(layers := [*model.modules()]):
                for layer, training in zip(layers, modes, strict=True):
                    layer.training = training

    def restored(self) -> set[int]:
        """The ids of the objects that a resume loads."""
        tensors = [tensor for model in self.models().values() for tensor in model.parameters()]
        return {id(thing) for thing in [*self._things.values(), *tensors]}

    def sample(self, snapshot: Mapping[str, Any]) -> list[float]:
        """Some of the models' weights in a snapshot. With no model, some of any tensors in it."""
        return sample_of([*tensors_in([snapshot[name] for name in sorted(self.models() or self._things)])])

    def snapshot(self, epoch: int, variables: Mapping[str, str]) -> dict[str, Any]:
        """A copy, on the CPU, that later training cannot change."""
        entries = {name: _entry(name, thing) for name, thing in self._things.items()}
        state, state_types = split(self.state, "trial.state")
        types = {name: types for name, (_, types) in entries.items()} | {OWN_ENTRY: state_types}
        own = {"epoch": epoch, "state": state, "types": {name: kind for name, kind in types.items() if kind}}
        own["modes"] = {name: [layer.training for layer in m.modules()] for name, m in self.models().items()}
        own |= {"variables": dict(variables)} if variables else {}
        return {name: plain for name, (plain, _) in entries.items()} | {OWN_ENTRY: own}


def _entry(name: str, thing: Any) -> tuple[Any, Any]:
    if isinstance(thing, nn.Module):
        return split(plain_state_dict(thing), name, devices=False)
    if isinstance(thing, GENERATORS):
        return split(thing, name)
    return split(thing.state_dict(), name, devices=not isinstance(thing, torch.optim.Optimizer))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if torch.is_tensor(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def write_checkpoint(snapshot: Mapping[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        torch.save(snapshot, file)
