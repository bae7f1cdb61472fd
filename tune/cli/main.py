"""The `warmsweep` command. `warmsweep sweep ...` is `python -m tune.sweep ...`, and so on for each command.

Unlike `python -m`, it imports this package before it looks in the current folder, so it also works in a
project that has a `tune.py` of its own.
"""

import os
import runpy
import sys
from pathlib import Path

from tune.errors import did_you_mean
from tune.system.import_path import make_importable
from tune.system.invocation import PROGRAM, STARTED_BY_PROGRAM

COMMANDS = {
    "init": "Write a small working train.py and space.yaml here",
    "check": "Validate a space file, and show its plan",
    "train": "Train once",
    "sweep": "Run a sweep, or resume one",
    "ui": "Watch sweeps in a browser, with MLflow's UI",
    "list": "List the sweeps",
    "clean": "Remove the checkpoints of trials that lost",
    "steer": "Show a running sweep, stop or add a trial, change its budget, or finish it",
    "report": "Show a sweep's results, and write its report",
    "evaluate": "Score a checkpoint, or write its predictions or weights",
    "remote": "Follow, stop, fetch or browse a sweep on a cluster",
    "convert": "Print a W&B or Hydra sweep as a space file",
}


def main() -> int:
    """Runs the command that the first word names. With none, lists the commands."""
    name, *words = sys.argv[1:] or ["--help"]
    if name == "help" and words:
        name, words = words[0], ["--help"]
    if name in ("--help", "-h", "help"):
        print(_usage())
        return 0
    if name not in COMMANDS:
        print(_unknown(name), _usage(), sep="\n\n", file=sys.stderr)
        return 2
    os.environ[STARTED_BY_PROGRAM] = "1"
    sys.argv[1:] = words
    _import_from_current_folder()
    runpy.run_module(f"tune.{name}", run_name="__main__", alter_sys=True)
    return 0


def _usage() -> str:
    rows = "".join(f"  {name:<10}{job}\n" for name, job in COMMANDS.items())
    usage = f"usage: {PROGRAM} COMMAND [key=value ...]"
    return f"{usage}\n\n{rows}\n{PROGRAM} COMMAND --help lists what it takes."


def _unknown(name: str) -> str:
    if "=" in name:
        return f"{name}: the command comes first, as in: {PROGRAM} sweep {name}"
    return f"{name}: unknown command.{did_you_mean(name.removeprefix('tune.').lower(), COMMANDS)}"


def _import_from_current_folder() -> None:
    """Gives the import path that `python -m` has: the current folder in place of the script's."""
    if sys.flags.safe_path:
        return
    if Path(sys.path[0]) == Path(sys.argv[0]).resolve().parent:
        del sys.path[0]
    make_importable(Path.cwd())
