"""Finds the user's function, as Python would if they ran their script."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from tune.errors import did_you_mean


def load_trainable(trainable: str, workdir: Path) -> Callable[..., Any]:
    target, colon, name = trainable.rpartition(":")
    if not colon or not name.isidentifier():
        target, name = trainable, "train"
    _make_importable(workdir)
    module = _import_file(Path(target)) if target.endswith(".py") else _import_module(target)
    function = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise TypeError(
            f"{target} has no function {name}.{did_you_mean(name, functions)} "
            f"Define {name}(params, trial), or name another as {target}:NAME"
        )
    try:
        inspect.signature(function).bind({}, None)
    except TypeError:
        signature = inspect.signature(function)
        raise TypeError(f"{target} has {name}{signature}. Change it to {name}(params, trial)") from None
    return function


def _import_module(name: str) -> ModuleType:
    # `tune.fit` is a function, so there is no module of that name to import.
    return importlib.import_module("tune.loop" if name == "tune.fit" else name)


@cache
def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)
    # Under its own name where that is free, so that the files beside it import this same module.
    loaded = sys.modules.get(path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) == str(path):
        return loaded
    name = path.stem if loaded is None else f"{path.stem}_trainable"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
