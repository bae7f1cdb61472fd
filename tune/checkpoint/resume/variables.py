"""Finds what training has changed among all that a loop can reach, and what of that a resume has lost.

A checkpoint holds the digests of the values that differ from the end of set-up, and of those that set-up may
have computed from what `trial.keep` loads. A resumed attempt runs the set-up again, loads the checkpoint, and
compares. No guess is made as to whether a difference matters.
"""

import gc
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from types import FrameType, GeneratorType
from typing import Any

import numpy as np
import torch
from torch import nn

from tune.checkpoint.checkpointer import Checkpointer
from tune.checkpoint.resume.bytecode import computed_from, future_of_locals, texts_in
from tune.checkpoint.resume.fingerprints import LOST, Fingerprint, Walk
from tune.checkpoint.tensors import sample
from tune.compat import torch as torch_compat
from tune.distributed.context import DistContext
from tune.distributed.ddp import unwrap
from tune.system.sources import PACKAGE, is_users, stack

_SHARED = "shared"
# A worker calls the trainable, and the trainable calls these, so its own frames lie between.
_CALLER, _CALLED = str(PACKAGE / "worker"), (str(PACKAGE / "trial"), str(PACKAGE / "checkpoint"))


class LoopVariables:
    """The state of the loop between two epochs, apart from what the checkpoint holds. All ranks call it."""

    def __init__(
        self, checkpointer: Checkpointer, dist_context: DistContext, cached: Callable[[], dict[str, Any]]
    ) -> None:
        self._checkpointer, self._dist_context, self._cached = checkpointer, dist_context, cached
        # A checkpoint has the digests of all ranks.
        self._suffix = f" on rank {dist_context.rank}" if dist_context.rank else ""
        self._stored = {
            path.removesuffix(self._suffix): digest
            for path, digest in checkpointer.stored_variables.items()
            if path.endswith(self._suffix) and " on rank " not in path.removesuffix(self._suffix)
        }
        # Gives what `trial.epochs` has returned. A reference of our own would keep a `break` from closing it.
        self.loop: Callable[[], object] = lambda: None
        # What the sweep itself holds, and what a framework's callback restores by its own means.
        self.skipped: list[Any] = []
        self.restored: list[Any] = []
        self._first: dict[str, Fingerprint] = {}
        # The variables that had a value after set-up. After a resume, any other raises an error if read.
        self._bound: set[str] | None = None
        self._roots: set[str] = set()
        self._late_roots: set[str] = set()
        self._names: dict[int, tuple[str, Any]] = {}
        self._beside_loop: list[Any] = []
        self._bars: list[int] = []
        self._unread: set[str] = set()
        # The names of the variables and attributes that set-up has computed from kept things.
        self._derived: set[str] = set()
        self._unbound: set[tuple[int, str]] | None = None
        self._gradients: dict[str, _Gradients] = {}

    def start(self, epoch: int) -> list[str]:
        """For the end of set-up. Returns the paths that differ from when the checkpoint was taken."""
        self._beside_loop = [*_beside(self.loop(), epoch)]
        variables = _on_the_stack()[0]
        self._unread = variables.keys() - _on_the_stack(only_read=True)[0].keys()
        bars = (one for one in variables.values() if type(one).__module__.startswith("tqdm"))
        self._bars = [id(bar) for bar in bars if getattr(bar, "iterable", bar) is self.loop()]
        kept = {*map(id, self._checkpointer.things.values())}
        self._derived = {*self._checkpointer.things, *(n for n, one in variables.items() if id(one) in kept)}
        for frame in _users_frames():
            self._derived = computed_from(frame.f_code, frame.f_lasti, self._derived)
        del variables
        self._first = self._read()
        self._roots = {"", *(found.root for found in self._first.values())}
        # A missing path is part of a value that has another shape, which its own digest shows.
        now = {path: found.digest for path, found in self._first.items()}
        now = {path: "" for path, old in self._stored.items() if old == _SHARED} | now
        lost = [path for path, old in self._stored.items() if old == LOST or now.get(path, old) != old]
        return [path for of_rank in self._dist_context.exchange(lost) for path in of_rank]

    def changed(self) -> dict[str, str]:
        """The digests of all that training has changed, by path."""
        found, changed = self._read(), {}
        # Such as a cached result that is first used in the loop. Changes count from now on.
        new_roots = {one.root for one in found.values()} - self._roots
        self._first |= {path: one for path, one in found.items() if one.root in new_roots}
        self._roots |= new_roots
        self._late_roots |= new_roots
        for path, now in found.items():
            if now != self._first.get(path):
                changed[path] = LOST if now.root in self._late_roots else now.digest
            elif path in self._stored or now.digest in (LOST, _SHARED) or self._may_be_derived(path, now):
                changed[path] = now.digest
        pending = [path for path, gradients in self._gradients.items() if gradients.are_pending()]
        changed |= {f"{path.partition(' ')[0]}.gradients": LOST for path in pending}
        own = {path + self._suffix: digest for path, digest in changed.items()}
        of_ranks = self._dist_context.exchange(own)
        return {path: digest for of_rank in of_ranks for path, digest in of_rank.items()}

    def can_reach_weights(self) -> bool:
        """False if nothing that the loop uses leads to a kept thing, so that they are not what it trains."""
        variables, searched, scopes = _on_the_stack(only_read=True)
        walk = Walk(skipped=map(id, [*self.skipped, self.loop()]))
        walk.run(variables, searched, scopes)
        kept = self._checkpointer.things.values()
        # A tensor may share its memory with a weight.
        uses_tensors = any(torch.is_tensor(value) for _, value in walk.seen.values())
        return uses_tensors or any(id(thing) in walk.seen or id(thing) in walk.searched for thing in kept)

    def _may_be_derived(self, path: str, value: Fingerprint) -> bool:
        """As a base rate that is read from the optimizer, or a copy of the first weights.

        An integer or a text may well differ at a resume, as a process id does, so its origin is looked at.
        """
        is_derived = value.is_real or path.rpartition(".")[2] in self._derived
        return is_derived and value.root not in self._unread and value.root not in self._late_roots

    def _read(self) -> dict[str, Fingerprint]:
        variables, searched, scopes = _on_the_stack()
        variables |= {f"{name} (kept)": thing for name, thing in self._checkpointer.things.items()}
        variables |= {
            f"the_zip_or_enumerate_around_the_loop #{n}": one for n, one in enumerate(self._beside_loop)
        }
        if self._bound is None:
            self._bound = set(variables)
        asked = {name for frame in _users_frames() for name in _asked_for(frame)}
        missed = asked & variables.keys() - self._bound
        variables = {name: value for name, value in variables.items() if name in self._bound}
        restored = {*map(id, self.restored), *_restored_by_keep(self._checkpointer.things.values())}
        modules = [one for one in variables.values() if isinstance(one, nn.Module)]
        restored |= {id(module) for module in modules if unwrap(module) is not module}
        skipped = [*self._bars, *map(id, [*self.skipped, self.loop()])]
        walk = Walk(restored, skipped, self._names, in_caches=True)
        found = walk.run(variables | self._cached(), searched, scopes)
        self._names = walk.names
        if self._unbound is None:
            self._unbound = walk.unbound
        found |= {name: Fingerprint(LOST, "") for _, name in walk.globals & self._unbound}
        found |= dict.fromkeys(missed, Fingerprint(LOST, ""))
        # Loading replaces these, and whatever else refers to one is then left with the old.
        for part in _parts_of([*self._checkpointer.things.values(), *walk.optimizers.values()]):
            if path := walk.seen.get(id(part), [""])[0]:
                found[f"{path} (shared)"] = Fingerprint(_SHARED, found[path].root)
        for path, optimizer in walk.optimizers.items():
            if all(known.optimizer is not optimizer for known in self._gradients.values()):
                self._gradients[path] = _Gradients(optimizer)
        return found


class _Gradients:
    """Tells whether a backward pass has come since an optimizer's last step. No checkpoint holds those."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer
        # Accelerate wraps the optimizer in a subclass that has no hooks of its own.
        self._is_followed = torch_compat.takes_step_hooks(inner := getattr(optimizer, "optimizer", optimizer))
        if self._is_followed:
            inner.register_step_post_hook(self._mark_as_used)
            self._mark_as_used()

    def are_pending(self) -> bool:
        gradient = self._last() if self._is_followed else None
        if gradient is None or getattr(gradient, "used_at", None) == torch_compat.changes_of(gradient):
            return False
        return bool(sample(gradient).any())

    def _mark_as_used(self, *_: object) -> None:
        if not torch.compiler.is_compiling() and (gradient := self._last()) is not None:
            gradient.used_at = torch_compat.changes_of(gradient)

    def _last(self) -> Any:
        groups = reversed(self.optimizer.param_groups)
        gradients = (weight.grad for group in groups for weight in reversed(group["params"]))
        return next((gradient for gradient in gradients if gradient is not None), None)


def _beside(loop: object, epoch: int) -> Iterator[Any]:
    """What only the `for` statement holds, as in `zip(trial.epochs(), rates)`."""
    parts = {one: one.__reduce__()[1] for one in gc.get_objects() if type(one) in (zip, enumerate)}
    for wrapper in (wrapper for wrapper in parts if _leads_to(loop, wrapper, parts)):
        if type(wrapper) is enumerate:
            yield float(parts[wrapper][1] - epoch)  # a float is compared even if it does not change
        else:
            yield from (part for part in parts[wrapper] if not _leads_to(loop, part, parts))


def _leads_to(loop: object, part: Any, parts: dict[Any, Any]) -> bool:
    # Not a closure: one that calls itself is a cycle, which would keep the loop open after a `break`.
    if type(part) in (zip, enumerate):
        return any(_leads_to(loop, inner, parts) for inner in parts.get(part, ()))
    return part is loop or (isinstance(part, GeneratorType) and part.gi_running)  # such as tqdm's


def _parts_of(things: Iterable[Any]) -> Iterator[Any]:
    """The containers and arrays that these objects hold in attributes, and an optimizer's groups."""
    for thing in things:
        if not isinstance(thing, nn.Module):
            parts = getattr(thing, "__dict__", {}).values()
            yield from (
                part for part in parts if isinstance(part, list | dict | deque | torch.Tensor | np.ndarray)
            )
        if isinstance(thing, torch.optim.Optimizer):
            yield from thing.param_groups


def _restored_by_keep(things: Iterable[Any]) -> Iterable[int]:
    for thing in things:
        if not isinstance(thing, nn.Module):
            yield id(thing)
            continue
        for layer in thing.modules():
            yield from map(id, torch_compat.stored_tensors_of(layer))


def _frames() -> list[FrameType]:
    """The trainable's, and those of what it has called, from the outside in."""
    callers = stack(sys._getframe(1))
    frames = takewhile(lambda frame: not frame.f_code.co_filename.startswith(_CALLER), callers)
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(_CALLED)][::-1]


def _users_frames() -> list[FrameType]:
    return [frame for frame in _frames() if is_users(frame.f_code.co_filename)]


def _asked_for(frame: FrameType) -> Iterable[str]:
    """The locals whose absence it may notice without an error."""
    code = frame.f_code
    if {"NameError", "UnboundLocalError"}.intersection(code.co_names):
        return future_of_locals(code, frame.f_lasti)[0]
    return texts_in(code) if "locals" in code.co_names else ()


def _on_the_stack(only_read: bool = False) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """The locals of the user's running functions, those of libraries', and the scopes of the user's.

    A local that the code will assign before it reads it is left out. With `only_read`, so is any other that
    it will not read.
    """
    variables: dict[str, Any] = {}
    searched: list[Any] = []
    scopes = []
    for frame in _frames():
        code, values = frame.f_code, _locals_of(frame)
        if not is_users(code.co_filename):
            searched += values.values()
            continue
        scopes.append((code, frame.f_globals))
        read, assigned = future_of_locals(code, frame.f_lasti)
        left_out = {*code.co_varnames} - read - {*code.co_cellvars} if only_read else assigned
        for name, value in values.items():
            if name not in left_out:
                variables[f"{name} in {code.co_name}" if name in variables else name] = value
    return variables, searched, scopes


def _locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    variables = {name: value for name, value in snapshot.items() if value is not snapshot}
    # Before Python 3.13 the frame keeps this copy, which would hold on to a batch or a deleted model.
    # One more reference than the frame's, ours and the call's is the user's own `locals()`.
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if isinstance(snapshot, dict) and is_function and sys.getrefcount(snapshot) <= 3:
        snapshot.clear()
    return variables
