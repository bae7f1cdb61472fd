"""The main job, from an installed package and outside the checkout."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

from tests.docs.porting import EXAMPLES
from tests.preloaded import STARTUP
from tests.sweeps import Command, newest, summary
from trainables.digits import network, splits
from tune.system.invocation import job_command

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.fresh]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository with the working tree's files, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("tune", "trainables", "search_spaces"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    commit_all(folder)
    return folder


def commit_all(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        subprocess.run(["git", *words], cwd=folder, check=True)


def install(folder, source):
    """A new environment with our package, which borrows this one's libraries but not its editable install."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", next(folder.glob("lib/*/site-packages")), source], check=True)
    return borrow_libraries(folder)


def borrow_libraries(folder):
    python, packages = folder / "bin" / "python", next(folder.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    where = subprocess.check_output([python, "-IP", "-c", "import tune; print(tune.__file__)"], text=True)
    assert where.startswith(str(folder))
    return python


def on_a_terminal(command, cwd):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONPATH": STARTUP}
    with subprocess.Popen(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs
    ) as run:
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:  # how a terminal says that its program has ended
            pass
    os.close(ours)
    assert run.returncode == 0, shown.decode()
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode())


@pytest.fixture(scope="module")
def from_wheel(clone, tmp_path_factory):
    """The Python of an environment in which the wheel is installed."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, clone]
    subprocess.run(build, check=True, capture_output=True)
    wheel = next(folder.glob("*.whl"))
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    # By the environment's own Python, so that the `warmsweep` script starts that one.
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*pip, wheel], check=True, env=os.environ | {"PYTHONPATH": STARTUP})
    return borrow_libraries(folder / "env")


def test_from_a_wheel_the_winner_in_mlflow_reproduces_its_score(from_wheel, tmp_path):
    python, empty = from_wheel, tmp_path / "empty"
    empty.mkdir()

    shown = on_a_terminal([python, "-m", "tune.sweep", "space=lr.yaml"], empty)

    result = summary(empty)
    best = result["best"]
    assert (result["status"], len(result["trials"])) == ("completed", 24) and best["score"] > 0.97
    assert re.search(r"\d+/24 trials.*left", shown) and "Leaders" in shown and "Running " in shown
    assert f"Best of 24: trial {best['number']}, val/accuracy {best['score']:.4f}" in shown
    assert "Browse      python -m tune.ui" in shown
    assert not re.search(r"INFO|WARNING|Warning|Traceback", shown)

    client = MlflowClient(f"sqlite:///{empty}/mlflow.db")
    assert client.get_run(result["mlflow_run_id"]).data.metrics["score"] == best["score"]
    checkpoint = client.download_artifacts(result["mlflow_run_id"], "best.pt", str(tmp_path))
    model = network(best["params"]["width"]).eval()
    model.load_state_dict(torch.load(checkpoint, weights_only=True)["model"])
    pixels, labels = splits()["val"][:]
    assert (model(pixels).argmax(1) == labels).double().mean().item() == pytest.approx(
        best["score"], abs=1e-12
    )


def test_from_a_git_url_the_guides_own_loop_is_checked_and_trained(clone, tmp_path):
    python, project = install(tmp_path / "env", f"git+{clone.as_uri()}"), tmp_path / "my project"
    project.mkdir()
    options = {"cwd": project, "python": python, "env": {"PYTHONPATH": STARTUP}}
    Command("check", "space=lr.yaml", **options).finish()

    example = EXAMPLES["An argparse script"]
    (project / "train.py").write_text(example.after)
    (project / "space.yaml").write_text(example.space)
    commit_all(project)
    Command("train", "space=space.yaml", "mlflow=false", **options).finish()
    assert summary(project)["status"] == "completed"
    launch = json.loads((newest(project) / "sweep.json").read_text())["launches"][0]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    assert launch["git"] == {"commit": head, "dirty": False}
    assert launch["command"] == "python -m tune.train space=space.yaml mlflow=false"
    assert launch["packages"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]


OWN_TUNE = "raise SystemExit('the project has its own tune')"
TRAINABLE = """
import multiprocessing
import torch
from tune import Trial

def train(params, trial: Trial):
    model = torch.nn.Linear(1, 1)
    trial.keep(model=model)
    for _ in trial.epochs():
        model(torch.ones(2, 1))
        trial.report({"score": params["x"]})
"""
SPAWNING = """
from tune.scoring.objective import Objective

def child():
    assert Objective

def spawns(params, trial):
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    train(params, trial)
"""
SPACE = "trainable: {}\nmetric: score\nmode: max\ntrials: 1\nepochs: 1\nparams: {{x: {{uniform: [0, 1]}}}}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def warmsweep(python, folder, *words, **env):
    command = Command(
        *words, cwd=folder, program=python.with_name("warmsweep"), env={"PYTHONPATH": STARTUP, **env}
    )
    command.finish()
    return command.output


@pytest.mark.parametrize("package", [{}, {"trainables/__init__.py": "", "search_spaces/__init__.py": ""}])
def test_the_users_trainables_and_the_shipped_ones_are_both_found(from_wheel, tmp_path, package):
    write(
        tmp_path, {"trainables/mine.py": TRAINABLE, "space.yaml": SPACE.format("trainables.mine"), **package}
    )
    options = {"cwd": tmp_path, "python": from_wheel, "env": {"PYTHONPATH": STARTUP}}
    for space in ("space.yaml", "lr.yaml"):
        Command("train", f"space={space}", "epochs=1", "mlflow=false", **options).finish()
    own_script = [from_wheel, "-E", "-c", "import trainables.mine"]
    subprocess.run(own_script, cwd=tmp_path, check=True)


def test_beside_a_tune_py_the_workers_mlflow_and_the_registry_work(from_wheel, tmp_path, store):
    # The standard library has a `this` too, and the project's must win as it does under `python -m`.
    write(tmp_path, {"tune.py": OWN_TUNE, "this.py": TRAINABLE + SPAWNING})
    write(tmp_path, {"space.yaml": SPACE.format("this:spawns")})
    shown = warmsweep(from_wheel, tmp_path, "sweep", "space=space.yaml", "mlflow.register_as=mine")
    assert "Warning" not in shown and summary(tmp_path)["status"] == "completed"
    assert MlflowClient(store).search_model_versions("name = 'mine'")
    launch = json.loads((newest(tmp_path) / "sweep.json").read_text())["launches"][0]
    assert launch["command"] == "warmsweep sweep space=space.yaml mlflow.register_as=mine"
    assert "warmsweep train space=FILE" in (newest(tmp_path) / "best.yaml").read_text()


def test_beside_a_tune_package_the_printed_resume_command_works(from_wheel, tmp_path):
    interrupts = """
def once(params, trial):
    import os, signal, time
    if not os.path.exists("interrupted"):
        open("interrupted", "w").close()
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(10)
    train(params, trial)
"""
    files = {
        "tune/__init__.py": "",
        "tune/shared.py": TRAINABLE,
        "space.yaml": SPACE.format("tune/mine.py:once"),
    }
    write(tmp_path, {**files, "tune/mine.py": "from .shared import train" + interrupts})
    options = {"cwd": tmp_path, "program": from_wheel.with_name("warmsweep"), "env": {"PYTHONPATH": STARTUP}}
    first = Command("train", "space=space.yaml", "mlflow=false", **options)
    first.finish(130)
    program, *words = shlex.split(re.search(r"^Resume +(.*)", first.output, re.M)[1])
    assert program == "warmsweep"
    warmsweep(from_wheel, tmp_path, *words)


def test_beside_a_tune_package_workers_that_are_no_forks_work(from_wheel, tmp_path):
    write(tmp_path, {"tune/__init__.py": OWN_TUNE, "mine.py": TRAINABLE, "space.yaml": SPACE.format("mine")})
    warmsweep(from_wheel, tmp_path, "sweep", "space=space.yaml", "mlflow=false", TUNE_FORK="0")
    assert summary(tmp_path)["status"] == "completed"


def test_a_cluster_jobs_command_finds_the_package_beside_a_tune_py(from_wheel, tmp_path):
    write(tmp_path, {"tune.py": OWN_TUNE})
    # As Ray starts a job: in the project's folder, which is also on PYTHONPATH.
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PATH": f"{from_wheel.parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-c", job_command("tune.init", tmp_path)], cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "space.yaml").exists()
