"""Runs trial after trial in one process, and detects when one would see what an earlier one did."""

import contextlib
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

from tune.fidelity import variable_in
from tune.protocol import Channel, Exited, Job
from tune.trial import switches
from tune.trial.attempt import attempt
from tune.trial.caches import CachedResult, Caches
from tune.trial.compat import stdlib
from tune.trial.compat import torch as torch_compat
from tune.trial.distributed import DistContext
from tune.trial.fingerprints import all_fingerprints
from tune.trial.originals import Original, Restore, entries_restorer
from tune.trial.usage import Usage, module_usage
from tune.trial.variables import locals_of, source_of, steering_globals, users_frames


class UsedWorker(RuntimeError):
    """The trial would not give the result here that it gives alone."""


class WarmProcess:
    """Watches what outlives a trial: the variables of the user's modules, and what their functions cache."""

    def __init__(self, metric: str) -> None:
        self._metric = metric
        self._caches = Caches(self._note_result)
        self._modules: dict[ModuleType, Original] = {}
        self._bindings: dict[ModuleType, Restore] = {}
        self._steering: dict[ModuleType, frozenset[str]] = {}
        self._qualified: dict[str, set[str]] = defaultdict(set)
        self._results: weakref.WeakKeyDictionary[CachedResult, Original] = weakref.WeakKeyDictionary()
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
        modules = [*self._modules]
        before = self._training and self._settings(modules)
        yield
        if self._training and self._settings(modules) != before:
            # What it has set is undone with the trial, so the next one has to import it again.
            self._import_again.append(module.__name__)
        else:
            self._note_module(module, filename)

    def run(self, job: Job, dist_context: DistContext, channel: Channel) -> Exited:
        """`attempt`, with `used` and `left_changed` filled in."""
        used = self._caches.trial > 0 and not job.command  # a command always has a new process
        self._caches.trial += 1
        exited = attempt(job, dist_context, channel, monitor=self)
        self._training = False
        for name in self._import_again:
            parent, _, child = name.rpartition(".")
            sys.modules.pop(name, None)
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
        self._import_again.clear()
        self._objects = {key: known for key, known in self._objects.items() if known[0]() is not None}
        return replace(exited, used=used, left_changed=exited.left_changed + self._restore())

    def on_imported(self) -> None:
        """The state after the trainable's import is the one that each trial must find."""
        if self._caches.trial == 1:
            for module in [*self._modules]:
                self._remember(module)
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
        for path, found in all_fingerprints(variables).items():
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

    def _settings(self, modules: list[ModuleType]) -> tuple[Any, ...]:
        """What an import may change, and the end of the trial would undo."""
        variables = (all_fingerprints(self._variables_of(module)) for module in modules)
        digests = [{path: one.digest for path, one in found.items()} for found in variables]
        return switches.read_switches(), dict(os.environ), [*logging.root.handlers], digests

    def _note_result(self, result: CachedResult) -> None:
        self._results[result] = Original({result.name: result.value})

    def _variables_of(self, module: ModuleType) -> dict[str, Any]:
        """Those that can affect training, by its own functions or as `module.name` by another's."""
        prefix = f"{module.__name__.rpartition('.')[2]}."
        names = self._steering[module] | self._qualified[prefix]
        return steering_globals(vars(module), Usage(names))

    def _note_module(self, module: ModuleType, filename: str) -> None:
        self._steering[module] = module_usage(source_of(filename), self._metric).steering
        for owner, dot, name in (name.partition(".") for name in self._steering[module]):
            self._qualified[owner + dot].add(name)
        self._remember(module)

    def _remember(self, module: ModuleType) -> None:
        own = vars(module)
        self._modules[module] = Original(self._variables_of(module))
        self._bindings[module] = entries_restorer(
            lambda: self._variables_of(module), own.__setitem__, own.__delitem__
        )

    def _restore(self) -> tuple[str, ...]:
        """Returns the names of what could not be put back."""
        for restore in self._bindings.values():
            restore()
        for original in [*self._modules.values(), *self._results.values()]:
            original.restore()
        changed = [
            f"{name} in {Path(module.__file__ or '').name}"
            for module, original in self._modules.items()
            for name in original.changed(self._variables_of(module))
        ]
        for result, original in self._results.items():
            changed += [f"the cached {result.name}" for _ in original.changed({result.name: result.value})]
        return tuple(dict.fromkeys(changed))


def _reference(source: Any) -> Any:
    try:
        return weakref.ref(source)
    except TypeError:  # NumPy's generators cannot be referred to weakly. One that only we hold is dead.
        return lambda: source if sys.getrefcount(source) > 2 else None
