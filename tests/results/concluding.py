"""A whole launch, with its reruns, its files and its ending. A formula stands in for the workers."""

from functools import partial

from tests.sweeps import _work, space_in
from tune.driver.conduct import conduct
from tune.driver.opening import Request, open_sweep
from tune.messages import Exited
from tune.record.record import Record
from tune.terminal.view import View


class Formula:
    """`curve(params, epoch, seed)` is as in `simulate`. An evaluation reports the checkpoint's own text."""

    def __init__(self, curve, most_jobs, whole):
        self._curve, self._most_jobs, self._whole, self.jobs = curve, most_jobs, whole, []

    def run(self, launching):
        launching.begin()
        referee = launching.referee
        referee._shortcuts.trust_resume()  # a formula has no state to lose
        while job := referee.start(slot=0):
            if len(self.jobs) == self._most_jobs:
                raise KeyboardInterrupt
            self.jobs.append(job)
            if job.evaluating:
                values = {"test/saved_by": float(job.checkpoint.read_text().partition("/")[0])}
                referee.conclude(job.number, [Exited("returned", values=values)])
            else:
                list(_work(referee, job, partial(self._with_seed, job.seed), self._whole))

    def _with_seed(self, seed, params, epoch):
        return self._curve(params, epoch, seed)

    def interrupt(self):
        pass


def launch(folder, curve, *, resume=None, most_jobs=None, retry_failed=False, whole=False, **settings):
    """Returns the record, and the jobs that were run."""
    engine = Formula(curve, most_jobs, whole)
    with open_sweep(Request("sweep", space_in(folder, **settings), resume=resume)) as opened:
        conduct(opened, engine, View(), retry_failed=retry_failed)
    return Record.as_it_stands(opened.record.folder.path), engine.jobs
