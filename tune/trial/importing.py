"""Finds the user's function, as Python would if they ran their script."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from tune.errors import did_you_mean
from tune.trial.porting import watching_import

# By trainable. A warm worker imports before its first trial, when there is nobody to tell.
import_warnings: dict[str, list[str]] = {}


def load_trainable(trainable: str, workdir: Path) -> Callable[..., Any]:
    target, colon, name = trainable.rpartition(":")
    if not colon or not name.isidentifier():
        target, name = trainable, "train"
    _make_importable(workdir)
    with watching_import(Path(target).name) as warnings:
        module = _import_file(Path(target)) if target.endswith(".py") else _import_module(target)
    import_warnings.setdefault(trainable, warnings)
    function = getattr(module, name, None)
    if not callable(function):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise TypeError(
            f"{target} has no function {name}.{did_you_mean(name, functions)} "
            f"Define {name}(params, trial), or name another as {target}:NAME"
        )
    signature = inspect.signature(function)
    if not _takes_params_and_trial(signature):
        raise TypeError(f"{target} has {name}{signature}. Change it to {name}(params, trial)")
    return function


def _takes_params_and_trial(signature: inspect.Signature) -> bool:
    try:
        first, *_ = signature.bind({}, None).arguments
    except TypeError:
        return False
    return first not in ("trial", "model", "rank")


def _import_module(name: str) -> ModuleType:
    # `tune.fit` is a function, so there is no module of that name to import.
    return importlib.import_module("tune.loop" if name == "tune.fit" else name)


def _import_file(path: Path) -> ModuleType:
    _make_importable(path.parent)
    # Under its own name where that is free, so that the files beside it import this same module.
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_trainable"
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
