"""Writes commands in the form that the user typed: `python -m tune.sweep` or `warmsweep sweep`."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from tune.system.import_path import has_own_tune

PROGRAM = "warmsweep"
# Set by the `warmsweep` command. A variable, so that a job on a cluster can be told too.
STARTED_BY_PROGRAM = "TUNE_STARTED_BY_WARMSWEEP"


def command_words(name: str) -> list[str]:
    """The words that start the command `name`, such as `sweep`."""
    return [PROGRAM, name] if STARTED_BY_PROGRAM in os.environ else ["python", "-m", f"tune.{name}"]


def as_typed(text: str) -> str:
    """The text, with each `python -m tune.NAME` in the form that the user typed."""
    return re.sub(r"python -m tune\.(\w+)\b(?!\.\w)", lambda found: " ".join(command_words(found[1])), text)


def own_command() -> list[str]:
    """The words that started this process."""
    words = sys.orig_argv[1:]
    return [PROGRAM, *words[1:]] if words and Path(words[0]).name == PROGRAM else ["python", *words]


def job_command(module: str, project: Path | None) -> str:
    """A shell command that runs one of our modules on another machine, in a copy of the project if given."""
    form = f"{STARTED_BY_PROGRAM}=1 " if STARTED_BY_PROGRAM in os.environ else ""
    if project is None or not has_own_tune(project):
        return f"{form}exec python -m {module}"
    # Ray puts the job's folder on PYTHONPATH. With -I, Python ignores that and finds the installed package.
    redirect = "$(python -I -c 'from tune.system.import_path import REDIRECT; print(REDIRECT)')"
    return f'{form}PYTHONPATH="{redirect}${{PYTHONPATH:+:$PYTHONPATH}}" exec python -P -m {module}'


def shell() -> Any:
    """IPython's, if this process is one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def in_notebook() -> bool:
    return hasattr(shell(), "kernel")


def is_interactive() -> bool:
    return shell() is not None or hasattr(sys, "ps1")
