"""Turns values into what `torch.load(weights_only=True)` opens, and back.

A value is split into plain data and a description of its types, which is None if it was plain already.
So a checkpoint reads naturally without this package: an array is a tensor there, and a deque a list.
"""

import argparse
import copy
import dataclasses
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from tune.checkpoint import tensors
from tune.compat.torch import copy_module_versions, is_made_again
from tune.distributed import fsdp

Types = dict[str, Any] | None

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_SCALARS: tuple[Any, ...] = (bool, int, float, complex, str, bytes)
_PLAIN = {*_SCALARS, type(None), torch.dtype, torch.device, torch.Size}
_SEQUENCES = (list, tuple, set, frozenset, deque)
_NAMESPACES = (SimpleNamespace, argparse.Namespace)


class MissingClass(TypeError):
    """A stored value's class has not been defined in this process."""


@dataclasses.dataclass(frozen=True)
class Target:
    """Where joined tensors go."""

    # For those that were on an accelerator.
    device: torch.device
    # Gives DTensors on whose meshes the sharded ones are put. With none, they come back whole.
    sharded: Callable[[], Iterable[Any]] = tuple


def split(value: Any, where: str, devices: bool = True) -> tuple[Any, Types]:
    """Plain data and its types. Raises TypeError for what could not be given back.

    Tensors and arrays are not copied, so the result is to be written or set aside before they change.
    `devices=False` is for a state dict that is copied into tensors which have their devices already.
    """
    try:
        return _split(value, where, devices)
    except RecursionError:
        raise TypeError(f"{where} contains itself, which a checkpoint cannot store") from None


def join(plain: Any, types: Types, target: Target) -> Any:
    """The inverse of `split`, for data that has been written and read again. It may share its tensors."""
    _find_class.cache_clear()
    return _join(plain, types, target)


def _join(plain: Any, types: Types, target: Target) -> Any:
    if types is None:
        return plain
    kind = types["kind"]
    if kind == "tensor":
        return _join_tensor(plain, types, target)
    if kind == "array":
        return _join_array(_join(plain, types["content"], target), types)
    if kind == "generator":
        return _join_generator(_join(plain, types["content"], target), types, target.device)
    cls = _find_class(*types["class"])
    if kind == "scalar" and issubclass(cls, (*_SCALARS, Enum, PurePath)):
        return cls(_join(plain, types["content"], target))
    if kind == "sequence" and issubclass(cls, _SEQUENCES):
        items = _join_each(plain, types["items"], target)
        if issubclass(cls, deque):
            return cls(items, types["maxlen"])
        return cls._make(items) if hasattr(cls, "_make") else cls(items)
    keys, items = _join_each(plain, types["keys"], target), _join_each(plain.values(), types["items"], target)
    entries = dict(zip(keys, items, strict=True))
    if kind == "record" and _is_record(cls):
        record = cls.__new__(cls)
        for name, item in entries.items():
            object.__setattr__(record, name, item)  # also for a frozen dataclass
        return record
    if kind == "mapping" and issubclass(cls, defaultdict):
        return cls(_join_factory(types["factory"], target), entries)
    if kind == "mapping" and issubclass(cls, Mapping):
        mapping = cls(entries)
        if cls is OrderedDict:
            vars(mapping).update(vars(plain))
        return mapping
    raise TypeError(f"the checkpoint holds a {kind} of the class {cls.__qualname__}, which is none now")


def _join_tensor(plain: Any, types: Mapping[str, Any], target: Target) -> Any:
    if isinstance(plain, fsdp.Shards):  # it is only being tried whether a container can be made again
        return plain
    layout = types.get("sharded")
    sharded = fsdp.empty_with_layout(plain, layout, target.sharded()) if layout else None
    if sharded is not None:
        tensor = tensors.copy_into(sharded, plain)
    elif types["accelerated"]:
        tensor = tensors.moved(plain, target.device)
    else:
        tensor = plain
    if types["parameter"]:
        return nn.Parameter(tensor, types["requires_grad"])
    return tensor.requires_grad_(types["requires_grad"])


def generator_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate()


def put_into(target: Any, value: Any) -> Any:
    """Gives `target` the content of `value` where it can, so that other names for it see that too.

    Returns `target` if it could, else `value`.
    """
    if type(target) is not type(value):
        return value
    if isinstance(target, GENERATORS):
        _set_generator_state(target, generator_state(value))
    elif isinstance(target, torch.Tensor) and _alike(target, value):
        target.detach().copy_(value)
    elif isinstance(target, np.ndarray) and _alike(target, value) and target.flags.writeable:
        tensors.copy_array(target, value)
    elif isinstance(target, dict):
        entries = {key: put_into(target[key], item) if key in target else item for key, item in value.items()}
        target.clear()
        target.update(entries)
    elif isinstance(target, set):
        target.clear()
        target.update(value)
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    elif _is_record(type(target)):
        for name, item in _fields(value).items():
            object.__setattr__(target, name, item)
    else:
        return value
    return target


def _alike(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and first.dtype == second.dtype)


def _split(value: Any, where: str, devices: bool) -> tuple[Any, Types]:
    cls = type(value)
    if cls in _PLAIN and not (cls is bytes and not value):  # torch cannot load empty bytes
        return value, None
    if isinstance(value, torch.Tensor):
        return _split_tensor(value, where, devices)
    if cls is np.ndarray or isinstance(value, np.generic | np.memmap):
        return _split_array(value, where)
    if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
        plain, content = _split(generator_state(value), where, devices)
        name = next(kind for kind in GENERATORS if isinstance(value, kind)).__module__.partition(".")[0]
        accelerated = isinstance(value, torch.Generator) and value.device.type != "cpu"
        is_legacy = isinstance(value, np.random.RandomState)
        facts = {"library": name, "legacy": is_legacy, "accelerated": accelerated}
        return plain, {"kind": "generator", "content": content, **facts}
    named = {"class": (cls.__module__, cls.__qualname__)}
    if isinstance(value, (Enum, PurePath, *_SCALARS)):
        plain, content = _split(_scalar_in(value), where, devices)
        return plain, {"kind": "scalar", "content": content, **named}
    if isinstance(value, _SEQUENCES):
        items, described = _split_each(((f"{where}[{i}]", item) for i, item in enumerate(value)), devices)
        if not described and (cls in (list, tuple) or (cls is set and not [*tensors.tensors_in(items)])):
            return cls(items), None
        types = {"kind": "sequence", "items": described, "maxlen": getattr(value, "maxlen", None), **named}
        return _verified(value, tuple(items) if isinstance(value, tuple) else items, types, where)
    if _is_record(cls):
        return _split_entries(_fields(value), {"kind": "record", **named}, where, devices)
    if isinstance(value, Mapping):
        return _split_mapping(value, {"kind": "mapping", **named}, where, devices)
    raise _refusal(value, where)


def _split_tensor(value: torch.Tensor, where: str, devices: bool) -> tuple[Any, Types]:
    facts: dict[str, Any] = {
        "accelerated": devices and not value.is_cpu,
        "parameter": devices and isinstance(value, nn.Parameter),
        "requires_grad": devices and value.requires_grad and value.is_leaf,
    }
    plain: Any = value.detach()
    if fsdp.is_dtensor(value):
        facts["sharded"], plain = fsdp.layout_of(value, where), fsdp.Shards.of(value)
    elif type(value).__name__ == "ShardedTensor":
        raise fsdp.refusal(where, "ShardedTensor", "Use DTensor")
    elif not tensors.is_plain(plain):
        plain = plain.to("cpu", copy=True)
    return plain, {"kind": "tensor", **facts} if any(facts.values()) else None


def _refusal(value: Any, where: str) -> TypeError:
    return TypeError(
        f"{where} holds a {type(value).__name__}, which a checkpoint cannot give back without pickle. "
        "Use tensors, arrays, numbers, text, containers, dataclasses and random generators"
    )


def _verified(value: Any, plain: Any, types: dict[str, Any], where: str) -> tuple[Any, Types]:
    """A container of the user's own class may take other arguments, or have attributes besides its items."""
    cls = type(value)
    if cls.__module__ in ("builtins", "collections") or (hasattr(cls, "_make") and not _fields(value)):
        return plain, types
    try:
        again = _join(plain, types, Target(torch.device("cpu")))
        whole = len(again) == len(value) and _fields(again).keys() == _fields(value).keys()
        whole = whole and (not isinstance(value, (dict, *_SEQUENCES)) or _same_attributes(value, again))
    except Exception:
        whole = False
    if not whole:
        raise _refusal(value, where)
    return plain, types


def _same_attributes(value: Any, again: Any) -> bool:
    own = {name: item for name, item in _fields(value).items() if name not in value}
    return all(type(item) in _PLAIN and getattr(again, name) == item for name, item in own.items())


def _scalar_in(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes) and not value:
        return []
    return next((kind(value) for kind in _SCALARS if isinstance(value, kind)), str(value))


def _is_record(cls: type) -> bool:
    return issubclass(cls, _NAMESPACES) or (dataclasses.is_dataclass(cls) and not issubclass(cls, Mapping))


def _fields(value: Any) -> dict[str, Any]:
    declared = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    slots = {field.name: getattr(value, field.name) for field in declared if hasattr(value, field.name)}
    return slots | getattr(value, "__dict__", {})


def _split_each(items: Iterable[tuple[str, Any]], devices: bool) -> tuple[list[Any], dict[int, Types]]:
    pairs = [_split(item, where, devices) for where, item in items]
    return [plain for plain, _ in pairs], {index: types for index, (_, types) in enumerate(pairs) if types}


def _join_each(items: Iterable[Any], types: Mapping[int, Types], target: Target) -> list[Any]:
    return [_join(item, types.get(index), target) for index, item in enumerate(items)]


def _split_entries(
    entries: Mapping[Any, Any], types: dict[str, Any], where: str, devices: bool
) -> tuple[dict[Any, Any], dict[str, Any]]:
    keys, key_types = _split_each(((f"a key of {where}", key) for key in entries), devices)
    items, item_types = _split_each(((f"{where}[{key!r}]", item) for key, item in entries.items()), devices)
    try:
        plain = dict(zip(keys, items, strict=True))
    except TypeError:  # a key such as a frozenset, which is stored as a list
        plain = {}
    if len(plain) < len(entries):
        raise TypeError(f"{where} has keys that a checkpoint cannot tell apart. Use text, numbers or tuples")
    return plain, types | {"keys": key_types, "items": item_types}


def _split_mapping(value: Mapping[Any, Any], types: dict[str, Any], where: str, devices: bool) -> Any:
    entries = {key: item for key, item in value.items() if not is_made_again(key, item)}
    plain, types = _split_entries(entries, types, where, devices)
    if isinstance(value, defaultdict):
        types["factory"] = _split_factory(value.default_factory, where)
    if type(value) not in (dict, OrderedDict, Counter):
        return _verified(value, plain, types, where)
    plain = type(value)(plain)  # type: ignore[call-arg, assignment]
    copy_module_versions(value, plain)
    return plain, types if types["keys"] or types["items"] else None


def _split_factory(factory: Callable[[], Any] | None, where: str) -> Any:
    """A function cannot be stored, but the value that it always gives can."""
    if factory is None:
        return None
    first, second = (_split(factory(), f"the default of {where}", True) for _ in range(2))
    if repr(first) != repr(second):
        raise TypeError(
            f"{where} is a defaultdict whose default differs from call to call, which a checkpoint cannot "
            "give back. Store dict(...) of it"
        )
    return tensors.replaced(first, lambda tensor: tensor.to("cpu", copy=True))


def _join_factory(stored: Any, target: Target) -> Callable[[], Any] | None:
    if stored is None:
        return None
    default = _join(stored[0], stored[1], target)
    if type(default) in (list, dict, set, int, float, str, Counter) and not default:
        return type(default)
    return partial(copy.deepcopy, default)


def _split_array(value: np.ndarray | np.generic, where: str) -> tuple[Any, Types]:
    array, content = np.asarray(value), None
    scalar, dtype = isinstance(value, np.generic), array.dtype
    common = dtype.kind in "biufc" and dtype.isnative and dtype.char not in "gG"
    if common or dtype.kind == "U":
        # torch takes neither read-only memory nor every stride.
        fits = common and array.flags.writeable and array.flags.aligned
        fits = fits and all(stride > 0 and stride % dtype.itemsize == 0 for stride in array.strides)
        plain = array.tolist() if scalar or not common else torch.from_numpy(array if fits else array.copy())
    elif dtype.kind == "O":
        plain, content = _split(array.ravel().tolist(), where, True)
    elif dtype.hasobject:
        raise _refusal(value, where)
    else:
        plain = torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy())
    facts = {"dtype": np.lib.format.dtype_to_descr(dtype), "shape": array.shape, "scalar": scalar}
    return plain, {"kind": "array", "content": content, "raw": not common and dtype.kind not in "UO", **facts}


def _join_array(plain: Any, types: Mapping[str, Any]) -> Any:
    dtype = np.lib.format.descr_to_dtype(types["dtype"])
    if types["raw"]:
        array = plain.numpy().view(dtype)
    elif dtype.kind == "O":
        array = np.fromiter(plain, dtype, len(plain))
    else:
        array = np.asarray(plain.numpy() if torch.is_tensor(plain) else plain, dtype)
    array = array.reshape(types["shape"])
    return array[()] if types["scalar"] else array


def _join_generator(state: Any, types: Mapping[str, Any], device: torch.device) -> Any:
    generator: Any = random.Random()
    if types["library"] == "torch":
        if types["accelerated"] and device.type == "cpu":
            return torch.Generator()  # an evaluation on a CPU has no use for a GPU's state
        generator = torch.Generator(device if types["accelerated"] else "cpu")
    elif types["library"] == "numpy":
        kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
        bits = kinds[state["bit_generator"]]()
        generator = np.random.RandomState(bits) if types["legacy"] else np.random.Generator(bits)
    _set_generator_state(generator, state)
    return generator


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


@cache
def _find_class(module: str, name: str) -> Any:
    """Among the classes that exist. Nothing is imported, so opening a checkpoint runs no code of its own."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type):
        return found
    # One that was made inside a function. An earlier trial's may still exist, so the newest is taken.
    classes: list[Any] = [object]
    for parent in classes:
        classes += [cls for cls in type.__subclasses__(parent) if cls.__base__ is parent]
    for cls in reversed(classes):
        if cls.__qualname__ == name and cls.__module__ == module:
            return cls
    raise MissingClass(
        f"the checkpoint holds a {name} of {module}, and that class does not exist yet. "
        "Define or import it before trial.keep and trial.epochs"
    )
