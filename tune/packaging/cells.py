"""Turns a function that workers cannot import, such as one from a notebook's cell, into a file that they can.

The function is pickled with all that it uses. The file beside the pickle has the source of those functions,
so that tracebacks show it, and the resume check takes it for the user's own code.
"""

import ast
import hashlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from tune.errors import InputError
from tune.system.files import replace_text, replacing

FOLDER, FILE, FUNCTION = "notebook_trainables", "cells.py", "trainable"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_HEAD = f'''"""Written by tune.run. It loads a function of a notebook, and what that uses, from cells.pkl."""

import functools

from tune.packaging.cells import load

load(globals(), "{_PYTHON}", cached=lambda function, settings: functools.lru_cache(**settings)(function))

if False:  # The source, which is only read.
    pass
'''


def as_trainable(
    function: Any, workdir: Path, digests_of: Callable[[dict[str, Any]], dict[str, str]]
) -> tuple[str, Path | None]:
    """The function's name for a space, and the folder that was written if it is in no module.

    The digest of the variables that it uses goes into the file, so that a resume sees a change to them as
    one to the code. Their pickle would not do, since it differs from process to process.
    """
    name = getattr(function, "__qualname__", "")
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if module and module.__name__ != "__main__" and file and getattr(module, name, None) is function:
        return f"{module.__name__}:{name}", None
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    try:
        pickler.dump(function)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        raise InputError(
            f"trainable: {pickler.culprit() or 'the function'} cannot be sent to a worker: {error}.\n"
            "  Make it inside the function, or in one with @tune.cache."
        ) from None
    if pickler.unreadable:
        raise InputError(
            f"trainable: Python has no source for {pickler.unreadable}.\n"
            "  Define it in a file, or in a cell of Jupyter or IPython."
        )
    variables = hashlib.sha256(ascii(digests_of(pickler.variables())).encode()).hexdigest()[:16]
    source = "".join([*pickler.lines, f"\n# The digest of its variables: {variables}\n"])
    folder = workdir / FOLDER / hashlib.sha256(source.encode() + pickled.getbuffer()).hexdigest()[:12]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing((folder / FILE).with_suffix(".pkl")) as stored:
            stored.write(pickled.getbuffer())
        replace_text(folder / FILE, source)
    except OSError as error:
        raise InputError(f"trainable: cannot write in {folder}: {error.strerror}.") from None
    return f"{folder / FILE}:{FUNCTION}", folder


def is_from_cells(trainable: str) -> bool:
    return Path(trainable).match(f"{FOLDER}/*/{FILE}:{FUNCTION}")


def load(namespace: dict[str, Any], python: str, cached: Callable[..., Any]) -> None:
    """Fills the module that `as_trainable` has written. Stored files call it, so its signature stays."""
    file = namespace["__file__"]
    if python != _PYTHON:
        raise RuntimeError(f"{file} needs Python {python}. Or run the cells and tune.run again, with resume=")

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            if name[0] == "code":
                return _moved(marshal.loads(name[1]), file, name[2])
            return {"globals": namespace, "cached": cached}[name[0]]

    with Path(file).with_suffix(".pkl").open("rb") as stored:
        namespace[FUNCTION] = Unpickler(stored).load()
    # Instances of the user's classes are told from a library's by their module.
    for value in [*namespace.values()]:
        for cls in (value if inspect.isclass(value) else type(value)).__mro__:
            if cls.__module__ == "__main__":
                cls.__module__ = namespace["__name__"]
                namespace.setdefault(cls.__name__, cls)


def _moved(code: CodeType, file: str, lines: int) -> CodeType:
    inner = tuple(_moved(one, file, lines) if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.replace(co_filename=file, co_firstlineno=code.co_firstlineno + lines, co_consts=inner)


def _cached(*_: Any) -> None:
    """Stands for the function of that name which the written module gives to `load`."""


class _Pickler(cloudpickle.Pickler):
    """Gives the notebook's functions the written module's variables, and their place in its source."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.lines = _HEAD.splitlines(keepends=True)
        self.unreadable: str | None = None
        self._main = vars(sys.modules["__main__"])
        # cloudpickle makes one new dict for all functions that share their globals, unless it has one.
        self._globals: dict[str, Any] = self.globals_ref.setdefault(id(self._main), {})
        self._shifts: dict[tuple[str, int], int] = {}
        self._shift_of: dict[int, int] = {}
        self._names: list[str] = []

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, CodeType) and id(value) in self._shift_of:
            return "code", marshal.dumps(value, 2), self._shift_of[id(value)]
        return ("globals",) if value is self._globals else ("cached",) if value is _cached else None

    def reducer_override(self, value: Any) -> Any:
        is_cache = hasattr(type(value), "cache_info") and hasattr(value, "cache_parameters")
        if is_cache and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType) and value.__globals__ is self._main:
            self._add_source(value)
        return super().reducer_override(value)

    def variables(self) -> dict[str, Any]:
        """Those of the notebook that the pickled functions name."""
        return {name: self._main[name] for name in self._names if name in self._main}

    def culprit(self) -> str | None:
        """The variable that cannot be pickled."""
        for name, value in self.variables().items():
            if not (inspect.isroutine(value) or inspect.isclass(value)):
                try:
                    _Pickler(io.BytesIO()).dump(value)
                except Exception:
                    return f"the variable {name}"
        return None

    def _add_source(self, function: FunctionType) -> None:
        """Copies the statement that defines the function, which may be a whole class, and no more."""
        code = function.__code__
        pending = [code]
        for inner in pending:
            self._names += inner.co_names
            pending += [one for one in inner.co_consts if isinstance(one, CodeType)]
        cell = linecache.getlines(code.co_filename)
        for statement in ast.parse("".join(cell)).body:
            first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
            if first <= code.co_firstlineno <= (statement.end_lineno or first):
                if (code.co_filename, first) not in self._shifts:
                    self.lines.append("\n")
                    self._shifts[code.co_filename, first] = len(self.lines) + 1 - first
                    own = cell[first - 1 : statement.end_lineno]
                    self.lines += [textwrap.indent(line.rstrip("\n"), "    ") + "\n" for line in own]
                self._shift_of[id(code)] = self._shifts[code.co_filename, first]
                return
        # A dataclass's methods have no source either.
        if function.__qualname__ == function.__name__ and self._main.get(function.__name__) is function:
            self.unreadable = function.__name__
