"""The manual's recipes: their projects, and what must hold after a sweep of each."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tune
from tests.docs.test_pages import blocks
from tune.reporting import script_results
from tune.storage.record import Record

NAMES = ("nanogpt", "trainer", "cleanrl", "lab")
RECIPES = [pytest.param(name, marks=[pytest.mark.frameworks] * (name == "trainer")) for name in NAMES]
SMALL = {"trials": 3, "sampler": "random", "mlflow": False, "resources": {"gpus": 0}}


def write_recipe(name, folder):
    shutil.copytree(Path(__file__).with_name("recipes") / name, folder, dirs_exist_ok=True)
    space = yaml.safe_load(
        re.sub(r"(\d)e-", r"\1.0e-", blocks("docs/script-recipes.md", "yaml")[NAMES.index(name)])
    )
    (folder / "space.yaml").write_text(yaml.safe_dump(space | SMALL, sort_keys=False))
    (folder / "data/chars").mkdir(parents=True)
    random = torch.Generator().manual_seed(0)
    # Few rows, so that each overfits, and its best epoch is not its last.
    text = np.frombuffer(Path(json.__file__).read_bytes(), np.uint8).astype(np.uint16) % 128
    text[:1500].tofile(folder / "data/chars/train.bin")
    text[1500:4000].tofile(folder / "data/chars/val.bin")
    rows = torch.randint(32, (384, 7), generator=random)
    rows[:, -1] = (rows[:, 0] < 16) ^ (torch.rand(384, generator=random) < 0.2)
    torch.save(rows, folder / "data/rows.pt")
    x = torch.randn(200, 4, generator=random)
    torch.save((x, x[:, :1] + 0.7 * torch.randn(200, 1, generator=random)), folder / "data/points.pt")


def run(line, folder):
    program, *words = shlex.split(line)
    assert program == "python"
    code = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", f"{code} # in a preloaded Python", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scalars(folder, tag):
    (file,) = folder.rglob("*tfevents*")
    return [(event.step, event.value) for event in EventAccumulator(str(file)).Reload().Scalars(tag)]


def curve_by_hand(name, line, folder):
    output = run(line, folder)
    if name == "nanogpt":
        return [*map(float, re.findall(r"val loss (.*)", output))][1:]
    if name == "trainer":
        return [*map(float, re.findall(r"'eval_loss': '([^']*)'", output))][:6]
    if name == "lab":
        return [value for _, value in scalars(folder, "loss/val")]
    points = scalars(folder, "charts/episodic_return")
    return [fmean(value for step, value in points if (step - 1) // 512 == epoch) for epoch in range(6)]


def check_sweep(name, sweep, scratch):
    """Each trial's curve is the one by hand, and the winner's files hold the model that was scored."""
    result, record = tune.load(sweep), Record(sweep)
    assert result.status == "completed" and {t.status for t in result.trials} <= {"completed", "stopped"}
    lines = []
    for trial in record.state.trials:
        write_recipe(name, folder := scratch / str(trial.number))
        record.header.launches[-1].workdir = folder
        script_results.write_inputs(record, trial)
        line = script_results.by_hand(record, trial).partition(" && ")[2]
        for config in record.folder.by_hand.glob("*"):  # the next trial's takes its place
            line = line.replace(str(config), str(shutil.copy(config, folder)))
        lines.append((line, folder))
    with ThreadPoolExecutor(2) as pool:
        curves = [*pool.map(lambda pair: curve_by_hand(name, *pair), lines)]
    for trial, curve in zip(result.trials, curves, strict=True):
        assert [*trial.curves[result.metric].values()] == pytest.approx(curve[: trial.epochs], rel=1e-9)
    best, (line, own) = result.best, lines[result.best.number]
    files, sentences = script_results.files(record, record.state.best)
    assert best.status == "completed" and sentences[0].startswith(
        f"Saved with the scored epoch, {best.best_epoch}"
    )
    if name == "cleanrl":
        swept, alone = (torch.load(next(folder.rglob("*.cleanrl_model"))) for folder in (files, own))
        assert all(torch.equal(swept[key], alone[key]) for key in alone)
        return
    assert best.best_epoch < 6, "the script is to overfit"
    if name == "nanogpt":
        output = run(
            f"{line} --eval_only=True --init_from=resume --out_dir={shlex.quote(str(files))}/out", own
        )
        score = output.split()[-1]
    elif name == "trainer":
        (checkpoint,) = files.glob("out/checkpoint-*")
        model = shlex.quote(str(checkpoint))
        run(f"python run_classification.py --output_dir e --model_name_or_path {model}", own)
        score = json.loads((own / "e/eval_results.json").read_text())["eval_loss"]
    else:
        score = run(f"{line} --evaluate {shlex.quote(str(files))}/checkpoints/last.pt", own)
    assert float(score) == pytest.approx(best.score, rel=2e-4)
