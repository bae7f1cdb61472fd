"""A file system that refuses every lock, as Lustre does when it is mounted without `flock`."""

import errno
import fcntl
import os
import socket
import subprocess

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


def test_a_claim_keeps_a_second_writer_out(tmp_path):
    lock = tmp_path / "lock"
    with locks.holding(lock, patience=0):
        assert locks.is_held(lock)
        with pytest.raises(locks.Busy, match=f"process {os.getpid()} on"), locks.holding(lock, patience=0):
            pass
        assert locks.is_held(lock)
    assert not locks.is_held(lock)


def test_the_claim_of_a_lost_node_is_waited_out(tmp_path, monkeypatch):
    (tmp_path / "lock").touch()
    (claim := tmp_path / "lock.claim").write_text("process 1 on elsewhere")
    assert locks.is_held(tmp_path / "lock")
    monkeypatch.setattr(locks, "SECONDS_TO_LAPSE", 0.3)
    with locks.holding(tmp_path / "lock", patience=0):
        assert claim.read_text().endswith(socket.gethostname())


def test_the_claim_of_a_process_that_died_here_is_void(tmp_path):
    with subprocess.Popen(["true"]) as dead:
        (tmp_path / "lock").touch()
    (tmp_path / "lock.claim").write_text(f"process {dead.pid} on {socket.gethostname()}")
    assert not locks.is_held(tmp_path / "lock")


def test_a_sweep_runs_and_resumes(tmp_path):
    simulate(tmp_path, lambda params, epoch: params["x"], crash_after=5)
    record = simulate(tmp_path, lambda params, epoch: params["x"], resume="last")
    assert record.state.status == "completed" and len(record.header.launches) == 2


def test_a_job_does_without_sqlite(here, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    uri, (warning,) = choose_store(load_space(space_in(here, mlflow=True)), "a" * 32)
    assert uri is None and "tune.report" in warning
