"""Scripts in four common styles, through the real command."""

import os
import signal

import pytest

from tests.script.recipe_checks import NAMES, check_sweep, write_recipe
from tests.sweeps import Command, journal, newest, wait_for


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("output-"))
    return {path: path.read_bytes() for path in files if "sweeps" not in path.parts}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.frameworks] * (n == "trainer")) for n in NAMES]
)
def test_every_trial_scores_what_it_does_by_hand_also_after_ctrl_c_and_a_kill(tmp_path, name):
    write_recipe(name, project := tmp_path / "my project")
    before = contents(project)
    for kind, epochs, code in (signal.SIGINT, 2, 130), (signal.SIGKILL, 5, -9):
        sweep = Command("sweep", "space=space.yaml", "resume=last", "concurrency=1", cwd=project)
        sweep.wait_until(lambda: len(journal(project, "trained")) >= epochs)  # noqa: B023
        os.killpg(sweep.process.pid, kind)
        sweep.finish(code)
        wait_for(lambda: not sweep.processes())  # noqa: B023
    output = Command("sweep", "resume=last", "concurrency=2", cwd=project).finish().output
    assert "Warning" not in output and "By hand     python" in output and contents(project) == before
    if name in ("trainer", "lab"):  # they go on from their own checkpoints
        going_on = [event["number"] for event in journal(project, "started") if not event["from_start"]]
        assert len(going_on) > len({*going_on})
    check_sweep(name, newest(project), tmp_path / "by hand")
