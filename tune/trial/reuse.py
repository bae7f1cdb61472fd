"""Runs trial after trial in one process, and detects when one would see what an earlier one did."""

import contextlib
import copy
import logging
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from tune.fidelity import variable_in
from tune.protocol import Channel, Exited, Job
from tune.trial import switches
from tune.trial.attempt import attempt
from tune.trial.caches import CachedResult, Caches
from tune.trial.compat import stdlib
from tune.trial.compat import torch as torch_compat
from tune.trial.distributed import DistContext
from tune.trial.fingerprints import Fingerprint, fingerprints
from tune.trial.portable import GENERATORS, put_into
from tune.trial.usage import Usage, module_usage
from tune.trial.variables import locals_of, source_of, steering_globals, users_frames

# A cache that fills, or a note that set-up is done, changes these. Neither changes a result.
_MAY_CHANGE = ("unset", "flag", "size")


class UsedWorker(RuntimeError):
    """The trial would not give the result here that it gives alone."""


class WarmProcess:
    """Watches what outlives a trial: the variables of the user's modules, and what their functions cache."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._caches = Caches(self._note_result)
        self._modules: dict[ModuleType, _Original] = {}
        self._steering: dict[ModuleType, frozenset[str]] = {}
        self._qualified: dict[str, set[str]] = defaultdict(set)
        self._results: weakref.WeakKeyDictionary[CachedResult, _Original] = weakref.WeakKeyDictionary()
        # By id, for anything else that trials have used: a reference, the first digest, the last trial.
        self._objects: dict[int, tuple[Any, str, int]] = {}
        self._import_again: list[str] = []
        self._training = self._pinned = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """To be in force from before the trainable's import."""
        with stdlib.around_users_imports(self._importing), self._caches.watching():
            yield

    @contextlib.contextmanager
    def _importing(self, module: ModuleType, filename: str) -> Iterator[None]:
        before = _settings()
        yield
        if self._training and _settings() != before:
            # What it has set is undone with the trial, so the next one has to import it again.
            self._import_again.append(module.__name__)
        else:
            self._note_module(module, filename)

    def run(self, job: Job, dist_context: DistContext, channel: Channel) -> Exited:
        """`attempt`, with `used` and `left_changed` filled in."""
        used = self._caches.trial > 0
        self._caches.trial += 1
        exited = attempt(job, dist_context, channel, monitor=self)
        self._training = False
        for name in self._import_again:
            parent, _, child = name.rpartition(".")
            sys.modules.pop(name, None)
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        self._import_again.clear()
        self._objects = {key: known for key, known in self._objects.items() if known[0]() is not None}
        return replace(exited, used=used, left_changed=exited.left_changed + self._changed())

    def on_imported(self) -> None:
        """The state after the trainable's import is the one that each trial must find."""
        if self._caches.trial == 1:
            self._modules = {module: _Original(self._variables_of(module)) for module in self._modules}
        self._training, self._pinned = True, torch_compat.cudnn_precision_is_pinned()

    def on_set_up(self, things: Mapping[str, Any]) -> None:
        """Raises UsedWorker if the trial is about to train with something that an earlier one has changed.

        This finds caches of any make, since it goes by the objects and not by where they are stored.
        """
        trial, variables = self._caches.trial, dict(things)
        for module in self._modules:
            variables = self._variables_of(module) | variables
        for frame in users_frames():
            variables = locals_of(frame) | variables
        originals = [*self._modules.values(), *self._results.values()]
        for path, found in _fingerprints(variables).items():
            if found.kind != "state" or any(id(found.source) in one.generators for one in originals):
                continue
            reference, digest, last = self._objects.get(id(found.source), (lambda: None, "", 0))
            if reference() is not found.source:
                reference, digest = _reference(found.source), found.digest
            elif last != trial and digest != found.digest:
                raise UsedWorker(f"an earlier trial in this worker has changed {variable_in(path)}")
            self._objects[id(found.source)] = reference, digest, trial
        if trial > 1 and self._pinned and switches.cudnn_precision_is_overruled():
            raise UsedWorker("an earlier trial in this worker has set cuDNN's TF32 switch")

    def _note_result(self, result: CachedResult) -> None:
        self._results[result] = _Original({result.name: result.value})

    def _variables_of(self, module: ModuleType) -> dict[str, Any]:
        """Those that can affect training, by its own functions or as `module.name` by another's."""
        prefix = f"{module.__name__.rpartition('.')[2]}."
        names = self._steering[module] | self._qualified[prefix]
        return steering_globals(vars(module), Usage(names))

    def _note_module(self, module: ModuleType, filename: str) -> None:
        self._steering[module] = module_usage(source_of(filename), self._metric).steering
        for owner, dot, name in (name.partition(".") for name in self._steering[module]):
            self._qualified[owner + dot].add(name)
        self._modules[module] = _Original(self._variables_of(module))

    def _changed(self) -> tuple[str, ...]:
        changed = [
            f"{name} in {Path(module.__file__ or '').name}"
            for module, original in self._modules.items()
            for name in original.restore(self._variables_of(module))
        ]
        for result, original in self._results.items():
            changed += [f"the cached {result.name}" for _ in original.restore({result.name: result.value})]
        return tuple(dict.fromkeys(changed))


class _Original:
    """Some variables as they were before any trial could change them."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        found = _fingerprints(variables)
        self._digests = {path: value.digest for path, value in found.items() if value.kind not in _MAY_CHANGE}
        sources = [value.source for value in found.values()]
        models = [source for source in sources if isinstance(source, nn.Module)]
        # A loader holds on to its persistent workers, and they to their random state.
        owners = [*(m for model in models for m in model.modules()), *_of_type(DataLoader, sources)]
        self._members = [(owner, _members(vars(owner))) for owner in owners]
        self.generators = {id(one): (one, copy.deepcopy(one)) for one in _of_type(GENERATORS, sources)}
        self._trainable = [(p, p.requires_grad) for model in models for p in model.parameters()]

    def restore(self, variables: Mapping[str, Any]) -> list[str]:
        """Puts back generators, and models' layers, hooks and modes. Returns the names that still differ."""
        for owner, members in self._members:
            vars(owner).clear()
            vars(owner).update(_members(members))
        for generator, original in self.generators.values():
            put_into(generator, original)
        for parameter, trainable in self._trainable:
            parameter.grad, parameter.requires_grad = None, trainable
        now = _fingerprints(variables)
        differing = (path for path, old in self._digests.items() if path in now and now[path].digest != old)
        return [*dict.fromkeys(map(variable_in, differing))]


def _of_type(kinds: Any, things: list[Any]) -> list[Any]:
    return [thing for thing in things if isinstance(thing, kinds)]


def _members(members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: copy.copy(item) if isinstance(item, dict | set) else item for name, item in members.items()}


def _fingerprints(variables: Mapping[str, Any]) -> dict[str, Fingerprint]:
    return {path: found for item in variables.items() for path, found in fingerprints(*item).items()}


def _reference(source: Any) -> Any:
    try:
        return weakref.ref(source)
    except TypeError:  # NumPy's generators cannot be referred to weakly. One that only we hold is dead.
        return lambda: source if sys.getrefcount(source) > 2 else None


def _settings() -> tuple[Any, ...]:
    return switches.read_switches(), dict(os.environ), [*logging.root.handlers]
