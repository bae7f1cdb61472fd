"""A whole launch, with its reruns, its files and its ending. A formula stands in for the workers."""

from functools import partial

from tests.sweeps import _work, space_in
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.protocol import Exited
from tune.reporting.view import View
from tune.storage.record import Record


class Formula:
    """`curve(params, epoch, seed)` is as in `simulate`. An evaluation reports the checkpoint's own text."""

    def __init__(self, curve, most_jobs, resumable):
        self._curve, self._most_jobs, self._whole, self.jobs = curve, most_jobs, resumable, []

    def run(self, context):
        context.begin()
        controller = context.controller
        controller._shortcuts.trust_resume()  # a formula has no state to lose
        while job := controller.start(slot=0):
            if len(self.jobs) == self._most_jobs:
                raise KeyboardInterrupt
            self.jobs.append(job)
            if job.evaluating:
                values = {"test/saved_by": float(job.checkpoint.read_text().partition("/")[0])}
                controller.on_trial_exit(job.number, [Exited("returned", values=values)])
            else:
                list(_work(controller, job, partial(self._with_seed, job.seed), self._whole))

    def _with_seed(self, seed, params, epoch):
        return self._curve(params, epoch, seed)

    def interrupt(self):
        pass


def launch(folder, curve, *, resume=None, most_jobs=None, retry_failed=False, resumable=False, **settings):
    """Returns the record, and the jobs that were run."""
    executor = Formula(curve, most_jobs, resumable)
    with open_sweep(Request("sweep", space_in(folder, **settings), resume=resume)) as handle:
        run_sweep(handle, executor, View(), retry_failed=retry_failed)
    return Record.as_it_stands(handle.record.folder.path), executor.jobs
