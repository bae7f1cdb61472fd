"""Calls the callbacks: the user's, the stock ones, and those that the settings ask for."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

from tune.errors import InputError, did_you_mean
from tune.loop.components import CALLBACK, several
from tune.loop.progress import ProgressBars
from tune.loop.state import Loop

HOOKS = ("on_start", "on_epoch_start", "on_gradients", "on_step", "on_epoch_end", "on_end")


class Hooks:
    def __init__(self, loop: Loop, steps_per_epoch: int | None) -> None:
        self._loop = loop
        self._callbacks: list[Any] = []
        facts = {"epochs": loop.trial.max_epochs, "steps_per_epoch": steps_per_epoch}
        for index, (name, component) in enumerate(several(loop.settings.callbacks, CALLBACK, "callbacks")):
            callback = _checked(component.make(facts=facts), component.where)
            if hasattr(callback, "state_dict"):
                loop.trial.keep(**{f"callback_{name or index}": callback})
            self._callbacks.append(callback)
        if loop.settings.log_every:
            self._callbacks.append(SimpleNamespace(on_step=_log_step))
        if loop.trial.options.get("progress") and loop.trial.rank == 0:
            self._callbacks.append(ProgressBars(steps_per_epoch))
        self._methods: dict[str, list[Callable[[Loop], Any]]] = {
            hook: [getattr(callback, hook) for callback in self._callbacks if hasattr(callback, hook)]
            for hook in HOOKS
        }

    def call(self, hook: str) -> None:
        for method in self._methods[hook]:
            method(self._loop)

    def __enter__(self) -> Self:
        """Every callback that was started is ended, however the loop ends."""
        with contextlib.ExitStack() as stack:
            for callback in self._callbacks:
                if hasattr(callback, "on_start"):
                    callback.on_start(self._loop)
                if hasattr(callback, "on_end"):
                    stack.callback(callback.on_end, self._loop)
            self._endings = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._endings.close()


def _checked(callback: Any, where: str) -> Any:
    hooks = [name for name in dir(callback) if name.startswith("on_") and callable(getattr(callback, name))]
    for name in hooks:
        if name not in HOOKS:
            raise InputError(f"{where}: {name} would never be called.{did_you_mean(name, HOOKS)}")
    if hooks:
        return callback
    if not callable(callback):
        raise InputError(f"{where} must be a function, or have one of the methods {', '.join(HOOKS)}")
    return SimpleNamespace(on_epoch_end=callback)


def _log_step(loop: Loop) -> None:
    if loop.step % (loop.settings.log_every or 1) == 0:
        losses = {name: loss.mean() if hasattr(loss, "mean") else loss for name, loss in loop.losses.items()}
        loop.log({f"step/{name}": value for name, value in (losses | {"lr": loop.lr}).items()})
