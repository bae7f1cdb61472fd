"""The executor for `tune.train` on one worker: no Ray and no thread, so a debugger works."""

from tune.driver.reruns import AnyController
from tune.driver.run import RunContext
from tune.driver.signals import Interrupted
from tune.packaging.runtime import provide
from tune.protocol import Decision, Exited, Message


class DirectChannel:
    """Passes a job's messages straight to the controller."""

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
        return self._controller.is_to_halt(self._number)


class LocalExecutor:
    """Runs jobs one after another in the calling thread. Only the first runs in this process."""

    def __init__(self, device: str | None = None) -> None:
        self._device = device
        self._running = False

    def run(self, context: RunContext) -> None:
        self._running = True
        try:
            provide(context.controller.config.runtime)
            from tune.trial.devices import choose_device
            from tune.worker.local import local_runner

            device, controller = choose_device(self._device), context.controller
            context.begin()
            context.view.note(f"Running in this process, on {device}.")
            if job := controller.start(slot=0):
                with local_runner(job, device, reraise=True) as run:
                    while job:
                        run(job, DirectChannel(controller, job.number))
                        job = controller.start(slot=0)
        finally:
            self._running = False

    def interrupt(self) -> None:
        if self._running:
            raise Interrupted
