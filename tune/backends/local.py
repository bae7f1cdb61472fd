"""The backend for `tune.train` on one worker: no Ray and no thread, so a debugger works."""

from tune.driver.attempts import Attempt
from tune.driver.controller import Controller
from tune.driver.run import RunContext
from tune.driver.signals import Interrupted
from tune.packaging.runtime import provide
from tune.protocol.messages import Channel, Decision, Exited, Message


class DirectChannel(Channel):
    """Passes an attempt's messages straight to the driver."""

    def __init__(self, controller: Controller, attempt: Attempt) -> None:
        self._controller, self._attempt = controller, attempt

    def send(self, message: Message) -> None:
        if isinstance(message, Exited):
            self._controller.on_exit(self._attempt, [message])
        else:
            self._attempt.on_message(message)

    def decision(self) -> Decision:
        return self._attempt.decide()

    def halted(self) -> bool:
        self._controller.search.check_budget()
        return self._controller.is_to_halt(self._attempt)


class LocalBackend:
    """Runs jobs one after another in the calling thread. Only the first runs in this process."""

    def __init__(self, device: str | None = None) -> None:
        self._device = device
        self._running = False

    def run(self, context: RunContext) -> None:
        self._running = True
        try:
            provide(context.controller.record.config.runtime)
            from tune.worker.devices import choose_device
            from tune.worker.local import local_runner

            device, controller = choose_device(self._device), context.controller
            context.begin()
            context.view.note(f"Running in this process, on {device}.")
            if attempt := controller.start(slot=0):
                with local_runner(attempt.job.program, device, reraise=True) as run:
                    while attempt:
                        run(attempt.job, DirectChannel(controller, attempt))
                        attempt = controller.start(slot=0)
        finally:
            self._running = False

    def interrupt(self) -> None:
        if self._running:
            raise Interrupted
