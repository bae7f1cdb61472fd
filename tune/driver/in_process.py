"""The engine for `tune.train` on one worker: no Ray and no thread, so a debugger works."""

import sys

from tune.driver.conduct import Launching
from tune.driver.referee import Referee
from tune.messages import Exited, Message
from tune.shipping.runtime import provide


class _DirectLink:
    def __init__(self, referee: Referee, number: int) -> None:
        self._referee, self._number = referee, number
        self._verdict = True

    def send(self, message: Message) -> None:
        if isinstance(message, Exited):
            self._referee.conclude(self._number, [message])
        else:
            self._verdict = self._referee.hear(self._number, message) is not False

    def verdict(self) -> bool:
        return self._verdict

    def halted(self) -> bool:
        self._referee.check_budget()
        return self._referee.ending is not None


class InProcessEngine:
    def __init__(self, device: str | None = None) -> None:
        self._device = device
        self._running = False

    def run(self, launching: Launching) -> None:
        self._running = True
        try:
            provide(launching.referee.space.runtime)
            from tune.trial import Team, attempt
            from tune.trial.devices import choose_device

            team = Team(choose_device(self._device))
            launching.begin()
            launching.view.note(f"Running in this process, on {team.device}.")
            del sys.argv[1:]
            while job := launching.referee.start(slot=0):
                attempt(job, team, _DirectLink(launching.referee, job.number), reraise=True)
        finally:
            self._running = False

    def interrupt(self) -> None:
        if self._running:
            raise KeyboardInterrupt
