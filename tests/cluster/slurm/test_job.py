"""A launch inside a Slurm job, with a formula for the workers and a script for `scontrol`."""

import importlib
import json
import os
import signal
import time
from types import SimpleNamespace

import pytest

from tests.simulation import SimulatedBackend
from tests.sweeps import space_in
from tune.cluster.slurm.job import JobStatus, Share, SlurmJob, job_to_run_on
from tune.cluster.slurm.requeue import stop_time
from tune.config import load_space
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.reporting.view import View
from tune.tracking.address import choose_store

RECORD = """\
JobId={id} JobName=named JobState=FAILED
   JobState={state} Reason=None Dependency=(null)
   Requeue={requeue} Restarts=0 BatchFlag={batch} Reboot=0 ExitCode=0:0
   RunTime=00:00:02 TimeLimit={limit} TimeMin=N/A
   StartTime={start} EndTime={end} Deadline=N/A
   PreemptEligibleTime={start} PreemptTime={preempted}
   JOB_GRES=gpu:7
     Nodes=a[1-2] CPU_IDs=0-3 Mem=4000 GRES=gpu:a100:2(IDX:0,3),gpu:1g.5gb:1(IDX:4)
     Nodes=b CPU_IDs=0 Mem=4000 GRES=gpu:1(IDX:0),nic:2
     Nodes=c CPU_IDs=0 Mem=4000 GRES=
"""
SCONTROL = """\
#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = requeue ]; then echo "$2" >> requeued; kill -TERM $PPID; else cat "job-$4"; fi
"""


def record_of(id="7", left=3600, **fields):
    now = int(time.time())
    usual = {"state": "RUNNING", "requeue": 1, "batch": 1, "limit": "01:00:00", "preempted": "None"}
    return RECORD.format(id=id, **usual | {"start": now - 3600, "end": now + left} | fields)


class Queue:
    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder / "bin", monkeypatch
        self._folder.mkdir()
        (self._folder / "scontrol").write_text(SCONTROL)
        (self._folder / "scontrol").chmod(0o755)
        (self._folder / "requeued").touch()
        monkeypatch.setenv("PATH", f"{self._folder}:{os.environ['PATH']}")
        monkeypatch.setattr(os, "isatty", lambda _: False)
        self.enter("7")

    def enter(self, id):
        self._monkeypatch.setenv("SLURM_JOB_ID", id)
        self.set(id)

    def set(self, id="7", **fields):
        (self._folder / "next").write_text(record_of(id, **fields))
        (self._folder / "next").rename(self._folder / f"job-{id}")

    @property
    def requeued(self):
        return (self._folder / "requeued").read_text().split()


@pytest.fixture
def queue(here, monkeypatch):
    before = signal.getsignal(signal.SIGUSR1)
    yield Queue(here, monkeypatch)
    signal.signal(signal.SIGUSR1, before)


class Workers(SimulatedBackend):
    """After some epochs, `event` happens and a worker is about to fail, as at the end of a job."""

    def __init__(self, event, after):
        super().__init__(self._train, checkpoints=True)
        self._event, self._left = event, after

    def run(self, context):
        self._context = context
        super().run(context)

    def interrupt(self):
        pass

    def _train(self, job, epoch):
        if self._left == 0:
            self._event()
            self._context.before_early_end()
            if self._context.controller.stop_reason:
                raise KeyboardInterrupt
        self._left -= 1
        return 1.0


def launch(folder, event=lambda: None, after=2, resume="last", owns_process=True):
    with open_sweep(Request("sweep", space_in(folder, asha=False), resume=resume)) as handle:
        return run_sweep(handle, Workers(event, after), View(), owns_process=owns_process), handle.record


@pytest.mark.parametrize(
    ("change", "requeued", "said"),
    [
        ({"left": 60}, True, "Stopped before the job's time limit."),
        ({"preempted": 1}, True, "Stopped, because the job is preempted."),
        ({"state": "COMPLETING"}, False, "Slurm is ending the job"),
        ({"state": "COMPLETING", "left": 60, "preempted": 1}, False, "Slurm is ending the job"),
        ({"left": 60, "requeue": 0}, False, "submitted without --requeue"),
        ({"left": 60, "batch": 0}, False, "not a batch job"),
    ],
)
def test_what_slurm_says_stops_the_sweep(queue, here, capsys, change, requeued, said):
    code, record = launch(here, lambda: queue.set(**change))
    assert (code, record.state.status, queue.requeued) == (143, "interrupted", ["7"] * requeued)
    assert said in "".join(capsys.readouterr())


@pytest.mark.parametrize(("kind", "requeued"), [(signal.SIGUSR1, ["7"]), (signal.SIGTERM, [])])
def test_a_warning_signal_requeues_and_that_of_scancel_does_not(queue, here, kind, requeued):
    assert launch(here, lambda: signal.raise_signal(kind))[0] == 143
    assert queue.requeued == requeued


def test_a_job_that_is_cancelled_while_it_closes_stays_cancelled(queue, here):
    def warned_and_cancelled():
        signal.raise_signal(signal.SIGUSR1)
        queue.set(state="COMPLETING")
        time.sleep(0.2)
        signal.raise_signal(signal.SIGTERM)

    code, record = launch(here, warned_and_cancelled)
    assert (code, queue.requeued) == (143, []) and record.folder.summary.exists()


@pytest.mark.parametrize(
    ("change", "exits"),
    [({"left": 60}, True), ({"state": "COMPLETING"}, True), ({"left": 60, "batch": 0}, False)],
)
def test_a_script_ends_with_its_job(queue, here, monkeypatch, change, exits):
    codes = []
    monkeypatch.setattr("tune.driver.run.exit_with_children", codes.append)
    launch(here, lambda: queue.set(**change), owns_process=False)
    assert codes == [143] * exits


def test_a_finished_sweep_is_not_requeued(queue, here):
    assert launch(here)[0] == 0
    queue.set(left=1)
    assert (launch(here)[0], queue.requeued) == (0, [])


def test_a_job_that_gets_no_further_is_not_requeued_for_ever(queue, here, capsys):
    for after, requeues in (0, 1), (2, 2), (0, 2):
        queue.set()
        launch(here, lambda: queue.set(left=60), after)
        assert len(queue.requeued) == requeues
    assert "recorded no epoch in its time" in capsys.readouterr().err


def test_a_command_that_would_start_anew_is_not_requeued(queue, here, capsys):
    launch(here, lambda: queue.set(left=60), resume=None)
    assert not queue.requeued and "without resume=last" in capsys.readouterr().err


@pytest.mark.parametrize(("where", "requeued"), [("script", ["7"]), ("terminal", []), ("notebook", [])])
def test_only_a_jobs_script_is_requeued_whatever_it_has_imported(queue, here, monkeypatch, where, requeued):
    importlib.import_module("ipykernel")
    monkeypatch.setattr(os, "isatty", lambda descriptor: (where, descriptor) == ("terminal", 0))
    if where == "notebook":
        monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    assert launch(here, lambda: queue.set(left=60))[0] == 143
    assert queue.requeued == requeued


def test_each_job_resumes_its_own_sweep(queue, here):
    def folder_of(job):
        queue.enter(job)
        return launch(here, lambda: signal.raise_signal(signal.SIGTERM), after=1)[1].folder.path

    first = folder_of("7")
    queue.set("7", state="PENDING")
    second = folder_of("8")
    assert first != second and (folder_of("7"), folder_of("8")) == (first, second)
    queue.set("8", state="CANCELLED")
    assert folder_of("9") == second
    launches = json.loads((second / "sweep.json").read_text())["launches"]
    assert [launch["slurm_job"] for launch in launches] == ["/8", "/8", "/9"]


def test_a_sweep_goes_on_where_scontrol_fails(queue, here, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "99")
    assert launch(here)[0] == 0


def test_only_the_first_task_of_srun_opens_a_sweep(queue, here, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    monkeypatch.setenv("SLURM_PROCID", "1")
    with pytest.raises(SystemExit) as left:
        launch(here / "out")
    assert left.value.code == 0 and not (here / "out").exists()


def test_ray_address_outranks_the_job(queue, monkeypatch):
    assert job_to_run_on() is None
    monkeypatch.delenv("RAY_ADDRESS")
    assert job_to_run_on().id == "7"


def test_each_sweep_of_a_job_has_its_own_store(queue, here):
    config = load_space(space_in(here, mlflow=True, name="lr"))
    assert choose_store(config, "a" * 32) == (f"sqlite:///{here}/mlruns/lr-aaaaaaaa/mlflow.db", [])
    uri, (warning,) = choose_store(load_space(space_in(here, mlflow={"uri": "sqlite:///all.db"})), "a" * 32)
    assert uri == f"sqlite:///{here}/all.db" and "two jobs" in warning
    server = load_space(space_in(here, mlflow={"uri": "http://localhost:5000"}))
    assert choose_store(server, "a" * 32) == ("http://localhost:5000", [])


def test_the_status_has_each_nodes_gpus_and_ignores_the_jobs_name():
    status = JobStatus.parse(record_of())
    assert (status.state, status.gpus) == ("RUNNING", {"a[1-2]": 3, "b": 1, "c": 0})


@pytest.mark.parametrize(("seconds", "margin"), [(60, 20), (1200, 120), (86400, 300)])
def test_the_margin_fits_the_limit(seconds, margin):
    assert stop_time(JobStatus.parse(record_of(start=1000, end=1000 + seconds))) == 1000 + seconds - margin
    assert stop_time(JobStatus.parse(record_of(limit="UNLIMITED"))) is None


@pytest.mark.parametrize(
    ("variables", "share", "is_all_here"),
    [
        ("JOB_NUM_NODES=1 CPUS_ON_NODE=4 MEM_PER_CPU=100", Share(4, 0, 400 * 2**20), True),
        ("JOB_NUM_NODES=2 CPUS_ON_NODE=2 JOB_GPUS=1,3 MEM_PER_GPU=8", Share(2, 2, 16 * 2**20), False),
        ("JOB_NUM_NODES=2 STEP_ID=3 STEP_NUM_TASKS=1 GPUS_ON_NODE=1 MEM_PER_NODE=0", Share(1, 1, None), True),
        ("JOB_NUM_NODES=1 STEP_ID=0 STEP_NUM_TASKS=4 CPUS_ON_NODE=4", Share(4, 0, None), False),
        ("JOB_NUM_NODES=2 STEP_ID=4294967290 STEP_NUM_TASKS=1", Share(1, 0, None), False),
    ],
)
def test_what_a_process_has_of_its_job(variables, share, is_all_here):
    job = SlurmJob("7", dict(f"SLURM_{pair}".split("=") for pair in variables.split()))
    assert (job.share, job.is_all_here) == (share, is_all_here)
