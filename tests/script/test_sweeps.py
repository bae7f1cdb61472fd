"""Commands through the commands that a user types."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import tune
from tests.docs.test_pages import blocks
from tests.script.projects import sweep, write_script
from tests.sweeps import ONE_RANGE, journal, newest, simulate, summary, wait_for
from tune.backends.local import LocalBackend
from tune.check.__main__ import check
from tune.cli.arguments import Args
from tune.config import load_space
from tune.driver.cleaning import clean
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.errors import InputError
from tune.evaluate import evaluate_command
from tune.packaging.snapshot import Snapshot
from tune.protocol.messages import Exited
from tune.remote.submit import _portable
from tune.reporting.view import View
from tune.storage.record import Record
from tune.train import train
from tune.ui.files import describe

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def project(here):
    (here / "fit.py").write_text(blocks("docs/scripts.md", "python")[0])
    (here / "space.yaml").write_text(blocks("docs/scripts.md", "yaml")[0])
    return here


def test_the_dry_run_shows_what_was_read_from_which_line(here, capsys):
    (here / "train.py").write_text((SCRIPTS / "in_steps.py").read_text())
    (here / "space.yaml").write_text(blocks("docs/scripts.md", "yaml")[1])
    assert check(Args(["space=space.yaml", "run=true", "params.learning_rate=0.04"])) == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[-3:] == [
        "read val_loss = 4, train_loss = 3.9   (skipped)",
        "| step 250: train loss 2.9000, val loss 3.0000",
        "read val_loss = 3, train_loss = 2.9   (ends epoch 1)",
    ]
    assert check(Args(["space=space.yaml", "run=true", "read=null"])) == 1
    assert r"Try read: {val_loss: '\bval loss (" in capsys.readouterr().out


def test_the_readmes_space_trains_once_and_has_nothing_to_evaluate(project):
    (project / "fit.py").rename(project / "train.py")
    (project / "script.yaml").write_text(blocks("README.md", "yaml")[0])
    assert train(Args(["space=script.yaml", "mlflow=false"])) == 0
    assert summary(project)["trials"][0]["epochs"] == 9
    with pytest.raises(InputError, match="A command has no checkpoint"):
        evaluate_command(Args([f"sweep={newest(project)}"]))
    with pytest.raises(InputError, match="A command has no checkpoint"):
        train(Args(["space=script.yaml", "mlflow=false", "test=true"]))


def test_a_script_that_never_prints_the_metric_ends_the_sweep_after_one_trial(project, capsys):
    with open_sweep(Request("sweep", "space.yaml", ["metric=validation_loss", "mlflow=false"])) as handle:
        assert run_sweep(handle, LocalBackend(), View(1)) == 1
    output = "".join(capsys.readouterr())
    assert len(summary(project)["trials"]) == 1
    assert r"Try read: {validation_loss: '\bval_loss=(" in output and "      epoch 8: val_loss=" in output


@pytest.mark.parametrize(
    "change",
    [
        {"command": "python fit.py ${args}"},
        {"read": {"score": "is (.*)"}},
        {"read_from": "wandb"},
        {"step": {"name": "n", "total": 9}},
    ],
)
def test_a_resume_refuses_another_command_or_reading(project, change):
    space = {"trainable": None, "command": "python fit.py --fast ${args}"}
    simulate(project, lambda params, epoch: 1, **space)
    with pytest.raises(InputError, match=f"{next(iter(change))}: was"):
        simulate(project, lambda params, epoch: 1, resume="last", **space | change)


@pytest.mark.parametrize(("shared", "scores"), [(None, [1, 1, 1]), (True, [1, 2, 2])])
def test_an_edit_during_the_sweep_reaches_only_trials_that_share_the_start_folder(
    here, capsys, shared, scores
):
    (here / "lib").mkdir()
    (here / "lib/scale.py").write_text("SCALE = 1")
    edit = f"open({str(here / 'lib/scale.py')!r}, 'r+').write('SCALE = 2 ')"
    result = sweep(f"from lib.scale import SCALE\n{edit}\nprint('score =', SCALE)", trials=3, shared=shared)
    assert [trial.score for trial in result.trials] == scores
    assert capsys.readouterr().err.count("lib/scale.py has changed") == 1


def test_an_edit_of_a_script_that_cannot_be_copied_ends_the_sweep(here, monkeypatch):
    (here / "far.py").write_text("open(__file__, 'a').write('#'); print('score=1')\n")
    (here / "a/b/c/d").mkdir(parents=True)
    monkeypatch.chdir("a/b/c/d")
    result = sweep("", command=f"python {here}/far.py ${{args}}")
    assert (result.status, len(result.trials)) == ("failed", 1)


def test_only_its_exit_completes_a_trial(here):
    def save_late(job, epoch):
        return Exited("halted") if epoch > 3 else epoch

    space = {"trainable": None, "command": "python -m fit ${args}", "trials": 1, "asha": False}
    record = simulate(here, save_late, crash_after=6, **space)
    assert (record.state.trials[0].epoch, record.state.trials[0].status) == (3, "interrupted")
    (trial,) = simulate(here, save_late, resume="last", **space).state.trials
    assert (trial.status, trial.restarts) == ("completed", 1)


def test_a_saving_is_claimed_only_for_epochs_that_were_not_trained(here, capsys):
    sweep("print('score =', x)", epochs=6, sampler="grid", params={"x": {"choice": [3, 2]}}, asha=True)
    assert "ASHA stopped 1 trial, but too late to save any training." in capsys.readouterr().out


def test_the_winner_by_hand_gives_its_score_and_leaves_the_sweep_alone(here, capsys):
    (here / "it's.toml").write_text("[optim]\nx = 0.0\n")
    code = """
        import tomllib
        x = tomllib.load(open("it's.toml", "rb"))["optim"]["x"] + json.load(open(sys.argv[2]))["optim"]["x"]
        print("score =", x)
        Path(sys.argv[1], "model").write_text(str(time.time()))
        """
    command = "python fit.py ${trial.folder} ${args_json_file} ${params.optim.x}"
    result = sweep(code, command=command, config_file="it's.toml", params={"optim": ONE_RANGE})
    before = {path: path.read_bytes() for path in result.folder.rglob("*") if path.is_file()}
    line = re.search(r"By hand +(.*)", capsys.readouterr().out)[1]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output = subprocess.check_output(line, shell=True, env=os.environ | {"PATH": path}, text=True)
    assert float(output.split()[-1]) == result.best.score
    assert (
        before == {path: path.read_bytes() for path in before}
        and line in (result.folder / "report.md").read_text()
    )
    assert load_space(result.folder / "best.yaml").command == load_space(result.folder / "next.yaml").command


def test_a_parameter_with_no_effect_is_found_by_the_second_trial(here, capsys):
    code = "for epoch in 1, 2, 3: print('score =', epoch * x * (2 if bool(args['shrink']) else 1))"
    sweep(code, params=ONE_RANGE | {"shrink": {"choice": [False, True]}}, sampler="tpe", trials=4)
    warning = capsys.readouterr().err
    assert (
        "params.shrink shows no effect: trials 0 and 1 differ only there" in warning
        and "['', '1']" in warning
    )
    sweep(code, params=ONE_RANGE | {"shrink": {"choice": ["", "1"]}}, sampler="tpe", trials=16)
    assert "no effect" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_confirmed_winner_that_kept_no_files_has_those_of_its_best_seed(here, store, capsys):
    from mlflow import MlflowClient

    code = """
    seed = int(args["seed"])
    score = (seed if x == 0 else 0) if seed else x  # the defaults win only on other seeds
    print("score =", score, flush=True)
    Path("model.txt").write_text(str(score))
    """
    settings = {"command": "python fit.py --seed=${trial.seed} ${args}", "trials": 3, "epochs": 1}
    settings |= {"checkpoints": {"keep": 1}, "confirm": {"top": 1, "seeds": 2}, "mlflow": {"uri": store}}
    sweep(code, params={"x": {"uniform": [0, 1], "default": 0}}, **settings)
    folder, output = newest(here), capsys.readouterr().out
    model = Path(re.search(r"Files +(.*)", output)[1], "model.txt")
    assert "From its run on seed 2, which scored 2" in output and "Their lead of" in output
    run = summary(here)["best"]["mlflow_run_id"]
    assert Path(MlflowClient(store).download_artifacts(run, "files/model.txt")).read_text() == "2"
    record = Record(folder)
    assert describe(record, record.state.trials[0])["files"][0][1].startswith("reruns/")

    clean(record, warn=pytest.fail)
    assert model.read_text() == "2" and len([*folder.glob("reruns/trials/*/files/model.txt")]) == 1
    assert load_space(folder / "next.yaml").seed == 3  # so that its confirmation has other seeds


def test_the_dry_run_changes_each_parameter_once(here, capsys):
    write_script("print('score =', x)", params=ONE_RANGE | {"unused": {"int": [1, 9]}})
    assert check(Args(["space=space.yaml", "run=true"])) == 0
    assert re.findall(r"params.(\w+) shows no effect", capsys.readouterr().out) == ["unused"]


def test_the_script_travels_to_a_cluster(project):
    config = load_space("space.yaml", overrides={"command": f"python {project}/fit.py ${{args}}"})
    assert _portable(config, Snapshot.of(project))["command"][1] == "./fit.py"
    (project / ".gitignore").write_text("fit.py\n")
    with pytest.raises(InputError, match=r"fit\.py would not reach the cluster"):
        _portable(load_space("space.yaml"), Snapshot.of(project))


@pytest.mark.slow
def test_the_manuals_argparse_sweep(shared_ray, project, store, capsys):
    from mlflow import MlflowClient

    settings = {"checkpoints": {"keep": 2}, "confirm": {"top": 1, "seeds": 2}, "mlflow": {"uri": store}}
    tune.run("space.yaml", concurrency=1, **settings)
    folder, trials, client = newest(project), summary(project)["trials"], MlflowClient(store)
    assert {trial["status"] for trial in trials} == {"completed", "stopped"}
    best = sorted(trials, key=lambda trial: trial["score"])[:2]
    assert {int(path.parts[-3]) for path in folder.glob("trials/*/files/weight.txt")} <= {
        trial["number"] for trial in best
    }
    for trial in trials:
        expected = 9 * (1 - 2 * trial["params"]["lr"]) ** (2 * trial["epochs"])
        assert trial["score"] == pytest.approx(expected, abs=1e-6)
        uploaded = [file.path for file in client.list_artifacts(trial["mlflow_run_id"], "files")]
        assert uploaded == ["files/weight.txt"] * (trial in best)
    seeds = {log.read_text().split("--seed ")[1].split()[0] for log in folder.glob("reruns/trials/*/log.txt")}
    assert len(seeds - {"0"}) == 2
    output = "".join(capsys.readouterr())
    assert f"{best[0]['number']:04d}/best" in output and "Warning" not in output and "promot" not in output
    for name in ("best.yaml", "next.yaml"):
        assert "trainable" not in yaml.safe_load((folder / name).read_text())
        assert load_space(folder / name).command == load_space("space.yaml").command


@pytest.mark.slow
def test_a_torchrun_script_on_two_workers(shared_ray, here):
    space = {"command": f"python {SCRIPTS}/for_torchrun.py ${{params.x}}", "metric": "loss", "mode": "min"}
    space |= {"epochs": 3, "sampler": "grid", "params": {"x": {"choice": [1, 2]}}, "asha": False}
    tune.run(space, resources={"workers": 2, "gpus": 0}, concurrency=1, mlflow=False)
    trials = summary(here)["trials"]
    assert sorted((t["params"]["x"], t["score"], t["epochs"]) for t in trials) == [(1, 1, 3), (2, 2, 3)]


@pytest.mark.slow
def test_no_script_outlives_a_killed_driver_and_the_sweep_resumes(here):
    (here / "run.sh").write_text(
        'test -z "$(ls "$1")" || exit 1; touch "$1/model"; echo score=1\n'
        f"cd {here}; if ! test -e pids; then sleep 600 & echo $$ $! > new; mv new pids; wait; fi\n"
        "echo score=2\n"
    )
    space = {"command": "sh run.sh ${trial.folder}", "metric": "score", "mode": "max", "epochs": 2}
    (here / "space.yaml").write_text(yaml.safe_dump(space | {"trials": 1, "mlflow": False}))
    with subprocess.Popen([sys.executable, "-m", "tune.sweep", "space=space.yaml"]) as driver:
        try:
            wait_for(lambda: (here / "pids").exists() and journal(here, "trained"))
        finally:
            os.kill(driver.pid, signal.SIGKILL)
    wait_for(lambda: not any(psutil.pid_exists(int(pid)) for pid in (here / "pids").read_text().split()))
    with open_sweep(Request("sweep", None, resume="last")) as handle:
        assert run_sweep(handle, LocalBackend(), View(0)) == 0
    assert [event["values"] for event in journal(here, "trained")] == [{"score": 1}, {"score": 2}]
    assert (newest(here) / "trials/0000/files/model").exists()
