"""Sends step metrics in batches."""

import time
from collections.abc import Mapping

from tune.messages import Link, StepsLogged
from tune.trial.tally import Number

_SECONDS_BETWEEN_BATCHES = 2.0


class Steps:
    def __init__(self, link: Link, active: bool) -> None:
        self._link, self._active = link, active
        self._points: list[tuple[str, int, Number]] = []
        self._sent_at = time.monotonic()

    def add(self, values: Mapping[str, Number], step: int) -> None:
        if self._active:
            self._points += [(name, step, value) for name, value in values.items()]
            if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_BATCHES:
                self.flush()

    def flush(self) -> None:
        if self._points:
            self._link.send(StepsLogged([(name, step, float(value)) for name, step, value in self._points]))
        self._points, self._sent_at = [], time.monotonic()
