"""Nested bars for epochs and batches, with running means, for a single run on a terminal."""

import time
from collections.abc import Mapping

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tune.loop.state import Loop

_SECONDS_BETWEEN_UPDATES = 0.2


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
