import json
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tune.check.__main__ import check
from tune.check.dry_run import covering_params
from tune.check.plan import expected_epochs
from tune.cli.arguments import Args
from tune.config import load_space
from tune.config.settings import Sampler, Settings
from tune.space import bounds
from tune.space.grammar import KINDS, MODIFIERS

DOCS = Path(__file__).parents[2] / "docs"
SPACE = """\
trainable: loop.py
metric: val/accuracy
mode: max
trials: 24
epochs: 9
params:
  width: {choice: [8, 16, 32, 64]}
  optimizer:
    choice:
      - {type: SGD, lr: {loguniform: [1e-3, 1], default: 0.1}}
      - {type: Adam, mode: {choice: [plain, fused]}}
"""
LOOP = """\
def train(params, trial):
    for epoch in trial.epochs():
        if params["optimizer"].get("mode") == "fused":
            raise ValueError("no fused kernel")
        trial.report({"val/accuracy": 0.5})
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(SPACE)
    Path("loop.py").write_text(LOOP)


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)


def test_the_preview_shows_the_tree_the_rungs_the_epochs_and_samples(capsys):
    assert check(Args(["space=s.yaml", "samples=2"])) == 0
    shown, warnings = capsys.readouterr()
    assert "after epoch 1, 3 of 9" in shown and re.search(r"about [67]\d, against 216", shown)
    assert re.search(r"\n      lr +0.001 to 1, log scale; default 0.1\n", shown)
    assert "0  width=8  optimizer.type=SGD  optimizer.lr=0.1  (baseline)" in shown
    assert re.findall(r"^ +(\d)  width=", shown, re.M) == ["0", "1", "2"] and not warnings


@pytest.mark.parametrize("count", [0, 3])
def test_json_holds_only_what_a_random_sweep_would_draw(capsys, count):
    assert check(Args(["space=s.yaml", "json=true", f"samples={count}", "seed=5", "metric=loss"])) == 0
    shown, warnings = capsys.readouterr()
    params = load_space("s.yaml").params
    assert json.loads(shown) == [params.sample(random.Random(f"5/{n}")) for n in range(count)]
    assert warnings.startswith("Warning: s.yaml:3: mode")


@pytest.mark.parametrize(
    ("word", "trials", "epochs"),
    [
        ("asha=false", 24, 24 * 9),
        ("asha=true", 1, 9),
        # The second trial goes all the way if it beats the first, and stops at epoch 1 if not.
        ("asha.promote=false", 2, 9 + (9 + 1) / 2),
        # With promotion, only the better of the two does.
        ("asha=true", 2, 9 + 1),
        ("asha.grace=3", 10**6, 10**6 * (3 + 6 / 3)),
    ],
)
def test_the_expected_epochs(word, trials, epochs):
    assert expected_epochs(load_space("s.yaml", [word]), trials) == pytest.approx(epochs, rel=0.02)


def test_few_runs_cover_every_branch_starting_from_the_defaults():
    assert list(covering_params(load_space("s.yaml").params)) == [
        {"width": 8, "optimizer": {"type": "SGD", "lr": 0.1}},
        {"width": 8, "optimizer": {"type": "Adam", "mode": "plain"}},
        {"width": 8, "optimizer": {"type": "Adam", "mode": "fused"}},
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code", "shown"),
    [
        ([], 1, "ValueError: no fused kernel"),
        (["params.optimizer.mode=plain"], 0, "Training takes about"),
        (["params.optimizer.mode=plain"], 0, "never read"),
        (["params.optimizer.mode=plain", "metric=val/acc"], 1, "Did you mean metric: val/accuracy?"),
        (["params.optimizer.mode=plain", "metric=bleu"], 0, "only if a later epoch does"),
        (["trainable=loop.py:trian"], 1, "has no function trian"),
    ],
)
def test_a_run_finds_what_reading_cannot(capsys, words, code, shown):
    assert check(Args(["space=s.yaml", "run=true", *words])) == code
    assert shown in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ("own_files", ["Promotion     ok"]),
        ("warm_up_counter", ["A resume would not be exact: the checkpoint lacks step."]),
        ("cached_backbone", ["functools.cache computes backbone() again in each", "Promotion     ok"]),
    ],
)
def test_a_run_checks_resuming_and_caching(style, shown):
    trainable = Path(__file__).parents[1] / f"checkpoint/resume/styles/{style}.py"
    Path("s.yaml").write_text(f"trainable: {trainable}\nmetric: score\nmode: min\ntrials: 9\nepochs: 9")
    done = python(
        "-m", "tune.check", "space=s.yaml", "run=true", "params={lr: {uniform: [0.01, 0.1]}, handicap: 0}"
    )
    assert done.returncode == 0 and all(text in done.stdout for text in shown), done.stdout + done.stderr


@pytest.mark.parametrize(
    "command", ["tune.check space=s.yaml", "tune.check --help", "tune.convert from=w.yaml"]
)
def test_the_commands_import_nothing_heavy(command):
    Path("w.yaml").write_text("method: grid\nparameters: {x: {values: [1, 2]}}")
    done = python("-X", "importtime", "-m", *command.split())
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert done.returncode == 0 and done.stdout and "yaml" in imported
    assert not imported & {"torch", "ray", "optuna", "mlflow", "numpy"}


@pytest.mark.slow
def test_bad_input_exits_2_with_no_traceback():
    done = python("-m", "tune.check", "space=s.yaml", "trails=3")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("command line: trails: unknown key. Did you mean trials?")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["space-files.md", "search.md", "objectives.md"])
def test_the_examples_in_the_docs_work(page, capsys):
    """A YAML block that starts with `# NAME.yaml` is that file. Any other is laid over space.yaml."""
    Path("train.py").write_text(LOOP)
    printed, blocks = "", re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S)
    for language, text in blocks:
        if language == "yaml":
            name = re.match(r"# (\S+\.yaml)\n", text)
            Path(name[1] if name else "part.yaml").write_text(
                text if name else f"extends: space.yaml\n{text}"
            )
            if page == "space-files.md":
                assert load_space(name[1] if name else "part.yaml").warnings == ()
        elif language == "sh":
            for line in text.splitlines():
                command, _, target = line.partition(" > ")
                _, _, module, *words = shlex.split(command, comments=True)
                if "run=true" not in words:
                    assert module == "tune.check" and check(Args(words)) == 0
                    printed += (output := capsys.readouterr().out)
                    Path(target or "output").write_text(output)
        elif language == "text" and (page != "objectives.md" or text.startswith("Require")):
            assert text in printed
    assert printed


def test_the_reference_page_has_every_key_and_limit():
    page = (DOCS / "space-files.md").read_text() + (DOCS / "keys.md").read_text()
    for key in [*Settings.model_fields, *Sampler.model_fields, *KINDS, *MODIFIERS]:
        assert re.search(rf"[`{{ .]{key}[`:]", page), key
    for limit in (
        bounds.FILE_BYTES,
        bounds.DEPTH,
        bounds.VALUES,
        bounds.SEARCHED_PARAMETERS,
        bounds.GRID_SIZE,
    ):
        assert f"| {limit:,} " in page


@pytest.mark.slow
def test_the_first_shipped_space_gets_no_warning():
    done = python("-m", "tune.check", "space=lr.yaml", "run=true")
    assert "Promotion     ok" in done.stdout and "Warning" not in done.stdout, done.stdout + done.stderr
