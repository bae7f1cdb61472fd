"""A whole launch, with its reruns, its files and its ending. A formula stands in for the workers."""

from tests.simulation import SimulatedBackend
from tests.sweeps import saved_by, space_in
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.reporting.view import View
from tune.storage.record import Record


def launch(folder, curve, *, resume=None, most_jobs=None, retry_failed=False, resumable=False, **settings):
    """Returns the record, and the jobs that were run.

    `curve(params, epoch, seed)` is as in `simulate`. An evaluation reports the checkpoint's own text.
    """
    jobs = []

    def train(job, epoch):
        if not jobs or jobs[-1] is not job:
            if len(jobs) == most_jobs:
                raise KeyboardInterrupt
            jobs.append(job)
        if job.trial.evaluating:
            return {"test/saved_by": float(saved_by(job.files.checkpoint).partition("/")[0])}
        return curve(job.trial.params, epoch, job.trial.seed)

    backend = SimulatedBackend(train, resumable=resumable, checkpoints=True)
    with open_sweep(Request("sweep", space_in(folder, **settings), resume=resume)) as handle:
        run_sweep(handle, backend, View(), retry_failed=retry_failed)
    return Record.as_it_stands(handle.record.folder.path), jobs
