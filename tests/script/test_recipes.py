"""Scripts in four common styles, each in a sweep that is interrupted twice."""

import os
import signal

import pytest

import tune
from tests import preloaded
from tests.script.recipe_checks import RECIPES, check_sweep, write_recipe
from tests.sweeps import Command, journal, newest, sweep_without_ray, wait_for


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("output-"))
    return {path: path.read_bytes() for path in files if "sweeps" not in path.parts}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_every_trial_scores_what_it_does_by_hand_also_after_ctrl_c_and_a_kill(
    shared_ray, tmp_path, name, monkeypatch, capfd
):
    write_recipe(name, project := tmp_path / "my project")
    before = contents(project)
    # In the last launch, and in each of the lab's, the scripts are new processes.
    monkeypatch.setenv(preloaded.SCRIPTS, "" if name == "lab" else "1")
    for kind, epochs, code in (signal.SIGINT, 2, 130), (signal.SIGKILL, 5, -9):
        if (name, kind) == ("lab", signal.SIGINT):  # how a signal reaches a slot is the same for all scripts
            sweep = Command("sweep", "space=space.yaml", "concurrency=1", cwd=project)
        else:
            sweep = sweep_without_ray(project)
        sweep.wait_until(lambda: len(journal(project, "trained")) >= epochs)  # noqa: B023
        os.killpg(sweep.process.pid, kind)
        sweep.finish(code)
        wait_for(lambda: not sweep.processes())  # noqa: B023
    monkeypatch.delenv(preloaded.SCRIPTS)
    monkeypatch.chdir(project)
    tune.run(resume="last", concurrency=2)
    output, warnings = capfd.readouterr()
    # A kill may come before TensorBoard has written the value of a checkpoint. That trial starts again.
    assert all("between a checkpoint and its" in line for line in warnings.splitlines()), warnings
    assert "By hand     python" in output and contents(project) == before
    if name in ("trainer", "lab"):  # they go on from their own checkpoints
        going_on = [event["number"] for event in journal(project, "started") if not event["from_start"]]
        assert len(going_on) > len({*going_on})
    check_sweep(name, newest(project), tmp_path / "by hand")
