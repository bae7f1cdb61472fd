"""The main job, from an installed package and outside the checkout."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

from tests.sweeps import Command, newest, summary
from trainables.digits import network, splits

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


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
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    packages = next(folder.glob("lib/*/site-packages"))
    subprocess.run([*pip, "--target", packages, source], check=True)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    where = subprocess.check_output([python, "-IP", "-c", "import tune; print(tune.__file__)"], text=True)
    assert where.startswith(str(folder))
    return python


def on_a_terminal(command, cwd):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONPATH": ""}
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


def test_from_a_wheel_the_winner_in_mlflow_reproduces_its_score(clone, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, clone]
    subprocess.run(build, check=True, capture_output=True)
    python, empty = install(tmp_path / "env", next(tmp_path.glob("*.whl"))), tmp_path / "empty"
    empty.mkdir()

    shown = on_a_terminal([python, "-m", "tune.sweep", "space=lr.yaml"], empty)

    result = summary(empty)
    best = result["best"]
    assert (result["status"], len(result["trials"])) == ("completed", 24) and best["score"] > 0.97
    assert re.search(r"\d+/24 trials.*left", shown) and "Leaders" in shown and "Running " in shown
    assert f"Best of 24: trial {best['number']}, val/accuracy {best['score']:.4f}" in shown
    assert f"--backend-store-uri sqlite:///{empty}/mlflow.db" in shown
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


def test_from_a_git_url_the_readmes_own_script_is_swept(clone, tmp_path):
    python, project = install(tmp_path / "env", f"git+{clone.as_uri()}"), tmp_path / "my project"
    project.mkdir()
    options = {"cwd": project, "python": python, "env": {"PYTHONPATH": ""}}
    Command("sweep", "space=lr.yaml", "trials=2", "mlflow=false", "output=shipped", **options).finish()

    for name, text in re.findall(
        r"```\w+\n# (\w+\.(?:py|yaml))\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ):
        (project / name).write_text(text)
    commit_all(project)
    Command("sweep", "space=space.yaml", "trials=6", "mlflow=false", **options).finish()
    assert summary(project)["best"]["score"] < 0.1
    launch = json.loads((newest(project) / "sweep.json").read_text())["launches"][0]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    assert launch["git"] == {"commit": head, "dirty": False}
    assert launch["command"] == "python -m tune.sweep space=space.yaml trials=6 mlflow=false"
    assert launch["packages"]["torch"] == torch.__version__
