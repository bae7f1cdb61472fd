"""The examples of docs/convert.md: each sweep is converted, and its script is run."""

import re
import shlex
from pathlib import Path

import pytest

from tests.sweeps import summary
from tune.check.__main__ import check
from tune.cli.arguments import Args
from tune.convert import convert
from tune.train import train

PAGE = (Path(__file__).parents[3] / "docs/convert.md").read_text()
WANDB, HYDRA = PAGE.split("\n## Hydra")


@pytest.mark.parametrize(
    ("part", "epochs", "score"), [(WANDB, 3, 0.5**6), (HYDRA, 4, 1 - 0.5**8)], ids=["wandb", "hydra"]
)
def test_a_converted_sweep_runs_with_its_parameters(here, capfd, monkeypatch, part, epochs, score):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    blocks = re.findall(r"```(\w+)\n(.*?)```", part, re.S)
    for name, text in re.findall(r"```(?:yaml|python)\n# (\S+)\n(.*?)```", part, re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for line in "".join(text for language, text in blocks if language == "sh").splitlines():
        command, _, target = line.partition(" > ")
        _, _, module, *words = shlex.split(command)
        run = {"tune.convert": convert, "tune.check": check, "tune.train": train}[module]
        assert run(Args(words + ["mlflow=false"] * (run is train))) == 0
        Path(target or "output").write_text(capfd.readouterr().out)
    assert all(text in Path("space.yaml").read_text() for language, text in blocks if language == "text")
    (trial,) = summary(Path())["trials"]
    assert (trial["status"], trial["epochs"], trial["score"]) == ("completed", epochs, score)
