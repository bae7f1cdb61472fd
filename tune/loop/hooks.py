"""Calls the callbacks: the user's, the stock ones, and the progress bars of a single run."""

import contextlib
import time
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tune.errors import InputError, did_you_mean
from tune.loop.components import CALLBACK, several
from tune.loop.state import Loop

HOOKS = ("on_start", "on_epoch_start", "on_gradients", "on_step", "on_epoch_end", "on_end")
_SECONDS_BETWEEN_UPDATES = 0.2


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


class ProgressBars:
    def __init__(self, steps_per_epoch: int | None) -> None:
        self._steps, self._updated = steps_per_epoch, 0.0
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[values]}", markup=False),
        )
        # Not rich's global one, which another library may have made while the output was no terminal.
        self._console = Console()
        self._live = Live(console=self._console)

    def on_start(self, loop: Loop) -> None:
        self._epochs = self._bars.add_task("epoch", total=loop.trial.max_epochs, values="")
        self._batches = self._bars.add_task("  step", total=self._steps, values="")

    def on_epoch_start(self, loop: Loop) -> None:
        title = f"epoch ({loop.stage})" if loop.stage else "epoch"
        self._bars.update(self._epochs, description=title, completed=loop.epoch - 1)
        self._bars.reset(self._batches, values="")
        self._live = Live(
            self._bars, console=self._console, refresh_per_second=1 / _SECONDS_BETWEEN_UPDATES, transient=True
        )
        self._live.start(refresh=True)

    def on_step(self, loop: Loop) -> None:
        self._bars.advance(self._batches)
        if time.monotonic() - self._updated > _SECONDS_BETWEEN_UPDATES:
            self._updated = time.monotonic()
            self._bars.update(self._batches, values=_line(loop.meter.running()))

    def on_epoch_end(self, loop: Loop) -> None:
        shown = {name: loop.values[name] for name in (loop.trial.metric, "train/loss") if name in loop.values}
        self._bars.update(self._epochs, completed=loop.epoch, values=_line(shown))
        # The bars make way, because the command is about to print the epoch's line.
        self._live.stop()

    def on_end(self, loop: Loop) -> None:
        self._live.stop()


def _line(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in values.items())
