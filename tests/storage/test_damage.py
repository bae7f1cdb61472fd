"""Damage to any file gives the right result, or an error that names the file."""

import os
import random
import shutil

import pytest
import torch

import tune
from tests.forks import sweep_in_forks
from tests.sweeps import write_project
from tune.cli.arguments import Args
from tune.errors import InputError
from tune.evaluate import evaluate_command
from tune.report import report
from tune.storage.integrity import is_intact, sealed

pytestmark = pytest.mark.slow

TRAINABLE = """
    def train(params, trial):
        model = nn.Sequential(nn.Linear(2100, 2100).requires_grad_(False), nn.Linear(2100, 1))
        trial.keep(model=model)
        for epoch in trial.epochs():
            model[1].bias.data += params["x"]
            trial.log({"loss": 1.0}, step=epoch)
            trial.report({"score": model[1].bias.item()})
    """


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project := tmp_path_factory.mktemp("project"))
        earlier = sweep_in_forks(write_project(project, TRAINABLE, trials=2, asha=False))
        return sweep_in_forks("space.yaml", learn_from=str(earlier.folder))


def flip(path, at, bit):
    """As a disk would: the file keeps its size and its time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[at % len(content)] ^= 1 << bit
    path.with_suffix(".new").write_bytes(content)
    os.utime(path.with_suffix(".new"), ns=(status.st_atime_ns, status.st_mtime_ns + at % 1000 * 8 + bit + 1))
    path.with_suffix(".new").replace(path)


def facts(result):
    record = result._record
    trials = [(one.params, one.status, one.score, one.curves) for one in result.trials]
    return trials, record.config.to_data(), record.header.model_dump(), record.history


def test_a_flipped_bit_in_any_file(sound, tmp_path, capsys):
    weights, rng = tune.read_checkpoint(sound.best.checkpoint)["model"], random.Random(0)
    names = [path.relative_to(sound.folder) for path in sorted(sound.folder.rglob("*")) if path.is_file()]
    assert {"frozen", "history.json", "best.pt", "frozen.txt", "steps.jsonl"} <= {
        p for n in names for p in n.parts
    }
    folder = shutil.copytree(sound.folder, tmp_path / "copy", copy_function=os.link)
    for name in (name for name in names if (folder / name).stat().st_size):
        for turn in range(8):
            # Every second in a zip file's index, which is at its end.
            flip(
                folder / name, -rng.randrange(1, 600) if turn % 2 else rng.randrange(10**9), rng.randrange(8)
            )
            try:
                result = tune.load(folder)
                assert facts(result) == facts(sound), name
                if not turn:
                    assert report(Args([f"sweep={folder}", "mlflow=false"])) == 0
                if result.best.checkpoint is None:
                    assert folder / name == result.best.folder / "best.pt"
                elif name.suffix == ".pt":
                    torch.testing.assert_close(
                        tune.read_checkpoint(result.best.checkpoint)["model"], weights, rtol=0, atol=0
                    )
            except (InputError, FileNotFoundError) as error:
                assert name.name in str(error)
            (folder / name).unlink()
            os.link(sound.folder / name, folder / name)


def test_damaged_weights_are_not_exported_and_a_resume_trains_them_again(sound, here):
    folder = shutil.copytree(sound.folder, here / "copy")
    best, export = (
        folder / sound.best.checkpoint.relative_to(sound.folder),
        Args([f"sweep={folder}", "export=out.pt"]),
    )
    flip(best, best.stat().st_size // 2, 0)
    with pytest.raises(InputError, match=r"best\.pt is damaged"):
        evaluate_command(export)
    assert sweep_in_forks(resume=folder).best.checkpoint == best
    flip(largest := max(folder.glob("frozen/*"), key=os.path.getsize), 10**6, 0)
    with pytest.raises(InputError, match=largest.name):
        evaluate_command(Args([f"sweep={folder}", "export=out.pt"]))
    assert not (here / "out.pt").exists()


@pytest.mark.parametrize("text", ['{\n "a": [1]\n}\n', '{"a": {}}', "a: 1\n"])
def test_a_checksum_leaves_the_file_readable_and_covers_all_of_it(text):
    import yaml

    content = sealed(text).encode()
    assert yaml.safe_load(content)["a"] == yaml.safe_load(text)["a"] and is_intact(content)
    assert not is_intact(content.replace(b"a", b"b", 1))
