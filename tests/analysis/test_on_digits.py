"""The commands of docs/results.md, on real data and real workers."""

import re
import shlex
from pathlib import Path

import pytest
from mlflow import MlflowClient

import tune
from tests.sweeps import newest
from tests.values import parse_value
from trainables import digits
from tune.analysis.findings import findings_of
from tune.cli.arguments import Args
from tune.config import load_space
from tune.report import report
from tune.storage.record import Record
from tune.train import train

PAGE = Path(__file__).parents[2] / "docs/results.md"


def example(heading, language):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.S)[1]


def run_section(heading, folder, other=""):
    """In this process, so that the commands use the test's backend."""
    for line in example(heading, "sh").replace("OTHER", str(other)).splitlines():
        _, _, module, *arguments = shlex.split(line.replace("FOLDER", str(folder)), comments=True)
        if module == "tune.sweep":
            given = {
                key: parse_value(value) for key, value in (argument.split("=", 1) for argument in arguments)
            }
            assert tune.run(given.pop("space", None), **given).best
        else:
            assert {"tune.train": train, "tune.report": report}[module](Args(arguments)) == 0


def test_from_a_range_that_misses_to_a_confirmed_and_registered_model(
    one_slot, here, store, capsys, monkeypatch
):
    too_low = {"params.lr": {"loguniform": [1e-5, 1e-3]}, "params.momentum": 0.9, "params.width": 64}
    first = tune.run("lr.yaml", trials=14, epochs=4, concurrency=1, **too_low)
    assert "The best trials crowd the upper bound of lr (0.001)" in capsys.readouterr().out

    run_section("Advice", first.folder)
    alone, second = (tune.load(folder) for folder in sorted(first.folder.parent.iterdir())[1:])
    assert alone.best.curves == first.best.curves == second.trials[0].curves
    assert first.best.score < 0.9 < second.best.score

    run_section("Confirmation", second.folder)
    findings = findings_of(Record(newest(here)))
    assert tune.load(second.folder).trials == second.trials
    assert not findings.confirmation.identical and findings.confirmation.leads[-1].clear
    assert findings.test.epochs[0].values["test/accuracy"] > 0.85
    assert load_space(second.folder / "best.yaml").params.defaults() == findings.choice.params
    assert findings.audit.pairs
    for stopped, whole in findings.audit.pairs:
        assert len(whole.epochs) == 4 and whole.epochs[0].values == stopped.epochs[0].values

    run_section("The report", first.folder, second.folder)
    assert (here / "comparison.html").exists()

    for _ in range(2):
        run_section("A model to use", second.folder)
    (version,) = MlflowClient(store).search_model_versions()
    assert (version.name, version.tags["trial"]) == ("digits", str(findings.choice.number))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    exec(example("A model to use", "python"), names := {})
    pixels, labels = digits.splits()["test"][:]
    right = names["model"].predict(pixels.numpy()).argmax(1) == labels.numpy()
    assert right.mean() == pytest.approx(findings.test.epochs[0].values["test/accuracy"])
