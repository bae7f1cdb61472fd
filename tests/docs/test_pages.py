"""The manual against the product. The pages on spaces and on `tune.fit` are run beside their own tests."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from importlib import import_module
from pathlib import Path

import pytest
import torch
import yaml

import tune
from tests import preloaded
from tests.forks import attempts
from tests.harness import run_trial
from tests.sweeps import newest, summary
from tune.cli.arguments import Args
from tune.config import load_space
from tune.storage.events import STORED

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def run_commands(page, here, instead=()):
    """In this process, so that they use the test's backend."""
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("python -m tune."):
            _, _, module, *words = shlex.split(line.replace("FOLDER", str(newest(here))), comments=True)
            words = [dict(instead).get(word, word) for word in words]
            name, commands = (
                module.removeprefix("tune."),
                vars(import_module(f"{module}.__main__" if module == "tune.check" else module)),
            )
            command = commands.get(f"{name}_command") or commands[name]
            if name == "sweep":
                given = Args(words)
                source, resume = given.text("space"), given.text("resume")
                settings = {
                    key: yaml.safe_load(value) for key, value in (word.split("=") for word in given.rest())
                }
                assert tune.run(source, resume=resume, mlflow=False, concurrency=1, **settings).best, line
            else:
                untracked = ["mlflow=false"] if name in ("train", "report") else []
                assert command(Args(words + untracked)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    index = ROOT / "docs/index.md"
    assert page.parent == ROOT or page == index or f"({page.name})" in index.read_text()


@pytest.mark.slow
def test_the_reference_is_that_of_the_code_and_the_site_builds(tmp_path):
    reference = runpy.run_path(ROOT / "docs/reference.py")
    for page in reference["PAGES"]:
        assert (ROOT / "docs" / page).read_text() == reference["written"](page), "run: make docs"
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "asha.adaptive" in (tmp_path / "search/search_index.json").read_text()


def test_the_tutorial(one_slot, here, capsys, monkeypatch):
    """With fewer trials and seeds."""
    monkeypatch.setenv(preloaded.SCRIPTS, "1")
    for block in blocks("docs/tutorial.md", "python") + blocks("docs/tutorial.md", "yaml"):
        (here / block.split()[1]).write_text(block.replace("trials: 20", "trials: 3"))
    run_commands(
        "docs/tutorial.md", here, {"confirm=true": "confirm={top: 1, seeds: 2}", "trials=10": "trials=1"}
    )
    first, second = (tune.load(folder) for folder in sorted(here.glob("sweeps/spirals/*")))
    assert "On 2 fresh seeds" in capsys.readouterr().out and first.best.score > 0.7
    assert second.best.params == first.best.params and second.best.score > 0.7
    # Seed 0 searched, and 1 and 2 confirmed.
    assert "--seed 3 " in max(here.glob("sweeps/spirals/*/trials/0000/log.txt")).read_text()


def test_the_spaces_of_the_comparison_are_the_shipped_ones(here):
    for block, name in zip(blocks("docs/compare.md", "yaml"), ("optimizers", "widths"), strict=True):
        (here / f"{name}.yaml").write_text(block)
        assert load_space(f"{name}.yaml") == load_space(ROOT / f"search_spaces/{name}.yaml")


def test_every_public_name_and_stored_event_is_listed():
    assert all(f"`tune.{name}`" in (ROOT / "docs/python.md").read_text() for name in tune.__all__)
    manual = (ROOT / "docs/trainables.md").read_text()
    assert all(re.search(rf"`{name}[`(]", manual) for name in vars(tune.Trial) if name[0] != "_")
    page = (ROOT / "docs/sweep-folder.md").read_text()
    for name, (_, fields) in STORED.items():
        row = re.search(rf"^\| `{name}` \|([^|]*)", page, re.M)[1]
        assert set(re.findall(r"`(\w+)`", row)) == set(fields)


@pytest.mark.parametrize("name", sorted({*tune.__all__} - {"InputError"}))
def test_each_public_name_has_an_example(name):
    assert ast.parse(
        textwrap.dedent(getattr(tune, name).__doc__.split("Example:\n")[1]).replace("return ", "")
    ).body


def test_each_package_says_where_to_start():
    for path in ROOT.glob("tune/*/__init__.py"):
        text = ast.get_docstring(ast.parse(path.read_text()))
        assert "import" in text and "start with" in text.lower(), path
        for name in re.findall(r"`([\w/]+\.py)`", text):
            assert (path.parent / name).exists(), (path, name)


def test_the_trainable_of_the_manual_learns_and_keeps_its_test_set_for_the_end(tmp_path):
    path = tmp_path / "from_the_manual.py"
    path.write_text(blocks("docs/trainables.md", "python")[0])
    job = {"folder": tmp_path, "params": {"lr": 0.03}, "metric": "val/accuracy"}
    run = run_trial(str(path), **job)
    assert run.curve("val/accuracy")[-1] > 0.85 and not run.curve("test/accuracy")
    assert (
        run_trial(str(path), **job, checkpoint=run.path(3), evaluating=True).exited.values["test/accuracy"]
        > 0.85
    )


def test_the_python_example(shared_ray, here):
    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert names["again"].best == names["result"].best and names["weights"]["0.weight"].shape == (64, 64)


def test_the_commands(one_slot, here):
    run_commands("docs/commands.md", here)
    assert "0.weight" in torch.load(here / "weights.pt")


def test_the_resume_commands(one_slot, here):
    run_commands("docs/resuming.md", here)
    assert (len(list(here.glob("sweeps/lr/*"))), len(summary(here)["trials"])) == (1, 5)


def test_the_steering_commands(one_slot, here):
    tune.run("lr.yaml", trials=1, epochs=1, concurrency=1, mlflow=False)
    run_commands("docs/steering.md", here)
    trials = tune.run(resume="last").trials
    assert len(trials) == 6 and trials[1].params["lr"] == 0.1


@pytest.mark.slow
def test_the_example_of_tune_cache(tmp_path):
    (tmp_path / "train.py").write_text(blocks("docs/fidelity.md", "python")[0])
    with attempts(tmp_path / "train.py", tmp_path) as run:
        first, second = (run({"shift": shift}).curve("score")[0] for shift in (5, 0))
    assert first - second == pytest.approx(5)
