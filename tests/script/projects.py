"""Sweeps of a small script in the current folder, with real processes and no Ray."""

import textwrap
from pathlib import Path

import yaml

import tune
from tests.sweeps import ONE_RANGE
from tune.backends.local import LocalBackend
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.reporting.view import View

START = """
import json, os, sys, time
from pathlib import Path
args = dict(word[2:].partition("=")[::2] for word in sys.argv[1:] if word.startswith("--"))
x = float(args.get("x", 0))
"""
SPACE = {"command": "python fit.py ${args}", "metric": "score", "mode": "max", "trials": 2, "epochs": 3}
SPACE |= {"sampler": "random", "asha": False, "mlflow": False, "params": ONE_RANGE}


def write_script(code, **settings):
    Path("fit.py").write_text(START + textwrap.dedent(code))
    Path("space.yaml").write_text(yaml.safe_dump(SPACE | settings))


def sweep(code=None, backend=None, **settings):
    """With no code, it resumes."""
    if code is not None:
        write_script(code, **settings)
    request = (
        Request("sweep", "space.yaml") if code is not None else Request("sweep", None, (), settings, "last")
    )
    with open_sweep(request) as handle:
        run_sweep(handle, backend or LocalBackend("cpu"), View(1))
    return tune.load(handle.record.folder.path)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
