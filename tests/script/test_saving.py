"""The files of the score, and going on from a script's own checkpoint."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest

from tests.script.projects import files_in, sweep
from tests.sweeps import journal
from tune.backends.local import DirectChannel, LocalBackend
from tune.backends.ray.file_server import start_file_server
from tune.backends.ray.file_sync import FileSync
from tune.distributed.context import DistContext
from tune.packaging.snapshot import Snapshot
from tune.protocol.messages import Exited, FilesSaved
from tune.script.timeline import Mark, Save, Timeline
from tune.storage.script_files import Evaluated
from tune.worker.attempt import attempt

pytestmark = pytest.mark.slow

LOOP = """
best = -9
for epoch in range(1, 7):
    score = x - abs(epoch - 3)
    {}
"""
PRINT = "print(f'epoch {epoch} score={score}')"
SAVE = "Path('model').write_text(str(epoch))"
SAVES = {
    "in place": SAVE,
    "by a rename": "Path('tmp').write_text(str(epoch)); os.replace('tmp', 'model')",
    "with a spare": "epoch > 1 and os.replace('model', 'spare'); " + SAVE,
    "numbered": "Path(f'model{epoch}').write_text(str(epoch)); epoch > 1 and os.remove(f'model{epoch - 1}')",
    "only the best": "score > best and " + SAVE + "; best = max(best, score)",
    "in its folder": "Path(sys.argv[1], 'model').write_text(str(epoch))",
}


def named(capsys, here):
    """The folder that the ending names, and what it says of that."""
    folder, said = re.search(r"Files +(.*)\n((?: {12}.*\n)*)", capsys.readouterr().out).groups()
    return here / folder, " ".join(said.split())


@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize("how", SAVES)
def test_the_files_are_those_of_the_scored_epoch(here, watched, capsys, how, saves_first):
    steps = [*[SAVES[how], PRINT][:: 1 if saves_first else -1], "open('log', 'a').write('.')"]
    sweep(LOOP.format("; ".join(steps)), trials=1, epochs=6, command="python fit.py ${trial.folder} ${args}")
    folder, _ = named(capsys, here)
    assert [path.read_text() for path in folder.glob("model*")] == ["3"] and (
        folder / "log"
    ).read_text() == "......"
    assert not (folder / "tmp").exists() and not (folder.parent / "saved").exists()


def test_each_file_goes_by_its_own_order(here, watched, capsys):
    sweep(LOOP.format(f"{SAVE}; {PRINT}; Path('after').write_text(str(epoch))"), trials=1, epochs=6)
    folder, said = named(capsys, here)
    assert (
        files_in(folder) == {"model": "3", "after": "3"}
        and said == "Saved with the scored epoch, 3: after, model."
    )
    assert files_in(folder.parent / "files") == {"model": "6", "after": "6"}


@pytest.mark.parametrize("saves_first", [False, True])
def test_with_epochs_that_take_time_a_save_at_the_start_misleads_nothing(
    here, either_way, capsys, saves_first
):
    steps = ["time.sleep(0.7)", *[SAVE, PRINT][:: 1 if saves_first else -1]]
    sweep(
        "Path('model').write_text('0')" + LOOP.format("; ".join(steps)).replace("7):", "5):"),
        trials=1,
        epochs=4,
    )
    folder, said = named(capsys, here)
    assert files_in(folder) == {"model": "3"}, said


def test_what_was_saved_only_at_the_end_comes_with_its_own_score(here, watched, capsys):
    sweep(LOOP.format(PRINT) + SAVE, trials=1, epochs=6, params={"x": 0})
    said = (
        "The command saved nothing with the scored epoch, 3. Saved with epoch 6, whose score was -3: model."
    )
    assert named(capsys, here)[1].replace(".0000", "") == said


def test_a_stopped_trial_is_given_the_time_to_save(here, watched):
    code = LOOP.format(f"{PRINT}; {SAVE}; time.sleep(0.2)")
    result = sweep(code, sampler="grid", params={"x": {"choice": [9, 1]}}, epochs=6, asha=True)
    assert (result.trials[1].status, files_in(result.trials[1].folder / "files")) == (
        "stopped",
        {"model": "1"},
    )


@pytest.mark.parametrize(
    ("since", "until", "expected"), [(0.1, 60, 1), (60, 0.1, 2), (30, 20, None), (10, 50, 1)], ids=range(4)
)
def test_a_save_belongs_to_the_evaluation_that_is_close(since, until, expected):
    timeline, save = Timeline(0, is_exact=True), Save("model", 1, 100 + since, 100 + since, 105 + since)
    timeline.add_save(save)
    for epoch, time in (1, 100), (2, 105 + since + until), (3, 300):
        timeline.add_mark(Mark(Evaluated(epoch - 1, epoch, 0.0), time))
    timeline.place()
    assert (timeline.saved_with(save) or Evaluated(0, None, 0)).epoch == expected


@pytest.mark.parametrize("saves_first", [True, False])
def test_order_counts_for_more_than_nearness(saves_first):
    """Training takes a second, and the evaluation or what follows it a minute."""
    timeline = Timeline(0, is_exact=True)
    saves = [Save("model", epoch, *[61 * epoch + (-60 if saves_first else 60)] * 3) for epoch in (1, 2, 3)]
    for epoch, save in enumerate(saves, 1):
        timeline.add_save(save)
        timeline.add_mark(Mark(Evaluated(epoch - 1, epoch, 0.0), 61 * epoch))
    timeline.close()
    assert [timeline.saved_with(save).epoch for save in saves] == [1, 2, 3]


RESUMES = """
state = json.load(open("state.json")) if "resume" in args else {{"step": 0, "weight": 0}}
if not os.environ.get("TUNE_WATCH"):
    os.listdir("plots") if "resume" in args else os.mkdir("plots")
open(os.environ["CALLS"], "a").write(f"{{x}} {{state['step']}}\\n")
for step in range(state["step"] + 1, 13):
    state = {{"step": step, "weight": state["weight"] + x + {noise}}}
    if step % 2 == 0:
        print({line})
    if step % {every} == 0:
        json.dump(state, open("state.json", "w"))
    if step == {held} and not os.path.exists(os.environ["CALLS"] + "-held"):
        open(os.environ["CALLS"] + "-held", "w")
        time.sleep(0.4)
        {torn}
        os.kill({driver}, 2)
        time.sleep(600)
"""
LINE = "f\"step {step} score={state['weight']}\""


@pytest.fixture
def interrupted(here, monkeypatch, tmp_path_factory):
    """Sweeps a script that sends Ctrl-C at a step, and resumes. Gives the trial, and each start's step."""
    calls = tmp_path_factory.mktemp("outside") / "calls"
    monkeypatch.setenv("CALLS", str(calls))

    def run(held, every, noise=0, line=LINE, torn="pass", **settings):
        code = RESUMES.format(held=held, every=every, noise=noise, line=line, torn=torn, driver=os.getpid())
        space = {"trials": 1, "epochs": 6, "params": {"x": 1}, "resume_args": ["--resume"]} | settings
        assert sweep(code, **space).status == "interrupted"
        (trial,) = sweep().trials
        assert trial.status == "completed"
        return trial, [int(line.split()[1]) for line in calls.read_text().splitlines()]

    return run


@pytest.mark.parametrize(
    ("held", "every", "start"), [(10, 5, 10), (9, 5, 5), (3, 1, 3), (12, 4, 12), (4, 6, 0)], ids=range(5)
)
@pytest.mark.parametrize("step", [None, {"name": "step", "total": 12}], ids=["counted", "step"])
def test_an_interrupted_script_goes_on_from_its_checkpoint(
    interrupted, watched, here, held, every, start, step
):
    trial, starts = interrupted(held, every, step=step)
    assert starts == [0, start] and [*trial.curves["score"].values()] == [2, 4, 6, 8, 10, 12]
    assert bool(journal(here, "replaced")) == (start == 0)


def test_it_goes_on_where_it_is_not_watched_too(interrupted, monkeypatch):
    monkeypatch.setenv("TUNE_WATCH", "0")
    trial, starts = interrupted(9, 5, torn="time.sleep(0.5)")
    assert starts == [0, 5] and [*trial.curves["score"].values()] == [2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize(("held", "every"), [(8, 4), (10, 4)])
def test_with_no_counter_its_files_tell_where(interrupted, watched, held, every):
    trial, starts = interrupted(held, every, line="f\"score={state['weight']}\"")
    assert starts == [0, 8] and [*trial.curves["score"].values()] == [2, 4, 6, 8, 10, 12]


SAVES_FIRST = """
first = json.load(open("state.json")) + 1 if "resume" in args else 1
open(os.environ["CALLS"], "a").write(f"{{first}} ")
for epoch in range(first, 5):
    time.sleep(0.1)
    with open("state.json", "w") as file:
        json.dump(epoch, file)
    if epoch == {held} and not os.path.exists(os.environ["CALLS"] + "-held"):
        open(os.environ["CALLS"] + "-held", "w")
        time.sleep(0.4)
        os.kill({driver}, 2)
        time.sleep(600)
    print(f"epoch {{epoch}} score={{epoch}}")
"""


@pytest.mark.parametrize("held", [1, 2, 4])
def test_an_interruption_between_a_save_and_its_evaluation_loses_no_value(
    watched, here, monkeypatch, tmp_path_factory, held
):
    monkeypatch.setenv("CALLS", str(calls := tmp_path_factory.mktemp("outside") / "calls"))
    space = {"trials": 1, "epochs": 4, "params": {"x": 1}, "resume_args": ["--resume"]}
    assert sweep(SAVES_FIRST.format(held=held, driver=os.getpid()), **space).status == "interrupted"
    (trial,) = sweep().trials
    assert [*trial.curves["score"].values()] == [1, 2, 3, 4] and calls.read_text() == f"1 {held} "
    assert (trial.folder / "files/state.json").read_text() == "4"


def test_epochs_that_are_trained_again_replace_their_values(interrupted, watched, here):
    trial, _ = interrupted(9, 5, noise="('resume' in args)")
    assert [*trial.curves["score"].values()] == [2, 4, 7, 11, 15, 19] and len(journal(here, "replaced")) == 1
    assert json.loads((trial.folder / "files/state.json").read_text()) == {"step": 10, "weight": 15}


def test_a_script_that_counts_from_1_again_starts_again(interrupted, watched, capsys):
    line = "f\"epoch {step // 2 - 4 * ('resume' in args)} score={state['weight']}\""
    trial, starts = interrupted(8, 4, line=line)
    assert starts == [0, 8, 0] and trial.epochs == 6 and "counts from its start" in capsys.readouterr().err


def test_a_checkpoint_that_was_half_written_is_not_gone_on_from(interrupted, watched):
    trial, starts = interrupted(
        9, 5, torn="file = open('state.json', 'w'); file.write('{'); file.flush(); time.sleep(0.3)"
    )
    assert starts == [0, 5] and trial.score == 12


def test_a_script_that_fails_after_its_resume_starts_again(interrupted, watched, capsys):
    trial, starts = interrupted(9, 5, torn="Path('state.json').write_text('{'); time.sleep(0.3)")
    assert starts == [0, 0] and trial.score == 12 and "failed with resume_args" in capsys.readouterr().err


def test_scripts_that_can_resume_are_paused_and_promoted(here, watched, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CALLS", str(calls := tmp_path_factory.mktemp("outside") / "calls"))
    code = RESUMES.format(held=0, every=2, noise=0, line=LINE, torn="pass", driver=0)
    space = {
        "sampler": "grid",
        "params": {"x": {"choice": [1, 3, 2]}},
        "trials": 3,
        "epochs": 6,
        "asha": True,
    }
    result = sweep(code, resume_args=["--resume"], **space)
    assert [(trial.status, trial.epochs) for trial in result.trials] == [
        ("stopped", 1),
        ("completed", 6),
        ("stopped", 1),
    ]
    assert [*result.best.curves["score"].values()] == [6, 12, 18, 24, 30, 36] and not journal(
        here, "restarted"
    )
    assert calls.read_text().count("3.0 0\n") == 1 < calls.read_text().count("3.0 ")


class Lost(BaseException):
    pass


class FragileSync(FileSync):
    """Its node is lost once the first attempt's second save has arrived."""

    saves = 0

    def send(self, message):
        if not isinstance(message, Exited):
            super().send(message)
        self.saves += isinstance(message, FilesSaved)
        if self.saves == 2 and not self.job.files.goes_on:
            self._wait_until(lambda: not self._queue)
            raise Lost


class NodeWithItsOwnDisk(LocalBackend):
    def run(self, context):
        server = start_file_server(Snapshot.of(Path.cwd()))
        context.begin()
        while one := context.controller.start(slot=0):
            channel, exited = (
                DirectChannel(context.controller, one),
                Exited("died", error="its node was lost"),
            )
            sync = FragileSync(channel, server, one.job, Path(f".node-{one.job.id}").absolute())
            with contextlib.suppress(Lost), sync.syncing():
                exited = attempt(sync.job, DistContext(), sync)
            channel.send(exited)


def test_a_checkpoint_reaches_the_driver_from_a_node_that_is_then_lost(
    shared_ray, here, watched, monkeypatch
):
    monkeypatch.setenv("CALLS", str(calls := here / ".calls"))
    code = RESUMES.format(held=0, every=4, noise=0, line=LINE, torn="pass", driver=0)
    (trial,) = sweep(
        code, NodeWithItsOwnDisk(), trials=1, epochs=6, params={"x": 1}, resume_args=["--resume"]
    ).trials
    assert calls.read_text() == "1.0 0\n1.0 8\n" and [*trial.curves["score"].values()] == [2, 4, 6, 8, 10, 12]
    assert json.loads((trial.folder / "files/state.json").read_text())["step"] == 12
