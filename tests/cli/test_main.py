"""The `warmsweep` command. `tests/test_installed.py` runs it from a wheel."""

import subprocess
import sys

import pytest

from tune.cli.main import COMMANDS
from tune.system.sources import PACKAGE


@pytest.fixture
def warmsweep(tmp_path):
    """Runs the script that pip writes, in a project that has its own tune.py."""
    script, project = tmp_path / "warmsweep", tmp_path / "project"
    script.write_text("import sys\nfrom tune.cli.main import main\nsys.exit(main())")
    project.mkdir()
    (project / "tune.py").write_text("raise SystemExit('the wrong tune')")
    return lambda *words: subprocess.run(
        [sys.executable, script, *words], cwd=project, capture_output=True, text=True
    )


def test_alone_it_lists_every_command(warmsweep):
    commands = {path.stem for path in PACKAGE.glob("*.py") if "run_command(" in path.read_text()}
    commands |= {path.parent.name for path in PACKAGE.glob("*/__main__.py")}
    run = warmsweep()
    assert set(COMMANDS) == commands
    assert run.returncode == 0 and all(f"\n  {name} " in run.stdout for name in commands)


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("swep", "Did you mean sweep?"),
        ("tune.train", "Did you mean train?"),
        ("space=a", "warmsweep sweep space=a"),
    ],
)
def test_a_wrong_command_gets_a_suggestion(warmsweep, word, hint):
    run = warmsweep(word)
    assert run.returncode == 2 and hint in run.stderr


def test_help_errors_and_hints_name_the_command_as_it_was_typed(warmsweep):
    assert "warmsweep sweep space=lr.yaml" in warmsweep("sweep", "--help").stdout
    assert "warmsweep check space=space.yaml" in warmsweep("init").stdout
    assert warmsweep("check", "space=space.yaml").returncode == 0
    run = warmsweep("convert", "from=space.yaml")
    assert run.returncode == 2 and "Run: warmsweep check" in run.stderr


def test_the_projects_own_tune_is_named_as_a_file(warmsweep):
    run = warmsweep("check", "space=lr.yaml", "trainable=tune")
    assert run.returncode == 2 and "Give it as a file: tune.py" in run.stderr


def test_a_letter_that_the_locale_lacks_is_escaped(warmsweep, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "project" / "space.yaml").write_text(
        "{command: echo, metric: loss, mode: min, trials: 2, epochs: 1, params: {a: {choice: [Zoë, b]}}}",
        encoding="utf-8",
    )
    run = warmsweep("check", "space=space.yaml")
    assert run.returncode == 0 and "Zo\\xeb" in run.stdout, run.stderr
