"""Turns `{type: SGD, lr: 0.1}` into the thing that it names."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tune.errors import InputError, did_you_mean
from tune.trial.seeds import seeded


@dataclass(frozen=True)
class Kind:
    """One sort of component, such as the optimizers."""

    # The modules that its short names come from.
    homes: tuple[str, ...] = ()
    # Whether a function makes the component, as with a model, or is the component, as with a metric.
    functions_make_it: bool = False


MODEL = Kind(("tune.loop.stock.networks", "torch.nn"), functions_make_it=True)
DATA = Kind(("tune.loop.stock.datasets",), functions_make_it=True)
OPTIMIZER = Kind(("torch.optim",), functions_make_it=True)
SCHEDULER = Kind(("tune.loop.stock.schedulers", "torch.optim.lr_scheduler"), functions_make_it=True)
CRITERION = Kind(("torch.nn", "torch.nn.functional"))
METRIC = Kind(("tune.loop.stock.metrics", "torch.nn.functional", "torchmetrics"))
AUGMENTATION = Kind(("tune.loop.stock.augmentations", "torch.nn"))
ATTACK = Kind(("tune.loop.stock.attacks",))
CALLBACK = Kind(("tune.loop.stock.callbacks", "tune.loop.stock.artifacts"))
FUNCTION = Kind()
_NAME_COMPONENTS = ("model", "data", "criterion", "metrics", "callbacks")


class Component:
    """A `type` that was found, with arguments whose names were checked."""

    def __init__(self, spec: Any, kind: Kind, where: str) -> None:
        self._kind, self.where = kind, where
        if isinstance(spec, Mapping) and "type" not in spec:
            raise InputError(f"{where} needs a type beside {', '.join(map(str, spec)) or 'its arguments'}")
        self.arguments = dict(spec) if isinstance(spec, Mapping) else {"type": spec}
        named, args = self.arguments.pop("type"), self.arguments.pop("args", None) or {}
        self._positional = [] if isinstance(args, Mapping) else args if isinstance(args, list) else [args]
        if isinstance(args, Mapping):
            if twice := self.arguments.keys() & args.keys():
                raise InputError(f"{where}: {min(twice)} is given both inline and under args. Keep one")
            self.arguments |= args
        self.target = _find(named, kind, where) if isinstance(named, str) else named
        self.name: str = getattr(self.target, "__name__", type(self.target).__name__)
        self._is_function = inspect.isroutine(self.target) or isinstance(self.target, partial)
        self.ready = not (inspect.isclass(self.target) or self._is_function)
        if self.ready and (self.arguments or self._positional):
            raise InputError(f"{where}: this {self.name} is already built, so it takes no arguments")
        self._parameters = {} if self.ready else _parameters(self.target)
        self._check_names()

    def _check_names(self) -> None:
        known = self._parameters
        if not known or any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
            return
        for key in self.arguments:
            if key not in known:
                hint = did_you_mean(str(key), known) or f" It takes {', '.join(known)}"
                raise InputError(f"{self.where}: {self.name} has no argument {key}.{hint}")

    def make(self, *first: Any, facts: Mapping[str, Any] | None = None) -> Any:
        """`facts` fill in the arguments that are null, and the required ones that were left out."""
        if self.ready:
            return self.target
        positional = [*first, *self._nested(self._positional, "args", facts)]
        arguments = {key: self._nested(value, key, facts) for key, value in self.arguments.items()}
        if self._is_function and not self._kind.functions_make_it:
            return partial(self.target, *positional, **arguments) if positional or arguments else self.target
        required = [key for key, p in list(self._parameters.items())[len(positional) :] if _is_required(p)]
        for key, fact in (facts or {}).items():
            if arguments.get(key) is None and (key in arguments or key in required):
                if fact is None:
                    raise InputError(f"{self.where}: {key} cannot be worked out from this data. Give it")
                arguments[key] = fact
        if missing := [key for key in required if key not in arguments]:
            raise InputError(f"{self.where}: {self.name} needs {' and '.join(missing)}")
        try:
            return self.target(*positional, **arguments)
        except (TypeError, ValueError) as error:
            if not is_stock(self.target):
                raise  # the traceback leads into the user's own code
            raise InputError(f"{self.where}: {self.name}: {error}") from error

    def _nested(self, value: Any, key: str, facts: Mapping[str, Any] | None) -> Any:
        """An argument may be a component itself: a layer of a Sequential, or the dataset of a wrapper."""
        if type(value) is list and any(is_named(item) for item in value):
            return [self._nested(item, f"{key}.{index}", facts) for index, item in enumerate(value)]
        if not is_named(value):
            return value
        return Component(value, self._kind, f"{self.where}.{key}").make(facts=facts)


def is_named(spec: Any) -> bool:
    return isinstance(spec, Mapping) and "type" in spec


def is_stock(thing: Any) -> bool:
    """Whether it comes from torch, torchmetrics or this package, and not from the user."""
    module = getattr(thing.func if isinstance(thing, partial) else thing, "__module__", None) or ""
    return module.partition(".")[0] in ("torch", "torchmetrics", "tune")


def several(specs: Any, kind: Kind, where: str) -> Iterator[tuple[str | None, Component]]:
    """The components of a setting that takes one, a list, or a mapping from names. Nulls are skipped."""
    if isinstance(specs, dict) and not is_named(specs):
        entries = [(name, f"{where}.{name}", spec) for name, spec in specs.items()]
    elif isinstance(specs, list | tuple):
        entries = [(None, f"{where}.{index}", spec) for index, spec in enumerate(specs)]
    else:
        entries = [(None, where, specs)]
    return ((name, Component(spec, kind, place)) for name, place, spec in entries if spec is not None)


def import_named(fixed: Mapping[str, Any]) -> None:
    """Imports the modules of the components that a space fixes, by dotted path. A trial reports any error."""
    import_module("tune.loop.stock")
    for path, value in fixed.items():
        setting, *inner = path.split(".")
        is_spec = inner[-1:] == ["type"] or (setting in _NAME_COMPONENTS and not inner)
        for spec in value if isinstance(value, list) else [value]:
            name = spec["type"] if is_named(spec) else spec if is_spec else None
            if isinstance(name, str):
                with contextlib.suppress(InputError):
                    _find(name, METRIC if setting == "metrics" else FUNCTION, path)


def _parameters(target: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(target).parameters
    except ValueError:  # written in C
        return {}


def _is_required(parameter: inspect.Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic


def _find(name: str, kind: Kind, where: str) -> Any:
    if "." in name or ":" in name:
        return _import(name.replace(":", ".").split("."), where)
    known: list[str] = []
    for home in filter(find_spec, kind.homes):
        module = import_module(home)
        names = [key for key in getattr(module, "__all__", dir(module)) if callable(getattr(module, key))]
        if name in names:
            return getattr(module, name)
        known += names
    other_case = [key for key in known if key.lower() == name.lower()]
    hint = f" Did you mean {other_case[0]}?" if other_case else did_you_mean(name, known)
    raise InputError(f"{where}: there is no type {name}.{hint} Name your own as module.{name}")


def _import(parts: list[str], where: str) -> Any:
    if not all(part.isidentifier() for part in parts):
        raise InputError(f"{where}: {'.'.join(parts)} is not an import path. Write package.module.Name")
    found = None
    for end, part in enumerate(parts, 1):
        path = ".".join(parts[:end])
        try:
            with seeded(0):  # so that it makes no difference whether a template has imported it already
                found = getattr(found, part) if hasattr(found, part) else import_module(path)
        except ModuleNotFoundError as error:
            if not f"{path}.".startswith(f"{error.name}."):
                raise  # the module is there, and one of its own imports is not
            hint = did_you_mean(part, dir(found)) if found else " Modules are found from the current folder."
            raise InputError(f"{where}: there is no {path}.{hint}") from None
    return found
