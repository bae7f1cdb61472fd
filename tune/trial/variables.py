"""Finds the variables of a training loop that change in training, and that a resume does not bring back."""

import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from itertools import takewhile
from types import FrameType, ModuleType
from typing import Any

import torch

from tune.protocol import LostVariable
from tune.system.sources import is_users, stack
from tune.trial import porting
from tune.trial.checkpoint import Checkpointer
from tune.trial.fingerprints import Fingerprint, fingerprints
from tune.trial.usage import Usage, loop_usage, module_usage


class LoopVariables:
    """The variables of the user's functions that are on the stack between two epochs."""

    def __init__(self, metric: str, checkpointer: Checkpointer) -> None:
        self._metric, self._checkpointer = metric, checkpointer
        # The digests that the checkpoint has, of the variables that had changed since set-up.
        self._stored = checkpointer.stored_variables
        self._at_start: dict[str, str] = {}

    def start(self) -> list[LostVariable]:
        """Called before an attempt's first epoch. Returns what differs from when the checkpoint was taken."""
        found, deciding = self._read()
        self._at_start = {path: value.digest for path, value in found.items()}
        return [
            LostVariable(
                path,
                decides=any(f"{path}.".startswith((f"{name}.", f"{name}[", f"{name} ")) for name in deciding),
                attribute=found[path].attribute,
                surely_state=not found[path].attribute or found[path].kind in ("count", "flag"),
            )
            for path, digest in self._stored.items()
            if path in found and found[path].digest != digest
        ]

    def changed(self) -> dict[str, str]:
        """The digests of the variables that training has changed. A time or a path from set-up is none."""
        return {
            path: value.digest
            for path, value in self._read()[0].items()
            if path in self._stored or value.digest != self._at_start.get(path, value.digest)
        }

    def _read(self) -> tuple[dict[str, Fingerprint], set[str]]:
        found: dict[str, Fingerprint] = {}
        restored = self._checkpointer.restored()
        # A framework's model may be in no variable of the user's, and still count in an attribute.
        for name, model in self._checkpointer.models().items():
            found |= fingerprints(name, model, restored)
        for name, gradient in self._checkpointer.last_gradients().items():
            # They matter only where a loop accumulates them across epochs, which the check can tell.
            found[f"{name}.gradients"] = Fingerprint("plain", str(gradient), attribute=True)
        return self._in_frames(restored, found)

    def can_reach_weights(self) -> bool:
        """False if nothing that the loop uses leads to a kept thing, so that they are not what it trains."""
        restored = self._checkpointer.restored()
        sources = (found.source for found in self._in_frames(restored, {})[0].values())
        return any(
            id(source) in restored or callable(source) or torch.is_tensor(source) for source in sources
        )

    def _in_frames(
        self, restored: set[int], found: dict[str, Fingerprint]
    ) -> tuple[dict[str, Fingerprint], set[str]]:
        deciding: set[str] = set()
        for frame in users_frames():
            source = source_of(frame.f_code.co_filename)
            usage = loop_usage(source, frame.f_lineno, self._metric)
            variables = steering_globals(frame.f_globals, module_usage(source, self._metric))
            variables |= {name: value for name, value in locals_of(frame).items() if name in usage.steering}
            deciding |= usage.deciding
            for name, value in variables.items():
                found = fingerprints(name, value, restored) | found
        return found, deciding


def users_frames() -> Iterator[FrameType]:
    """The frames of the user's code inside the trainable, innermost first."""
    inside = takewhile(lambda frame: frame.f_code is not porting.call.__code__, stack(sys._getframe(1)))
    return (frame for frame in inside if is_users(frame.f_code.co_filename))


def locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    # Before Python 3.13 the frame keeps this copy, which would hold on to a batch or a deleted model.
    # One more reference than the frame's, ours and the call's is the user's own `locals()`.
    if (
        isinstance(snapshot, dict)
        and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        and sys.getrefcount(snapshot) <= 3
    ):
        snapshot.clear()
    return variables


def source_of(filename: str) -> str:
    return "".join(linecache.getlines(filename))


def steering_globals(variables: Mapping[str, Any], usage: Usage) -> dict[str, Any]:
    return {
        name: value
        for name, value in variables.items()
        if name in usage.steering and not (isinstance(value, ModuleType) or inspect.isroutine(value))
    }
