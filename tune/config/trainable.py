"""Finds the trainable's file or module without importing it, which would take seconds and run its code."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from tune.errors import did_you_mean
from tune.space import Unclear
from tune.system.import_path import has_own_tune, trainables_folders

_FORMS = "Write a module (my_project.train) or a .py file, with :name if the function is not train."


def find_trainable(written: str, folder: Path) -> str:
    """The same trainable, with a file's path made absolute."""
    target, colon, function = written.rpartition(":")
    if not colon or written.endswith(".py"):
        target, colon, function = written, "", ""
    if colon and not function.isidentifier():
        raise Unclear(f"{function!r} is not the name of a function", _FORMS)
    if target.endswith(".py"):
        return f"{_find_file(target, folder)}{colon}{function}"
    if not all(part.isidentifier() for part in target.split(".")):
        raise Unclear(f"{target} is neither a module's name nor a .py file", _FORMS)
    if target != "tune.fit" and target.partition(".")[0] == "tune" and (own := _own_tune_file(target)):
        raise Unclear(
            f"{target} would be looked for in warmsweep's own package, which is also named tune",
            f"Give it as a file: {os.path.relpath(own, folder)}{colon}{function}",
        )
    if target != "tune.fit" and target not in sys.modules and _spec(target) is None:
        parent, _, last = target.rpartition(".")
        if is_file(folder / f"{target}.py"):
            fix = f"For the file beside the space file, write {target}.py{colon}{function}"
        elif parent and not colon and (spec := _spec(parent)) and not spec.submodule_search_locations:
            fix = f"For a function in {parent}, write {parent}:{last}"
        else:
            fix = f"Install it, or run from the folder that holds it. {_FORMS}"
        raise Unclear(f"there is no module {target}", fix)
    return written


def _find_file(name: str, folder: Path) -> str:
    path = os.path.normpath(folder.absolute() / typed_path(name))
    if not is_file(Path(path)):
        nearest = did_you_mean(name, (file.name for file in folder.glob("*.py")))
        raise Unclear(
            f"there is no file {path}.{nearest}", f"A relative path starts from {folder.absolute()}"
        )
    return path


def _own_tune_file(module: str) -> Path | None:
    """The file that this module would be in the project's own `tune.py` or `tune/`."""
    stem = Path.cwd().joinpath(*module.split("."))
    files = [stem / "__init__.py", stem.with_suffix(".py")] if has_own_tune(Path.cwd()) else []
    return next(filter(is_file, files), None)


def _spec(name: str) -> ModuleSpec | None:
    top, *rest = name.split(".")
    try:
        spec = PathFinder.find_spec(top, [str(Path.cwd()), *sys.path]) if top != "tune" else None
        if spec is None or spec.origin is None:  # editable installs have finders of their own
            spec = find_spec(top) or spec
    except ValueError:
        return None
    # importlib.util.find_spec would import each parent package on the way down.
    for depth, part in enumerate(rest):
        folders = list(spec.submodule_search_locations or []) if spec else []
        if folders and (top, depth) == ("trainables", 0):  # the user's and the shipped ones are one package
            folders = [str(Path.cwd() / top), *trainables_folders(), *folders]
        spec = PathFinder.find_spec(part, folders)
    return spec


def typed_path(text: str) -> Path:
    """Takes Windows' backslashes, and ~ for the home folder."""
    path = Path(text.replace("\\", "/"))
    try:
        return path.expanduser()
    except (RuntimeError, ValueError):
        return path


def is_file(path: Path) -> bool:
    """A pipe counts, so that `space=<(...)` works."""
    try:
        return path.exists() and not path.is_dir()
    except (OSError, ValueError):
        return False
