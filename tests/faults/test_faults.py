"""Signals, kills and a full disk, on the command as a user runs it."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
from mlflow import MlflowClient

from tests.faults.suite import Ordeal
from tests.sweeps import Command, journal, newest, summary, wait_for, write_project

pytestmark = pytest.mark.slow

STUCK_IN_EPOCH_3 = """
    def train(params, trial):
        trial.keep(model=nn.Linear(1, 1))
        for epoch in trial.epochs():
            while epoch == 3 and not Path("go").exists():
                time.sleep(0.1)
            trial.report({"score": params["x"]})
    """

# Undoes what the tests set for themselves. With this interface's name, gloo would not start at all.
ON_THE_NETWORK = {"GLOO_SOCKET_IFNAME": "elsewhere0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
ON_ONE_CPU = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] if sys.platform == "linux" else []


def test_killing_each_kind_of_process_costs_nothing(tmp_path):
    costs, features = Ordeal(tmp_path, workers=2, seed=0).run(["worker", "steered_driver", "mlflow"])
    assert costs.pop("epochs") > 9 and all(features.values()), features
    assert costs == dict.fromkeys(costs, 0)


@pytest.mark.fresh
def test_ctrl_c_stops_in_mid_epoch_and_the_printed_command_carries_on(here, store):
    write_project(here, STUCK_IN_EPOCH_3, trials=1, mlflow=True)
    sweep = Command("sweep", "space=space.yaml", cwd=here, env=ON_THE_NETWORK)
    sweep.wait_until(lambda: len(journal(here, "trained")) == 2)
    assert sweep.listeners().keys() == {"127.0.0.1"}
    assert "is in use by process" in Command("sweep", "resume=last", cwd=here).finish(2).output
    assert "running" in Command("report", f"sweep={newest(here)}", cwd=here).finish().output

    os.killpg(sweep.process.pid, signal.SIGINT)
    output = sweep.finish(130).output
    wait_for(lambda: not sweep.processes())
    assert "Traceback" not in output
    assert [summary(here)["status"], summary(here)["trials"][0]["status"]] == ["interrupted"] * 2
    assert [run.info.status for run in MlflowClient(store).search_runs(["1"])] == ["KILLED"] * 2

    *label, resume = shlex.split(output.splitlines()[-1])
    assert label == ["Resume", "python", "-m", "tune.sweep"]
    again = Command("sweep", resume, cwd=here, prefix=ON_ONE_CPU)
    again.wait_until(lambda: len(journal(here, "started")) == 2)
    assert "1 trial at a time" in again.output or not ON_ONE_CPU
    # `timeout` and shells signal the whole group, which must not end Ray before the sweep is closed.
    group = again.process.pid
    assert [one.pid for one in again.processes() if _group_of(one) == group] == [group]
    os.killpg(again.process.pid, signal.SIGTERM)
    again.finish(143)
    wait_for(lambda: not again.processes())
    assert (summary(here)["status"], summary(here)["best"]["epochs"]) == ("interrupted", 2)


@pytest.mark.fresh
def test_a_signal_to_each_process_that_ends_rays_node_first_still_closes_the_sweep(here):
    write_project(here, STUCK_IN_EPOCH_3, trials=1)
    sweep = Command("sweep", "space=space.yaml", cwd=here)
    sweep.wait_until(lambda: len(journal(here, "trained")) == 2)
    processes = sweep.processes()
    (raylet,) = [process for process in processes if process.name() == "raylet"]
    raylet.terminate()
    sweep.process.terminate()
    for process in processes:
        if process.pid not in (raylet.pid, sweep.process.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
    assert "Stopped by SIGTERM" in sweep.finish(143).output
    wait_for(lambda: not sweep.processes())
    assert (summary(here)["status"], summary(here)["best"]["epochs"]) == ("interrupted", 2)


@pytest.mark.fresh
def test_two_workers_in_a_long_tmpdir_listen_on_loopback_and_stop_though_ray_does_not_answer(here):
    loading = "list(torch.utils.data.DataLoader(torch.ones(1), num_workers=1)); trial.keep"
    resources = {"workers": 2, "cpus": 0.5, "gpus": 0}
    write_project(here, STUCK_IN_EPOCH_3.replace("trial.keep", loading), trials=1, resources=resources)
    (temporary := here / ("long" * 30)).mkdir()
    # As in a script of the user's that imports Ray first.
    script = "import ray, runpy, sys; del sys.argv[1:4]; runpy.run_module('tune.sweep', run_name='__main__')"
    env = ON_THE_NETWORK | {"TMPDIR": str(temporary), "HOME": os.devnull}  # nothing can be written there
    sweep = Command(
        "sweep", "space=space.yaml", cwd=here, env=env, prefix=[sys.executable, "-c", script], python=""
    )
    sweep.wait_until(lambda: len(journal(here, "trained")) == 2)
    listeners = sweep.listeners()
    assert listeners.keys() == {"127.0.0.1"} and {"raylet", "gcs_server"} < listeners["127.0.0.1"]
    assert (temporary / "ray").is_dir()

    (head,) = [process for process in sweep.processes() if process.name() == "gcs_server"]
    head.suspend()
    time.sleep(6.5)  # by now the driver asks it for the nodes
    os.killpg(sweep.process.pid, signal.SIGHUP)
    assert "Stopped by SIGHUP" in sweep.finish(129, timeout=50).output
    assert (summary(here)["status"], summary(here)["best"]["epochs"]) == ("interrupted", 2)
    wait_for(lambda: not sweep.processes())


@pytest.mark.fresh
def test_a_single_run_closes_with_its_terminal_and_keeps_secrets_out_of_its_error(here, store):
    leak = """
            if epoch == 3:
                print("using", os.environ["OPENAI_KEY"], file=open(trial.folder.parent / "log.txt", "a"))
                raise RuntimeError([os.environ[name] for name in ("HF_TOKEN", "PGPASSWORD", "OPENAI_KEY")])
            trial.report"""
    write_project(here, STUCK_IN_EPOCH_3.replace("\n            trial.report", leak), mlflow=True)
    env = {name: f"made-up-{len(name)}" for name in ("HF_TOKEN", "PGPASSWORD", "OPENAI_KEY")}
    env["POSTGRES_PASSWORD"] = "mlflow"
    ours, theirs = os.openpty()
    attach = ["sh", "-c", f'exec "$@" <>{os.ttyname(theirs)} >&0 2>&0', "sh"]
    run = Command("train", "space=space.yaml", cwd=here, env=env, prefix=attach)
    run.wait_until(lambda: len(journal(here, "trained")) == 2)
    os.close(theirs)
    os.close(ours)
    run.finish(129)
    assert (summary(here)["status"], summary(here)["reason"]) == ("interrupted", "Stopped by SIGHUP.")

    (here / "go").touch()
    output = Command("train", "resume=last", cwd=here, env=env).finish(1).output
    assert "Traceback" in output and "['***', '***', '***']" in output and "tune.ui" in output
    assert "mlflow.db" in (newest(here) / "sweep.json").read_text()  # although a password is that word
    assert "using *****" in next(here.glob("mlruns/*/artifacts/log.txt")).read_text()
    assert [path for path in here.rglob("*") if path.is_file() and b"made-up" in path.read_bytes()] == []


def _group_of(process):
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(process.pid)


SLOW_TO_CLOSE = """
import runpy, sys, time

def hook(event, args):
    if event == "open" and "summary.json" in str(args[0]):
        open("closing", "w").close()
        time.sleep(3600)

sys.addaudithook(hook)
runpy.run_module("tune.sweep", run_name="__main__")
# with Ray preloaded"""


def test_a_second_signal_does_not_wait(here):
    write_project(here, "def train(params, trial):\n    signal.pause()", mlflow=False)
    sweep = Command("-c", SLOW_TO_CLOSE, "space=space.yaml", cwd=here, program=sys.executable)
    sweep.wait_until(lambda: journal(here, "launched"))
    sweep.process.send_signal(signal.SIGINT)
    sweep.wait_until((here / "closing").exists)
    time.sleep(0.2)
    sweep.process.send_signal(signal.SIGINT)
    sweep.finish(130)
    wait_for(lambda: not sweep.processes())


@pytest.mark.parametrize("fills", ["checkpoint", "journal"])
def test_a_full_disk_stops_the_sweep_and_it_can_be_resumed(shared_ray, here, capfd, fills):
    import tune

    (here / "sweeps").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "none", here / "sweeps"], check=False
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    code = """
        def train(params, trial):
            if params["fills"] == "checkpoint":
                trial.keep(model=nn.Linear(100, 100))
            for epoch in trial.epochs():
                if epoch == 3 and not Path("filled").exists():
                    Path("filled").touch()
                    journal = trial.folder.parents[2] / "journal.jsonl"
                    while journal.read_text().count('"trained"') < 2:
                        time.sleep(0.1)
                    os.system("cat /dev/zero > sweeps/filler 2>/dev/null")
                trial.report({"score": epoch, **{f"metric {i}": i for i in range(500)}})
        """
    try:
        result = tune.run(write_project(here, code, {"fills": fills}, epochs=5, trials=1, asha=False))
        assert "The disk is full" in capfd.readouterr().out
        assert (result.best.status, result.best.epochs) == ("interrupted", 2)
        (here / "sweeps" / "filler").unlink()
        assert tune.run(resume="last").best.curves["score"] == {epoch: epoch for epoch in range(1, 6)}
        assert not list(here.rglob("*.partial"))
    finally:
        subprocess.run(["umount", "--lazy", here / "sweeps"], check=True)
