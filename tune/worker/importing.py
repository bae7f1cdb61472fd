"""Finds the user's function, as Python would if they ran their script."""

import ast
import importlib
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from tune.distributed.context import start_lone_group
from tune.errors import did_you_mean
from tune.system.import_path import make_importable, trainables_folders
from tune.trial.seeds import seed_everything
from tune.worker.standalone import watching_import

# By trainable. A template imports before any trial, when there is nobody to tell.
import_warnings: dict[str, list[str]] = {}


def load_trainable(
    trainable: str, workdir: Path, start_group: Callable[[], None] = start_lone_group
) -> Callable[..., Any]:
    """Imports `module[:function]` or `file.py[:function]`, and checks that it takes `(params, trial)`.

    The import runs under a fixed seed and on one thread, so that it gives the same in every process. A fork
    would hang after work on several threads. `start_group` stands in for `init_process_group`.
    """
    target, colon, name = trainable.rpartition(":")
    if not colon or not name.isidentifier():
        target, name = trainable, "train"
    make_importable(workdir)
    if trainable not in import_warnings:
        torch.set_num_threads(1)
        seed_everything(0)
    with watching_import(Path(target).name, start_group) as warnings:
        module = _import_file(Path(target), workdir) if target.endswith(".py") else _import_module(target)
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
    if name.startswith("trainables."):
        _merge_trainables()
    # `tune.fit` is a function, so there is no module of that name to import.
    return importlib.import_module("tune.loop" if name == "tune.fit" else name)


def _merge_trainables() -> None:
    """Lets `trainables` find both the user's modules and the shipped ones, whichever package Python chose."""
    package = importlib.import_module("trainables")
    if hasattr(package, "__path__"):
        package.__path__ = [*dict.fromkeys([*trainables_folders(), *package.__path__])]


def _import_file(path: Path, workdir: Path) -> ModuleType:
    """Imports a file as a script or, if it has relative imports, as a module of its package."""
    levels = _relative_levels(path)
    if not levels:
        return _import_script(path)
    top = _top_package(path, levels, workdir)
    parts = path.relative_to(top).with_suffix("").parts
    return importlib.import_module(".".join([_package_name(top), *parts]).removesuffix(".__init__"))


@cache  # so that a fork need not parse the file again
def _relative_levels(path: Path) -> int:
    """The most dots that an import in the file starts with."""
    # In a worker this puts the pinned version in linecache, since the file may have changed or gone.
    SourceFileLoader(path.stem, str(path)).get_code(path.stem)
    linecache.checkcache(str(path))
    nodes = ast.walk(ast.parse("".join(linecache.getlines(str(path)))))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _top_package(path: Path, levels: int, workdir: Path) -> Path:
    """The outermost folder of the file's package. It needs no `__init__.py`, as with `python -m`."""
    inside = [folder for folder in path.parents if workdir in folder.parents]
    if len(inside) >= levels and not (path.parent / "__init__.py").is_file():
        return inside[-1]
    top = path.parents[min(levels, len(path.parents)) - 1]
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    return top


def _package_name(folder: Path) -> str:
    """The name under which the folder can be imported: its own, unless another package has that."""
    if str(folder.parent) not in sys.path:
        sys.path.append(str(folder.parent))  # last, since its other folders are not the project's
    if folder.name == "trainables":
        _merge_trainables()
    name = folder.name.replace(".", "_")
    while (locations := _locations(name)) is not None:
        if str(folder) in locations:
            return name
        name = f"{name}_trainable"
    if (folder / "__init__.py").is_file():
        _run_file(name, folder / "__init__.py")
    else:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


def _locations(name: str) -> list[str] | None:
    """The folders of the package that this name imports. None if the name is free."""
    if name in sys.modules:
        return [*getattr(sys.modules[name], "__path__", [])]
    spec = importlib.util.find_spec(name)
    return None if spec is None else [*(spec.submodule_search_locations or [])]


def _import_script(path: Path) -> ModuleType:
    make_importable(path.parent)
    # Under its own name where that is free, so that the files beside it import this same module.
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name = f"{name}_trainable"
    return _run_file(name, path)


def _run_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
