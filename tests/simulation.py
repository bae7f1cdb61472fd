"""The simulated backend, with what a real trial can do besides: fail, reject, evaluate and save."""

import zipfile

from tune.backends import simulated
from tune.protocol.messages import Exited


class Reject(Exception):
    """Raised by a curve in place of `trial.reject`."""


class SimulatedBackend(simulated.SimulatedBackend):
    """An ArithmeticError or a LookupError from the curve fails the trial.

    With `checkpoints`, each epoch writes a zip file, as torch does. Its comment is "trial/epoch".
    """

    def __init__(self, curve, slots=1, resumable=True, checkpoints=False):
        def result(job, epoch):
            try:
                values = curve(job, epoch)
            except Reject as reason:
                return Exited("rejected", error=str(reason))
            except (ArithmeticError, LookupError) as error:
                return Exited("raised", error=repr(error), traceback="Traceback ...")
            return Exited("returned", values=dict(values)) if job.trial.evaluating else values

        super().__init__(result, slots, resumable)
        self._checkpoints = checkpoints

    def save(self, job, epoch):
        if self._checkpoints:
            (path := job.files.folder.epoch_checkpoint(epoch)).parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(path, "w") as file:
                file.comment = f"{job.trial.number}/{epoch}".encode()
        return self._checkpoints

    def run(self, context):
        context.begin()
        self.run_all(context.controller)

    def interrupt(self):
        raise KeyboardInterrupt
