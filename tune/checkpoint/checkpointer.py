"""The things that a trial keeps: loading them from a checkpoint, and taking snapshots of them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import nn

from tune.checkpoint import adapters, tensors
from tune.checkpoint.codec import GENERATORS, MissingClass, Target, join, put_into, split
from tune.checkpoint.frozen import FrozenWeights
from tune.checkpoint.snapshot import OWN_ENTRY, Snapshot
from tune.distributed import fsdp
from tune.distributed.context import DistContext
from tune.distributed.ddp import load_plain_state_dict, plain_state_dict, unwrap
from tune.errors import did_you_mean
from tune.protocol.job import Job

# Under this key, in a dict in `trial.state`, a framework's callback says what its checkpoint lacks.
LACKS = "tune.lacks"


class Checkpointer:
    """Holds what `trial.keep` was given, loads it from the job's checkpoint, and takes snapshots."""

    def __init__(self, job: Job, dist_context: DistContext, warn: Callable[[str], None]) -> None:
        self.things: dict[str, Any] = {}
        self._dist_context, self._warn = dist_context, warn
        self._frozen = FrozenWeights(job, dist_context, warn)
        self._path = job.files.checkpoint
        self._stored = tensors.read(job.files.checkpoint) if job.files.checkpoint else {}
        self._regions = tensors.regions_in(self._stored)
        self._loaded_any = False
        # By the id of each optimizer that was loaded, the settings of its groups.
        self._loaded_groups: dict[int, list[dict[str, Any]]] = {}
        own = self._stored.pop(OWN_ENTRY, {})
        self.stored_epoch: int = own.get("epoch", 0)
        self._stored_state: dict[str, Any] = own.get("state", {})
        self._stored_types: dict[str, Any] = own.get("types", {})
        self._stored_modes: dict[str, list[bool]] = own.get("modes", {})
        self._stored_frozen: dict[str, dict[str, str]] = own.get("frozen", {})
        self.stored_variables: dict[str, str] = own.get("variables", {})
        self.stored_files: dict[str, str] | None = own.get("files")
        self._state: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return bool(self.things)

    @property
    def state(self) -> dict[str, Any]:
        """`trial.state`. It is loaded on first use, by when the classes of its values mostly exist."""
        if self._state is None:
            plain = self._first_copy_of_state()
            try:
                self._state = self._joined_state(plain)
            except MissingClass:
                self._state = plain
            for region in tensors.regions_in(plain):
                region.hand_over()
                self._regions.add(region)
        return self._state

    def restore_state(self) -> None:
        """Loads `trial.state` again, since set-up code may have given it its first values."""
        values, self._stored_state = self._joined_state(self._stored_state), {}
        self._state = {} if self._state is None else self._state
        with tensors.loading():
            for key, value in values.items():
                self._state[key] = put_into(self._state.get(key), value)

    def _first_copy_of_state(self) -> Any:
        """A large one is mapped a second time, and so takes no memory until it is written to."""
        if self._path and tensors.regions_in(self._stored_state):
            return tensors.read(self._path)[OWN_ENTRY]["state"]
        return tensors.replaced(self._stored_state, torch.clone)

    def _joined_state(self, plain: Any) -> dict[str, Any]:
        return dict(join(plain, self._stored_types.get(OWN_ENTRY), self._target()))

    def begin_training(self) -> None:
        """For the end of set-up. Puts each layer in the mode that it was saved in, such as evaluation."""
        for name, model in self.models().items():
            fsdp.reshard(model)
            self._frozen.note(name, unwrap(model))
            if (modes := self._stored_modes.get(name)) and len(modes) == len(layers := [*model.modules()]):
                for layer, training in zip(layers, modes, strict=True):
                    layer.training = training
        self.end_set_up()

    def end_set_up(self) -> None:
        """Lets go of the checkpoint's file. Weights that are frozen only later are stored as trained ones."""
        if self._regions:
            self._state, self._stored_state = self.state, {}
        while self._regions:
            self._regions.pop().leave_file()
        self._frozen.training = True

    def add(self, name: str, thing: Any) -> None:
        if name == OWN_ENTRY:
            raise ValueError(f"trial.keep: the name {OWN_ENTRY} is taken by trial.state. Choose another")
        has_state_dict = hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict")
        if not (has_state_dict or isinstance(thing, GENERATORS)):
            raise TypeError(
                f"trial.keep: {name} is a {type(thing).__name__}, which has no state_dict and "
                f'load_state_dict. Put plain values in trial.state["{name}"]'
            )
        fsdp.refuse_unsupported(thing, f"trial.keep: {name}")
        self.things[name] = thing
        # Loaded only once: a later thing under the same name is a new one, such as a next optimizer.
        if name in self._stored:
            regions = tensors.regions_in(self._stored[name])
            if isinstance(thing, nn.Module):
                weights = self.take_weights(name, thing)
                with tensors.loading():
                    load_plain_state_dict(thing, weights)
            elif has_state_dict:
                stored = self._take(name, self._target(thing))
                with tensors.loading():
                    thing.load_state_dict(stored)
                self._keep_rates(thing, stored)
            else:
                put_into(thing, self._take(name, self._target()))
            for region in regions:
                region.hand_over()
        if isinstance(thing, nn.Module):
            self._frozen.note(name, unwrap(thing))

    def take_weights(self, name: str, model: nn.Module) -> Any:
        """The stored state dict of a model, for loading under `tensors.loading`. None if there is none."""
        if name not in self._stored:
            return None
        self._frozen.loaded |= {(name, key) for key in self._stored[name]}
        state = self._take(name, Target(self._dist_context.device))
        others = [other for key, other in self.models().items() if key != name]
        state.update(self._frozen.restore(name, self._stored_frozen.get(name, {}), model, others))
        return state

    def _take(self, name: str, target: Target) -> Any:
        self._loaded_any = True
        return join(self._stored.pop(name), self._stored_types.get(name), target)

    def _target(self, thing: Any = None) -> Target:
        @cache
        def sharded() -> list[Any]:
            found = [*filter(fsdp.is_dtensor, self._parameters(frozen_too=True))]
            if not found and hasattr(thing, "state_dict"):  # it holds a model that is not kept by itself
                found = [*filter(fsdp.is_dtensor, tensors.tensors_in(thing.state_dict()))]
            return found

        return Target(self._dist_context.device, sharded)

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
            hint = "".join(did_you_mean(name, self._stored) for name in self.things)
            raise ValueError(
                f"the checkpoint holds {', '.join(self._stored)}, but trial.keep was given "
                f"{', '.join(self.things) or 'nothing'}.{hint}"
            )

    def lacks(self) -> str | None:
        """What a framework's callback knows to be missing from a checkpoint of this moment."""
        parts = (part for part in self.state.values() if isinstance(part, dict))
        return next((str(part[LACKS]) for part in parts if LACKS in part), None)

    def weights(self) -> list[torch.Tensor]:
        """The trainable parameters of the kept models, and those of the kept optimizers."""
        return [weight for weight in self._parameters() if not nn.parameter.is_lazy(weight)]

    def _parameters(self, frozen_too: bool = False) -> Iterator[torch.Tensor]:
        found: dict[int, torch.Tensor] = {}
        for thing in self.things.values():
            if isinstance(thing, nn.Module):
                # Between a forward and a backward pass, FSDP shows whole copies that it will free.
                is_lasting = fsdp.is_dtensor if fsdp.is_sharded(thing) else torch.is_tensor
                lasting = filter(is_lasting, thing.parameters())
                found |= {id(weight): weight for weight in lasting if frozen_too or weight.requires_grad}
            elif isinstance(thing, torch.optim.Optimizer):
                found |= {id(weight): weight for group in thing.param_groups for weight in group["params"]}
        return iter(found.values())

    def has_sharded_model(self) -> bool:
        """Also one that is kept inside another thing, or not at all."""
        return fsdp.is_in_use() or any(map(fsdp.is_sharded, self.models().values()))

    def models(self) -> dict[str, nn.Module]:
        return {name: thing for name, thing in self.things.items() if isinstance(thing, nn.Module)}

    def snapshot(self, epoch: int, **digests: dict[str, str]) -> Snapshot:
        """Every rank takes one, since a sharded model's `state_dict` must be called on all of them.

        `digests` are those of the loop's `variables` and `files`, by which a resume is checked.
        """
        models = {name: plain_state_dict(model) for name, model in self.models().items()}
        frozen = {
            k: v for name, state in models.items() for k, v in self._frozen.unchanged(name, state).items()
        }
        splits = {name: partial(_entry, name, thing, models.get(name)) for name, thing in self.things.items()}
        entries, types = {}, {}
        for name, take in (splits | {OWN_ENTRY: partial(split, self.state, "trial.state")}).items():
            # Of the other ranks only the shards are stored, so the rest of their state need not be storable.
            with contextlib.suppress(*[Exception] * bool(self._dist_context.rank)):
                entries[name], types[name] = take()
        own = {"epoch": epoch, "state": entries.pop(OWN_ENTRY, {})}
        own["types"] = {name: kind for name, kind in types.items() if kind}
        own["modes"] = {name: [layer.training for layer in m.modules()] for name, m in self.models().items()}
        own |= digests
        if self._dist_context.rank == 0 and (described := self._describe_adapters(models)):
            own["adapters"] = split(described, "the adapter", devices=False)[0]
        compared = sorted(models or entries)
        return Snapshot(entries | {OWN_ENTRY: own}, compared, frozen, self._frozen, self._dist_context)

    def unlike_on_ranks(self, snapshot: Snapshot) -> list[str]:
        """What holds shards that were taken out of their DTensors, of which only rank 0's are stored."""
        own = snapshot.checksums(without=self.models()) if self.has_sharded_model() else {}
        ranks = self._dist_context.exchange(own)
        names = sorted({name for one in ranks for name in one if one[name] != ranks[0].get(name)})
        names = ["trial.state" if name == OWN_ENTRY else name for name in names]
        for name in names:
            self._warn(
                f"The tensors in {name} differ between the workers, and a checkpoint holds only rank 0's. "
                "If they are shards, keep them as DTensors, so that the trial can resume."
            )
        return names

    def _describe_adapters(self, states: Mapping[str, Any]) -> dict[str, Any]:
        described = {}
        for name, model in self.models().items():
            changed = {key for owner, key in self._frozen.changed if owner == name}
            described[name], lacking = adapters.describe(unwrap(model), states[name], changed)
            if lacking:
                self._warn(
                    f"{lacking[0]} is trained but is in no adapter, so the adapter alone will not give the "
                    "trial's score. Use the checkpoint, or name the layer in the adapter's modules_to_save."
                )
        return {name: found for name, found in described.items() if found}


def _entry(name: str, thing: Any, weights: Any) -> tuple[Any, Any]:
    if isinstance(thing, nn.Module):
        return split(weights, name, devices=False)
    if isinstance(thing, GENERATORS):
        return split(thing, name)
    return split(thing.state_dict(), name, devices=not isinstance(thing, torch.optim.Optimizer))
