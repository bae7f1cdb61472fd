"""A file system that refuses every lock, as Lustre does when it is mounted without `flock`."""

import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

from tests.sweeps import simulate, space_in
from tune.config import load_space
from tune.storage import locks
from tune.tracking.address import choose_store


@pytest.fixture(autouse=True)
def no_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_RENEWALS", 0.05)


def test_a_lease_keeps_a_second_writer_out(tmp_path):
    lock = tmp_path / "lock"
    with locks.holding(lock, patience=0):
        assert locks.is_held(lock)
        with pytest.raises(locks.Busy, match=f"process {os.getpid()} on"), locks.holding(lock, patience=0):
            pass
        assert locks.is_held(lock)
    assert not locks.is_held(lock)


def holder_of(lock):
    """Another process, which has taken the lease as a driver does."""
    code = (
        "import sys, time, pathlib; from tune.storage import locks; locks._try_lock = lambda *_: None\n"
        f"locks.SECONDS_TO_LAPSE, locks.SECONDS_BETWEEN_RENEWALS = {locks.SECONDS_TO_LAPSE}, 0.05\n"
        "with locks.holding(pathlib.Path(sys.argv[1]), 0): print(flush=True); time.sleep(60)"
    )
    process = subprocess.Popen([sys.executable, "-c", code, lock], stdout=subprocess.PIPE)
    with process.stdout:
        process.stdout.readline()
    assert locks.is_held(lock)
    return process


def test_a_lease_that_is_no_longer_renewed_is_waited_out(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "SECONDS_TO_LAPSE", 2.0)
    with holder_of(lock := tmp_path / "lock") as lost:
        try:
            lost.send_signal(signal.SIGSTOP)
            os.waitpid(lost.pid, os.WUNTRACED)
            with locks.holding(lock, patience=0):
                assert locks._lease_for(lock).owner.pid == os.getpid()
        finally:
            lost.kill()


def test_the_lease_of_a_process_that_died_here_is_void(tmp_path):
    with holder_of(tmp_path / "lock") as holder:
        holder.kill()
    assert not locks.is_held(tmp_path / "lock")


def test_a_sweep_runs_and_resumes(tmp_path):
    simulate(tmp_path, lambda params, epoch: params["x"], crash_after=5)
    record = simulate(tmp_path, lambda params, epoch: params["x"], resume="last")
    assert record.state.status == "completed" and len(record.header.launches) == 2


def test_a_job_does_without_sqlite(here, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    uri, (warning,) = choose_store(load_space(space_in(here, mlflow=True)), "a" * 32)
    assert uri is None and "tune.report" in warning
