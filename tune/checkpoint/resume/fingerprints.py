"""Short digests of all that some variables lead to, by which two moments or two processes are compared.

The walk goes through attributes, containers, closures, default arguments, generators, and the globals that
the user's functions name. It only reads: no method of the user's is called.
"""

import contextlib
import functools
import gc
import hashlib
import io
import marshal
import operator
import random
import sys
import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from tune.checkpoint.codec import GENERATORS, generator_state
from tune.checkpoint.resume.bytecode import attributes_set_by, attributes_set_in, names_used_by
from tune.checkpoint.tensors import sample
from tune.compat import torch as torch_compat
from tune.system.sources import is_users, is_users_class

# Up to these sizes all of a value is read, and beyond them a sample. That keeps the cost at milliseconds.
_WHOLE_ELEMENTS, _SAMPLED_ELEMENTS = 2**16, 4096
_WHOLE_ITEMS, _SAMPLED_ITEMS, _WHOLE_PLAIN_ITEMS = 256, 64, 200_000
_MOST_VALUES = 500_000
_PLAIN = (int, float, complex, str, bytes, type(None), range, Enum, PurePath, np.generic)
# These only pass on what the loop tells them, or hold threads and locks.
_LOGGERS = ("logging", "tensorboard", "torch.utils.tensorboard", "wandb", "mlflow")
_WITHOUT_STATE = (*_LOGGERS, "threading", "_thread")
# By class, what a library sets anew before each use, or to the same value at the first.
_SET_ON_USE = {
    "DistributedSampler": "epoch",
    "PreTrainedConfig": "problem_type",
    "PretrainedConfig": "problem_type",
    "PreTrainedTokenizerBase": "deprecation_warnings",
}
_CLOCKS = {clock: clock() for clock in (time.time, time.monotonic, time.perf_counter)}
# A digest that equals no value's.
LOST = "lost"
FUNCTOOLS_CACHE: Any = type(functools.cache(len))
# mypy does not take a class for hashable.
_by_type: Any = functools.cache


class Fingerprint(NamedTuple):
    """The digest of one value, without its parts, which have their own."""

    digest: str
    # The path of the variable or the object from which the walk came to it.
    root: str
    # For a tensor that is only sampled, a count of its changes in this process.
    version: int = 0
    # Whether it is a float, a tensor or an array, as what is computed from weights or a rate would be.
    is_real: bool = False


class Walk:
    """One walk from some variables. It gives each value a path, such as `loader.dataset.noise`.

    Some objects are a library's to restore, such as a kept optimizer or Lightning's Trainer. The walk takes
    no digests there, and only searches them for objects of the user's.

    Args:
        restored: The ids of those objects, and of the tensors whose values the checkpoint holds.
        skipped: The ids of objects that are not looked at.
        names: By id, the objects that earlier walks found by such a search, with their paths.
        in_caches: Whether it also looks at what `functools.cache` holds.
    """

    def __init__(
        self,
        restored: Collection[int] = (),
        skipped: Iterable[int] = (),
        names: Mapping[int, tuple[str, Any]] | None = None,
        in_caches: bool = False,
    ) -> None:
        self._restored, self._earlier_names, self._in_caches = restored, names or {}, in_caches
        # Each epoch seeds the global generators.
        draws: list[Any] = [random.random, np.random.rand]
        self._skipped = {*skipped, id(torch.default_generator), *(id(draw.__self__) for draw in draws)}
        self.names: dict[int, tuple[str, Any]] = {}
        self._taken = {path for path, _ in self._earlier_names.values()}
        self.optimizers: dict[str, torch.optim.Optimizer] = {}
        # By id. They hold the objects, so that no id is used twice.
        self.seen: dict[int, tuple[str, Any]] = {}
        self.searched: dict[int, Any] = {}
        self._found: dict[str, Fingerprint] = {}
        self._to_visit: deque[tuple[str, str, Any]] = deque()
        self._to_search: deque[Any] = deque()
        self._roots: set[str] = set()
        self._set_in_scopes: set[str] = set()
        # The globals that code names, each with its module's id: those that have a value, and the others.
        self.globals: set[tuple[int, str]] = set()
        self.unbound: set[tuple[int, str]] = set()

    def run(
        self, variables: Mapping[str, Any], searched: Iterable[Any] = (), scopes: Iterable[Any] = ()
    ) -> dict[str, Fingerprint]:
        """By path. `scopes` are pairs of code and its globals, of which those that it names are walked."""
        for name, value in variables.items():
            self._add_root(name, value)
        for code, scope in scopes:
            self._add_globals(code, scope)
            self._set_in_scopes |= attributes_set_in(code)
        self._to_search += searched
        with torch.no_grad():
            while self._to_visit or self._to_search:
                if len(self._found) + len(self.searched) > _MOST_VALUES:
                    return self._found | {"(more_than_can_be_compared)": Fingerprint(LOST, "")}
                if self._to_visit:
                    self._visit(*self._to_visit.popleft())
                else:
                    self._search(self._to_search.popleft())
        return self._found

    def _add_root(self, name: str, value: Any) -> str:
        path, count = name, 1
        while path in self._roots or path in self._taken:
            path = f"{name} #{(count := count + 1)}"
        self._roots.add(path)
        self._to_visit.append((path, path, value))
        return path

    def _add_globals(self, code: CodeType | None, scope: Mapping[str, Any]) -> None:
        """With no code, all of a module's."""
        for name in names_used_by(code) if code else [*scope]:
            if name in scope and not name.startswith("__") and (id(scope), name) not in self.globals:
                self.globals.add((id(scope), name))
                self._add_root(name, scope[name])
            elif code and _is_users_module(module := sys.modules.get(name)):  # imported inside the function
                self._add_found(name, module)
            elif name not in scope:
                self.unbound.add((id(scope), name))

    def _add_found(self, name: str, value: Any) -> None:
        """For an object that no variable names. It keeps its path from walk to walk."""
        if id(value) in self.names or id(value) in self.seen:
            return
        if id(value) in self._earlier_names:
            path = self._earlier_names[id(value)][0]
            self._to_visit.append((path, path, value))
        else:
            path = self._add_root(name, value)
        self.names[id(value)] = path, value

    def _visit(self, path: str, root: str, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._found[path] = Fingerprint(_hashed(repr(value)), root, is_real=_is_real(value))
            return
        if id(value) in self._skipped or _has_no_state(type(value)):
            return
        if id(value) in self.seen:
            self._found[path] = Fingerprint(f"as {self.seen[id(value)][0]}", root)
            return
        self.seen[id(value)] = path, value
        version = 0
        try:
            digest, parts = self._describe(path, value)
            self._to_visit += ((path + step, root, part) for step, part in parts)
            if isinstance(value, torch.Tensor) and id(value) not in self._restored:
                version = torch_compat.changes_of(value) if value.numel() > _WHOLE_ELEMENTS else 0
        except Exception:  # such as SystemRandom, which has no state, or a dict that a thread is changing
            digest = "unreadable"
        is_new_number = _is_real(value) and id(value) not in self._restored
        self._found[path] = Fingerprint(digest, root, version, is_new_number)

    def _describe(self, path: str, value: Any) -> tuple[str, Iterable[tuple[str, Any]]]:
        """The value's own digest, and its parts with the steps that lead to them."""
        kind = type(value)
        if isinstance(value, torch.Tensor) and id(value) in self._restored:
            return f"requires_grad {value.requires_grad}", ()
        if isinstance(value, (torch.Tensor, np.ndarray, bytearray, *GENERATORS)) or _is_table(kind):
            return _content_digest(value), ()
        if isinstance(value, ModuleType | type | FunctionType):
            return getattr(value, "__qualname__", value.__name__), self._parts_of_code(value)
        if isinstance(value, FUNCTOOLS_CACHE):
            held = [one for one in gc.get_referents(value) if self._in_caches and one is not vars(value)]
            for one in held:  # a cache that fills changes nothing, but a result that is changed does
                for result in one.values() if isinstance(one, dict) else [one]:
                    if not (isinstance(result, _PLAIN) or callable(result)) or isinstance(result, nn.Module):
                        self._add_found(f"{path}()", result)
            return "a cache", [(" (function)", value.__wrapped__)]
        if isinstance(value, io.IOBase):
            return str(value.closed or value.writable() or value.tell()), ()
        if isinstance(value, dict | list | tuple | deque | set | frozenset):
            outline, parts = _items(value)
            if not is_users_class(kind):
                return outline, parts
        else:
            outline, parts = _outline(value), [(f" ({n})", one) for n, one in enumerate(_hidden_parts(value))]
        if isinstance(value, torch.optim.Optimizer):
            self.optimizers[path] = value
        attributes = self._own_attributes(value)
        if is_users_class(kind):
            self._add_found(kind.__name__, kind)
        outline = _hashed(f"{outline} {sorted(attributes)}")
        return outline, [*parts, *((f".{name}", part) for name, part in attributes.items())]

    def _parts_of_code(self, value: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(value, ModuleType):
            if _is_users_module(value):
                self._add_globals(None, vars(value))
            return ()
        if isinstance(value, type):
            members = vars(value) if is_users_class(value) else {}
            own = {n: m for n, m in members.items() if not n.startswith("__") or isinstance(m, FunctionType)}
            for base in filter(is_users_class, value.__bases__):
                self._add_found(base.__name__, base)
            return [(f".{name}", member) for name, member in own.items()]
        cells = _closure(value)
        if not is_users(value.__code__.co_filename):
            self._to_search += cells.values()
            return ()
        self._add_globals(value.__code__, value.__globals__)
        arguments = value.__code__.co_varnames[: value.__code__.co_argcount]
        defaults = dict(zip(arguments[::-1], (value.__defaults__ or ())[::-1], strict=False))
        parts = cells | defaults | (value.__kwdefaults__ or {}) | vars(value)
        return [(f".{name}", part) for name, part in parts.items()]

    def _own_attributes(self, value: Any) -> dict[str, Any]:
        """Those that need digests. The others are searched."""
        kind, attributes = type(value), _attributes(value)
        is_restored = id(value) in self._restored or kind.__module__.startswith("tune.")
        for base in kind.__mro__:
            attributes.pop(_SET_ON_USE.get(base.__name__, ""), None)
        is_training_state = is_restored or isinstance(value, nn.Module | torch.optim.Optimizer)
        if not (_has_a_librarys_base(kind) and is_training_state):
            return attributes
        users, own = attributes_set_by(kind), {}  # type: ignore[arg-type]
        for name, part in attributes.items():
            if name in users or name in self._set_in_scopes or not (is_restored or name.startswith("_")):
                own[name] = part
            else:
                self._to_search.append(part)
        if isinstance(value, nn.Module):
            hooks = [hook for hook in torch_compat.hooks_of(value) if _is_users_object(hook)]
            own |= {} if is_restored else torch_compat.members_of(value) | {"hooks": len(hooks)}
        return own

    def _search(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, _PLAIN) or id(value) in self._skipped or _has_no_state(kind):
            return
        is_empty = kind in (dict, OrderedDict, set) and not value  # as most of a layer's tables of hooks are
        if is_empty or id(value) in self.seen or id(value) in self.searched:
            return
        self.searched[id(value)] = value
        if _is_users_object(value) and kind is not MethodType:
            self._add_found(value.__name__ if kind is FunctionType else kind.__name__, value)
            return
        with contextlib.suppress(Exception):
            if isinstance(value, DataLoader) and torch_compat.has_persistent_workers(value):
                self._found["persistent_workers"] = Fingerprint(LOST, "")
            if isinstance(value, dict | list | tuple | deque | set | frozenset):
                self._to_search += (part for _, part in _items(value)[1])
            elif isinstance(value, FunctionType):
                self._to_search += _closure(value).values()
            elif not isinstance(value, ModuleType | type | torch.Tensor | np.ndarray) and not _is_table(kind):
                self._to_search += [*_attributes(value).values(), *_hidden_parts(value)]


def _hashed(data: str | bytes) -> str:
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _is_real(value: Any) -> bool:
    """A clock's reading is not, since no two attempts have the same."""
    if isinstance(value, float):
        return not any(began <= value <= clock() for clock, began in _CLOCKS.items())
    return isinstance(value, torch.Tensor | np.ndarray | np.floating)


@_by_type
def _has_no_state(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(tuple(f"{package}." for package in _WITHOUT_STATE))


@_by_type
def _has_a_librarys_base(kind: type) -> bool:
    own = ("builtins", "abc", "typing")
    return any(not is_users_class(base) and base.__module__ not in own for base in kind.__mro__)


@_by_type
def _is_table(kind: type) -> bool:
    return hasattr(kind, "iloc") and any(base.__module__.startswith("pandas") for base in kind.__mro__)


def _is_users_module(module: Any) -> bool:
    return isinstance(module, ModuleType) and is_users(vars(module).get("__file__"))


def _is_users_object(value: Any) -> bool:
    function = value.__func__ if isinstance(value, MethodType) else value
    if isinstance(function, FunctionType):
        return is_users(function.__code__.co_filename)
    return is_users_class(type(value))


def _content_digest(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        count = _WHOLE_ELEMENTS + 1 if value.numel() <= _WHOLE_ELEMENTS else _SAMPLED_ELEMENTS
        part = sample(value, count).to("cpu").clone(memory_format=torch.contiguous_format)
        content = part.view(torch.uint8).numpy().tobytes() if len(part) else b""
        return _hashed(f"{[*value.shape]} {value.requires_grad}".encode() + content)
    if isinstance(value, GENERATORS):
        state = generator_state(value)
        if isinstance(state, dict):
            state = [np.asarray(part).tolist() for part in state["state"].values()]
        return _hashed(state.numpy().tobytes() if torch.is_tensor(state) else repr(state))
    if _is_table(type(value)):
        rows = value.iloc[:: len(value) // _WHOLE_ITEMS | 1]
        return _hashed(f"{value.shape} {rows.to_numpy().tolist()}")
    array = np.asarray(value)
    if array.dtype.hasobject:
        items = array.flat[:: array.size // _WHOLE_ELEMENTS | 1]
        return _hashed(f"{array.shape} {[one for one in items if isinstance(one, _PLAIN)]}")
    # Of a large file, each element would cost a read. No loop changes an array that is read-only.
    if array.size > _WHOLE_ELEMENTS and (isinstance(value, np.memmap) or not array.flags.writeable):
        return _hashed(str(array.shape).encode() + array.flat[:: array.size // _SAMPLED_ITEMS | 1].tobytes())
    # An array has no count of its changes, as a tensor has, so all of it is read.
    checksum, flags = 0, ("external_loop", "buffered", "zerosize_ok")
    for piece in np.nditer(array, flags, buffersize=_WHOLE_ELEMENTS):  # type: ignore[arg-type]
        checksum = zlib.crc32(np.ascontiguousarray(piece).view(np.uint8).data, checksum)
    return f"{array.shape} {checksum}"


def _items(container: Any) -> tuple[str, list[tuple[str, Any]]]:
    """A digest of a container's size and keys, and its items. It goes round any override of the user's."""
    base: Any = next(b for b in (dict, list, tuple, deque, set, frozenset) if isinstance(container, b))
    size = base.__len__(container)
    keys = [*islice(dict.keys(container), _WHOLE_PLAIN_ITEMS)] if base is dict else []
    values = dict.values(container) if base is dict else base.__iter__(container)
    items = [*islice(values, _WHOLE_PLAIN_ITEMS)]
    if _are_plain(items) and _are_plain(keys):
        return _hashed(marshal.dumps((size, keys, sorted(items, key=repr) if base is set else items), 2)), []
    places = range(len(items)) if size <= _WHOLE_ITEMS else _spread(len(items))
    labels = [repr(keys[n]) if keys and isinstance(keys[n], _PLAIN) else str(n) for n in places]
    parts = [(f"[{label}]", items[n]) for label, n in zip(labels, places, strict=True)]
    return _hashed(f"{size} {labels}"), parts


def _are_plain(items: list[Any]) -> bool:
    """Only a long list of them is worth one digest for all."""
    return not items or (len(items) > _SAMPLED_ITEMS and {*map(type, items)} <= {int, float, str, bool})


def _spread(size: int) -> list[int]:
    return [*range(0, size - 1, size // _SAMPLED_ITEMS | 1), size - 1]


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not bound yet
            cells[name] = cell.cell_contents
    return cells


def _attributes(value: Any) -> dict[str, Any]:
    found = {}
    with contextlib.suppress(AttributeError, TypeError):
        found = dict(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(value)
    return {name: part for name, part in found.items() if not str(name).startswith("__")}


@_by_type
def _slots(kind: type) -> dict[str, Any]:
    owners = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (member for base in owners for member in vars(base).items())
    return {name: member for name, member in members if isinstance(member, MemberDescriptorType)}


def _hidden_parts(value: Any) -> list[Any]:
    """What an object of Python's own holds in no attribute, such as a generator's variables."""
    if isinstance(value, GeneratorType) and value.gi_running:
        return []
    if type(value).__module__.lstrip("_") not in ("builtins", "itertools", "functools", "collections"):
        return []
    parts = gc.get_referents(value)
    return [part for part in parts if type(part).__name__ not in ("code", "frame")]


def _outline(value: Any) -> str:
    """An object's type, and what it tells of a state that it holds outside Python."""
    kind = type(value)
    if isinstance(value, GeneratorType):
        return f"generator {value.gi_running or (value.gi_frame and value.gi_frame.f_lasti)}"
    is_native = not hasattr(value, "__dict__") and not _slots(kind) and not is_users_class(kind)
    shown: Callable[[Any], object] = operator.length_hint if isinstance(value, Iterator) else repr
    if kind.__module__ == "itertools" and kind.__name__ == "count":
        shown = repr
    package = kind.__module__.partition(".")[0]
    is_small = (package == "torch" or package in sys.stdlib_module_names) and not callable(value)
    text = str(shown(value)) if is_native and is_small else ""
    return f"{kind.__name__} {'' if ' at 0x' in text else text}"
