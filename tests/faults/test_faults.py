"""Signals, kills and a full disk, on the command as a user runs it."""

import os
import shlex
import signal
import subprocess
import time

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


def test_killing_each_kind_of_process_costs_nothing(tmp_path):
    counts = Ordeal(tmp_path, workers=2, seed=0).run(["worker", "driver", "mlflow"])
    assert counts.pop("epochs") > 9
    assert counts == dict.fromkeys(counts, 0)


def test_ctrl_c_stops_in_mid_epoch_and_the_printed_command_carries_on(here, store):
    write_project(here, STUCK_IN_EPOCH_3, trials=1, mlflow=True)
    sweep = Command("sweep", "space=space.yaml", cwd=here)
    sweep.wait_until(lambda: len(journal(here, "trained")) == 2)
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
    # A scheduler signals the whole group, so Ray's own processes die at the same time.
    again = Command("sweep", resume, cwd=here)
    again.wait_until(lambda: len(journal(here, "started")) == 2)
    os.killpg(again.process.pid, signal.SIGTERM)
    again.finish(143)
    wait_for(lambda: not again.processes())
    assert (summary(here)["status"], summary(here)["best"]["epochs"]) == ("interrupted", 2)


def test_a_signal_that_ends_rays_node_before_the_rest_of_ray_still_closes_the_sweep(here):
    write_project(here, STUCK_IN_EPOCH_3, trials=1)
    sweep = Command("sweep", "space=space.yaml", cwd=here)
    sweep.wait_until(lambda: len(journal(here, "trained")) == 2)
    (raylet,) = [process for process in sweep.processes() if process.name() == "raylet"]
    raylet.terminate()
    sweep.process.terminate()
    assert "Stopped by SIGTERM" in sweep.finish(143).output
    assert (summary(here)["status"], summary(here)["best"]["epochs"]) == ("interrupted", 2)


def test_a_second_signal_does_not_wait(here):
    write_project(here, "def train(params, trial):\n    signal.pause()", mlflow=False)
    (here / "sitecustomize.py").write_text(
        "import sys, time\n"
        "def hook(event, args):\n"
        "    if event == 'open' and 'summary.json' in str(args[0]):\n"
        "        open('closing', 'w').close(); time.sleep(3600)\n"
        "sys.addaudithook(hook)"
    )
    sweep = Command("sweep", "space=space.yaml", cwd=here, env={"PYTHONPATH": _python_path(here)})
    sweep.wait_until(lambda: journal(here, "launched"))
    sweep.process.send_signal(signal.SIGINT)
    sweep.wait_until((here / "closing").exists)
    time.sleep(0.2)
    sweep.process.send_signal(signal.SIGINT)
    sweep.finish(130)
    wait_for(lambda: not sweep.processes())


def _python_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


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
