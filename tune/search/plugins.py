"""Loads the classes that a space file names by import path, and turns their faults into clear errors."""

import contextlib
import difflib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tune.config import SweepConfig
from tune.config.settings import Plugin
from tune.errors import InputError, SweepError, did_you_mean
from tune.search.samplers.base import NoMoreTrials, NotYet
from tune.system.files import is_disk_full
from tune.system.sources import PACKAGE


class LoadedPlugin:
    """The class that a plug-in's entry names. `key` is where the entry stands in the space file."""

    def __init__(self, key: str, entry: Plugin, config: SweepConfig, workdir: Path) -> None:
        self._key, self._entry, self._config = key, entry, config
        module_name, _, name = entry.type.rpartition(":" if ":" in entry.type else ".")
        try:
            module = _import(module_name, workdir)
        except (Exception, SystemExit) as error:
            raise self.refusal(f"cannot be imported: {_describe(error)}") from None
        if not inspect.isclass(cls := getattr(module, name, None)):
            nearest = did_you_mean(name, (key for key in dir(module) if key[:1].isupper()))
            raise self.refusal(f"is not a class in {module_name}.{nearest}")
        self.cls: Any = cls

    def is_a(self, module: str, name: str) -> bool:
        """Without importing a library that the class has not imported itself."""
        return module in sys.modules and issubclass(self.cls, getattr(sys.modules[module], name))

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.cls).parameters and argument not in self._entry.options

    def make(self, **more: Any) -> Any:
        """Calls the constructor with the entry's keys, and with what it takes of the sweep's own settings."""
        config, options = self._config, self._entry.options
        known: dict[str, Any] = {"metric": config.metric, "mode": config.mode}
        for name, own in known.items():
            if options.get(name, own) != own:
                raise self.refusal(f"has {name}: {options[name]}, but the sweep has {own}. Remove the key")
        known |= dict.fromkeys(("max_t", "max_epochs"), config.epochs)
        known |= dict.fromkeys(("seed", "random_state_seed"), config.seed)
        supplied = {name: value for name, value in known.items() if self.takes(name)}
        try:
            return self.cls(**supplied, **more, **options)
        except Exception as error:
            takes = inspect.signature(self.cls).parameters
            hint = "".join(did_you_mean(name, takes) for name in options if name not in takes)
            raise self.refusal(f"cannot be made: {_describe(error)}.{hint}") from None

    def check_methods(self, base: type) -> None:
        """A misspelt method would never be called, and the base class would answer in its place."""
        expected = [name for name in dir(base) if not name.startswith("_")]
        inherited = [name for name in expected if getattr(self.cls, name) is getattr(base, name)]
        for name in set(dir(self.cls)) - set(dir(base)):
            if callable(getattr(self.cls, name)) and not name.startswith("_"):
                near = difflib.get_close_matches(name, inherited, 1, cutoff=0.85)
                if near or name.startswith("on_"):
                    hint = f"Did you mean {near[0]}?" if near else f"It can have {', '.join(expected)}"
                    raise self.refusal(f"has a method {name}, which would never be called. {hint}")

    def refusal(self, what: str) -> InputError:
        return InputError(f"{self._key}: {self._entry.type} {what}")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (NoMoreTrials, NotYet, InputError):
            raise
        except (Exception, SystemExit) as error:
            if is_disk_full(error):
                raise
            raise SweepError(
                f"{self._key}: {self._entry.type} raised {_describe(error)}\n"
                "  Nothing that was recorded is lost. Fix it or name another, then resume."
            ) from error


def _describe(error: BaseException) -> str:
    """The error, and the innermost line outside this package that led to it."""
    frames = [one for one in traceback.extract_tb(error.__traceback__) if "importlib" not in one.filename]
    frames = [frame for frame in frames if not Path(frame.filename).is_relative_to(PACKAGE)]
    where = f" (in {frames[-1].name}, {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _import(name: str, workdir: Path) -> ModuleType:
    path = Path(name) if name.endswith(".py") else None
    added = [str(folder) for folder in (workdir, *([path.parent] if path else []))]
    sys.path.extend(added)
    try:
        return importlib.import_module(name) if path is None else _import_file(path)
    finally:
        for folder in added:
            sys.path.reverse()
            sys.path.remove(folder)
            sys.path.reverse()


def _import_file(path: Path) -> ModuleType:
    """Anew for each launch, under a name that hides no other module."""
    spec = importlib.util.spec_from_file_location(f"{path.stem}_plugin", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
