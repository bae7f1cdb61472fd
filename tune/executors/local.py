"""The executor for `tune.train` on one worker: no Ray and no thread, so a debugger works."""

import sys

from tune.driver.reruns import AnyController
from tune.driver.run import RunContext
from tune.driver.signals import Interrupted
from tune.packaging.runtime import provide
from tune.protocol import Decision, Exited, Message


class _DirectChannel:
    def __init__(self, controller: AnyController, number: int) -> None:
        self._controller, self._number = controller, number

    def send(self, message: Message) -> None:
        if isinstance(message, Exited):
            self._controller.on_trial_exit(self._number, [message])
        else:
            self._controller.on_message(self._number, message)

    def decision(self) -> Decision:
        return self._controller.decide(self._number)

    def halted(self) -> bool:
        self._controller.check_budget()
        return self._controller.stop_reason is not None


class LocalExecutor:
    """Runs jobs one after another in the calling thread."""

    def __init__(self, device: str | None = None) -> None:
        self._device = device
        self._running = False

    def run(self, context: RunContext) -> None:
        self._running = True
        try:
            provide(context.controller.config.runtime)
            from tune.trial import DistContext, attempt
            from tune.trial.devices import choose_device

            dist_context = DistContext(choose_device(self._device))
            context.begin()
            context.view.note(f"Running in this process, on {dist_context.device}.")
            del sys.argv[1:]
            while job := context.controller.start(slot=0):
                attempt(job, dist_context, _DirectChannel(context.controller, job.number), reraise=True)
        finally:
            self._running = False

    def interrupt(self) -> None:
        if self._running:
            raise Interrupted
