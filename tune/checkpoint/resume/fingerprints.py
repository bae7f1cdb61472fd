"""Short digests of all that some variables lead to, by which two moments or two processes are compared.

The walk goes through attributes, containers, closures, default arguments, generators, and the globals that
the user's functions name. It only reads: no method of the user's is called.
"""

import contextlib
import functools
import gc
import io
import os
import random
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from tune.checkpoint.resume import digests
from tune.checkpoint.resume.bytecode import attributes_set_by, attributes_set_in, names_used_by, texts_in
from tune.checkpoint.resume.digests import BUFFERS, CONTAINERS, PLAIN, by_type, hashed, is_table
from tune.compat import torch as torch_compat
from tune.system.sources import is_users, is_users_class

# The items of a longer container get one digest together, and no paths of their own.
_MOST_NAMED_ITEMS = 256
_MOST_VALUES = 500_000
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


class Fingerprint(NamedTuple):
    """The digest of one value, without its parts, which have their own."""

    digest: str
    # The path of the variable or the object from which the walk came to it.
    root: str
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
        for name, value in {**variables, **_switches()}.items():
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
        if code and {"environ", "getenv"}.intersection(names_used_by(code)):
            # Not the others, which libraries set for themselves.
            for name in texts_in(code):
                digest = hashed(repr(os.environ.get(name)))
                self._found[f"os.environ[{name!r}]"] = Fingerprint(digest, "")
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
        if isinstance(value, PLAIN):
            self._found[path] = Fingerprint(hashed(repr(value)), root, is_real=_is_real(value))
            return
        if id(value) in self._skipped or _has_no_state(type(value)):
            return
        if id(value) in self.seen:
            self._found[path] = Fingerprint(f"as {self.seen[id(value)][0]}", root)
            return
        self.seen[id(value)] = path, value
        try:
            digest, parts = self._describe(path, value)
            self._to_visit += ((path + step, root, part) for step, part in parts)
        except (RecursionError, ValueError):  # a long container that holds itself
            digest = LOST if isinstance(value, CONTAINERS) else "unreadable"
        except Exception:  # such as SystemRandom, which has no state, or a dict that a thread is changing
            digest = "unreadable"
        is_new_number = _is_real(value) and id(value) not in self._restored
        self._found[path] = Fingerprint(digest, root, is_new_number)

    def _describe(self, path: str, value: Any) -> tuple[str, Iterable[tuple[str, Any]]]:
        """The value's own digest, and its parts with the steps that lead to them."""
        kind = type(value)
        if isinstance(value, torch.Tensor) and id(value) in self._restored:
            return f"requires_grad {value.requires_grad}", ()
        if is_table(kind) or (isinstance(value, np.ndarray) and value.dtype.hasobject):
            return self._together(value)
        if isinstance(value, BUFFERS):
            return digests.of_buffer(value), ()
        if isinstance(value, ModuleType | type | FunctionType):
            return getattr(value, "__qualname__", value.__name__), self._parts_of_code(value)
        if isinstance(value, FUNCTOOLS_CACHE):
            held = [one for one in gc.get_referents(value) if self._in_caches and one is not vars(value)]
            for one in held:  # a cache that fills changes nothing, but a result that is changed does
                for result in one.values() if isinstance(one, dict) else [one]:
                    if not (isinstance(result, PLAIN) or callable(result)) or isinstance(result, nn.Module):
                        self._add_found(f"{path}()", result)
            return "a cache", [(" (function)", value.__wrapped__)]
        if isinstance(value, io.IOBase):
            return str(value.closed or value.writable() or value.tell()), ()
        if isinstance(value, CONTAINERS):
            outline, parts = self._items(value)
            if not is_users_class(kind):
                return outline, parts
        else:
            outline = digests.outline(value)
            parts = [(f" ({n})", one) for n, one in enumerate(_hidden_parts(value))]
        if isinstance(value, torch.optim.Optimizer):
            self.optimizers[path] = value
        attributes = self._own_attributes(value)
        if is_users_class(kind):
            self._add_found(kind.__name__, kind)
        outline = hashed(f"{outline} {sorted(attributes)}")
        return outline, [*parts, *((f".{name}", part) for name, part in attributes.items())]

    def _items(self, container: Any) -> tuple[str, list[tuple[str, Any]]]:
        keys, items = digests.contents(container)
        if len(items) > _MOST_NAMED_ITEMS:
            return self._together(container)
        labels = [repr(keys[n]) if keys and isinstance(keys[n], PLAIN) else str(n) for n in range(len(items))]
        return hashed(str(labels)), [(f"[{label}]", item) for label, item in zip(labels, items, strict=True)]

    def _together(self, container: Any) -> tuple[str, list[tuple[str, Any]]]:
        """One digest for all of its data. Models, code and the like in it are its parts."""
        digest, others = digests.of_data([*digests.contents(container)], self._is_data)
        return digest, [(f"[{n}]", other) for n, other in enumerate(others)]

    def _is_data(self, value: Any) -> bool:
        if id(value) in self._restored or id(value) in self._skipped or _has_no_state(type(value)):
            return False
        is_special = isinstance(value, ModuleType | io.IOBase | torch.optim.Optimizer | DataLoader | Iterator)
        return not (is_special or callable(value) or type(value).__module__.startswith("tune."))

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
        kind, attributes = type(value), digests.attributes(value)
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
        if isinstance(value, PLAIN) or id(value) in self._skipped or _has_no_state(kind):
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
            if isinstance(value, CONTAINERS):
                items = digests.contents(value)[1]  # the items of a long one are of a kind
                self._to_search += items[:: len(items) // _MOST_NAMED_ITEMS | 1] + items[-1:]
            elif isinstance(value, FunctionType):
                self._to_search += _closure(value).values()
            elif not isinstance(value, ModuleType | type | torch.Tensor | np.ndarray) and not is_table(kind):
                self._to_search += [*digests.attributes(value).values(), *_hidden_parts(value)]


def digests_of(variables: Mapping[str, Any]) -> dict[str, str]:
    """By path, those of all that the variables lead to."""
    return {path: found.digest for path, found in Walk().run(variables).items()}


def _switches() -> dict[str, Any]:
    """What a loop can set for its whole process, and changes what is computed."""
    backends: Any = torch.backends
    cudnn, matmuls = backends.cudnn, (backends.cuda.matmul, backends.mkldnn.matmul)
    precisions = [one.fp32_precision for one in (*matmuls, cudnn.conv, cudnn.rnn)]
    return {
        "torch.set_default_dtype": str(torch.get_default_dtype()),
        "torch.set_default_device": str(torch.get_default_device()),
        "torch.use_deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "torch.backends": str([precisions, cudnn.enabled, cudnn.benchmark, cudnn.deterministic]),
    }


def _is_real(value: Any) -> bool:
    """A clock's reading is not, since no two attempts have the same."""
    if isinstance(value, float):
        return not any(began <= value <= clock() for clock, began in _CLOCKS.items())
    if isinstance(value, CONTAINERS):  # a long one may hold such values, which have no digests of their own
        return digests.base_of(value).__len__(value) > _MOST_NAMED_ITEMS
    return isinstance(value, torch.Tensor | np.ndarray | np.floating)


@by_type
def _has_no_state(kind: type) -> bool:
    return f"{kind.__module__}.".startswith(tuple(f"{package}." for package in _WITHOUT_STATE))


@by_type
def _has_a_librarys_base(kind: type) -> bool:
    own = ("builtins", "abc", "typing")
    return any(not is_users_class(base) and base.__module__ not in own for base in kind.__mro__)


def _is_users_module(module: Any) -> bool:
    return isinstance(module, ModuleType) and is_users(vars(module).get("__file__"))


def _is_users_object(value: Any) -> bool:
    function = value.__func__ if isinstance(value, MethodType) else value
    if isinstance(function, FunctionType):
        return is_users(function.__code__.co_filename)
    return is_users_class(type(value))


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not bound yet
            cells[name] = cell.cell_contents
    return cells


def _hidden_parts(value: Any) -> list[Any]:
    """What an object of Python's own holds in no attribute, such as a generator's variables."""
    if isinstance(value, GeneratorType) and value.gi_running:
        return []
    if type(value).__module__.lstrip("_") not in ("builtins", "itertools", "functools", "collections"):
        return []
    parts = gc.get_referents(value)
    return [part for part in parts if type(part).__name__ not in ("code", "frame")]
