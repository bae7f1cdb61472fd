"""Real folders, as released versions wrote them. They are never written again."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
import torch
import yaml

import tune
from tests.sweeps import simulate
from tune.analysis.findings import findings_of
from tune.driver.setup import Request, open_sweep
from tune.storage.events import ATTRIBUTES, STORED, Event
from tune.storage.record import Record

FORMAT_1 = Path(__file__).parent / "format-1"


def test_a_folder_of_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "moved")
    stored = json.loads((folder / "summary.json").read_text())
    now = Record.as_it_stands(folder).summary()
    assert {key: now[key] for key in stored} == stored
    result = tune.load(folder)
    assert {trial.status for trial in result.trials} >= {"completed", "stopped", "diverged", "interrupted"}
    assert result.best.curves["val/accuracy"][result.best.best_epoch] == result.best.score
    assert set(torch.load(result.best.checkpoint, weights_only=True)) == {"model", "optimizer", "trial"}
    findings = findings_of(Record.as_it_stands(folder))
    assert findings.choice.number == 3
    assert findings.test.epochs[0].values["test/accuracy"] == pytest.approx(0.9331, abs=1e-4)


def test_a_killed_sweep_of_format_1_promotes_a_trial_from_its_stored_checkpoint(one_slot, here):
    folder = shutil.copytree(FORMAT_1.with_name("format-1-killed"), here / "moved")
    journal = (folder / "journal.jsonl").read_bytes()
    assert [trial.epochs for trial in tune.load(folder).trials] == [1, 1, 0]

    result = tune.run(resume=folder)

    assert [(t.status, t.epochs) for t in result.trials] == [("completed", 3), ("stopped", 1), ("stopped", 1)]
    assert (folder / "journal.jsonl").read_bytes().startswith(journal)
    assert "from epoch 2" in (result.best.folder / "log.txt").read_text()
    assert result.best.score > result.best.curves["val/accuracy"][1] + 0.1


def test_a_killed_sweep_of_format_2_opens_and_promotes_from_its_stored_checkpoint(one_slot, here):
    folder = shutil.copytree(FORMAT_1.with_name("format-2-killed"), here / "moved")
    record = Record.as_it_stands(folder)
    assert record.state.resume_check.passed and record.config.callbacks[0].type.endswith("CSVLoggerCallback")
    before = [trial.curves for trial in tune.load(folder).trials]

    result = tune.run(resume=folder)

    assert [trial.epochs for trial in result.trials] == [3, 2, 1]
    for old, trial in zip(before, result.trials, strict=True):
        assert all(curve.items() <= trial.curves[name].items() for name, curve in old.items())
    assert "from epoch 2" in (result.trials[1].folder / "log.txt").read_text()


def test_a_killed_sweep_of_format_3_goes_on_in_a_repeat_with_its_requests_and_its_history(shared_ray, here):
    folder = shutil.copytree(FORMAT_1.with_name("format-3-killed"), here / "moved")
    record = Record.as_it_stands(folder)
    assert [trial.origin for trial in record.state.trials] == ["added", "learnt", "sampled", "sampled"]
    assert record.config.trials == 3 and len(record.history.sweeps[0].trials) == 4
    first_repeats = [trial.repeat_scores for trial in tune.load(folder).trials]

    result = tune.run(resume=folder)

    assert len(result.trials) == 4 and Record(folder).config.limits.time == 3600
    assert result.front and result.trials[3].repeat_scores[:1] == first_repeats[3]
    assert "from epoch 2" in (result.trials[3].folder / "repeats/1/log.txt").read_text()


def test_the_table_of_stored_names_covers_every_field():
    for kind, fields in STORED.values():
        assert {
            "time",
            *(ATTRIBUTES.get(field, field) for field in fields),
        } == kind.__dataclass_fields__.keys()
    assert {kind for kind, _ in STORED.values()} == set(Event.__subclasses__())


def test_a_stored_space_opens_although_todays_rules_would_refuse_it(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "moved")
    with (folder / "space.yaml").open("a") as space:
        space.write("runtime: {env: {MY_TOKEN: 'off'}}\ngroup: ''\n")
    assert tune.load(folder).best.number == 3
    assert Record(folder).config.runtime.env == {"MY_TOKEN": "off"}


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('{"event": "cloned", "time": 1', "the event cloned in line 31"),
        ('{"event": "launched", "time": 1, "host": "a"', "the field host in line 31"),
        (None, "the key population"),
    ],
)
def test_what_a_newer_release_wrote_is_named_as_such(tmp_path, line, named):
    folder = shutil.copytree(FORMAT_1, tmp_path / "moved")
    with (folder / ("journal.jsonl" if line else "space.yaml")).open("a") as file:
        file.write(f'{line}, "crc": "{zlib.crc32(line.encode()):08x}"}}\n' if line else "population: {}\n")
    with pytest.raises(tune.InputError, match=f"{named}.*from a newer release"):
        tune.load(folder)


def test_a_stored_space_with_an_option_that_is_gone_opens_and_resumes(tmp_path):
    space = simulate(tmp_path, lambda params, epoch: params["x"], sampler="gp", crash_after=5).folder.space
    stored = yaml.safe_load(space.read_text())
    space.write_text(yaml.safe_dump(stored | {"sampler": {"type": "gp", "deterministic_objective": True}}))
    with open_sweep(Request("sweep", None, resume=space.parent)) as handle:
        assert handle.record.config.to_data() == stored


def test_a_stored_setting_of_another_kind_is_damage(tmp_path):
    space = shutil.copytree(FORMAT_1, tmp_path / "moved") / "space.yaml"
    space.write_text(yaml.safe_dump(yaml.safe_load(space.read_text()) | {"resources": 5}))
    with pytest.raises(tune.InputError, match=r"(?s)space.yaml is damaged.*resources"):
        tune.load(space.parent)
