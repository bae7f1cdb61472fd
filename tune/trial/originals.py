"""Remembers the objects that outlive a trial as they first were, and puts them back."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from tune.fidelity import variable_in
from tune.trial.compat.torch import composed_modules
from tune.trial.fingerprints import Fingerprint, all_fingerprints, is_open_to_us
from tune.trial.portable import GENERATORS, put_into
from tune.trial.tensors import checksum, has_checksum

# A larger container is a data set. It is only watched.
_MOST_COPIED_ITEMS = 10_000

Restore = Callable[[], None]


class Original:
    """Some variables as they were before any trial could change them.

    Settings, containers, generators and the structure of models are put back. Tensors, arrays and tables
    are too large to copy, so a change in place is only detected: in a model, that of any one weight.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        found = all_fingerprints(variables)
        # A cache that fills changes the other kinds.
        self._digests = {path: one.digest for path, one in found.items() if one.kind not in ("unset", "size")}
        sources = {id(one.source): one.source for one in found.values() if one.source is not None}
        self.generators = {key for key, source in sources.items() if isinstance(source, GENERATORS)}
        self._checksums = _checksums(found)
        self._restores = [restore for source in sources.values() if (restore := _restorer(source))]

    def restore(self) -> None:
        for restore in self._restores:
            restore()

    def changed(self, variables: Mapping[str, Any]) -> list[str]:
        now = all_fingerprints(variables)
        differing = (path for path, old in self._digests.items() if path in now and now[path].digest != old)
        checksums = _checksums(now)
        models = (path for path, old in self._checksums.items() if checksums.get(path, old) != old)
        return [*dict.fromkeys(map(variable_in, [*differing, *models]))]


def _checksums(found: Mapping[str, Fingerprint]) -> dict[str, list[str]]:
    """A fingerprint is made of samples, and would miss a few trained rows of a large embedding."""
    return {
        path: [checksum(t) for t in [*one.source.parameters(), *one.source.buffers()] if has_checksum(t)]
        for path, one in found.items()
        if isinstance(one.source, nn.Module)
    }


def entries_restorer(
    read: Callable[[], Mapping[Any, Any]], write: Callable[[Any, Any], None], remove: Callable[[Any], None]
) -> Restore:
    """For a dict, or the attributes of an object or a module. Entries that a cache has filled in stay."""
    before = dict(read())

    def restore() -> None:
        now = dict(read())
        filled = {key for key, value in now.items() if value is not None and before.get(key) is None}
        if all(_is_setting(now[key]) for key in filled):
            for key in filled - before.keys():
                remove(key)
            filled = set()
        for key, value in before.items():
            if key not in filled and (key not in now or now[key] is not value):
                write(key, value)

    return restore


def _is_setting(value: Any) -> bool:
    """As against something that took time to load, such as data or a tokenizer."""
    if isinstance(value, list | tuple) and len(value) < 10:
        return all(map(_is_setting, value))
    is_transform = callable(value) and not hasattr(value, "__len__") and not _has_weights(value)
    return is_transform or isinstance(value, int | float | str | Enum | PurePath)


def _has_weights(value: Any) -> bool:
    return isinstance(value, nn.Module) and any(True for _ in value.parameters())


def _restorer(source: Any) -> Restore | None:
    if isinstance(source, GENERATORS):
        original = copy.deepcopy(source)
        return lambda: put_into(source, original)
    if isinstance(source, nn.Module):
        return _model_restorer(source)
    if isinstance(source, dict | list | set | deque) and len(source) > _MOST_COPIED_ITEMS:
        return None
    if isinstance(source, dict):
        return entries_restorer(lambda: source, source.__setitem__, source.__delitem__)
    if isinstance(source, list | set | deque):
        items = copy.copy(source)
        return lambda: put_into(source, items)
    if inspect.isclass(source) and is_open_to_us(source):
        return entries_restorer(
            lambda: {name: item for name, item in vars(source).items() if not name.startswith("__")},
            lambda name, item: setattr(source, name, item),
            lambda name: delattr(source, name),
        )
    if isinstance(
        source, DataLoader
    ):  # it holds on to its persistent workers, and they to their random state
        return _members_restorer([source])
    if is_open_to_us(source) and isinstance(own := getattr(source, "__dict__", None), dict):
        return entries_restorer(lambda: own, own.__setitem__, own.__delitem__)
    return None


def _model_restorer(model: nn.Module) -> Restore:
    # Such as a pretrained model's `config`, in which trials set a padding token or turn off a cache.
    settings = (
        member for module in model.modules() for member in vars(module).values() if _is_config(member)
    )
    restore_members = _members_restorer([*model.modules(), *{id(one): one for one in settings}.values()])
    trainable = [(parameter, parameter.requires_grad) for parameter in model.parameters()]

    # `fully_shard` and parametrizations give a layer another class.
    classes = [(module, type(module)) for module in model.modules() if module not in composed_modules()]

    def restore() -> None:
        restore_members()
        for module, cls in classes:
            composed_modules().pop(module, None)
            if type(module) is not cls and not issubclass(cls, nn.modules.lazy.LazyModuleMixin):
                module.__class__ = cls
        for parameter, flag in trainable:
            parameter.grad = None
            if parameter.requires_grad != flag:
                parameter.requires_grad = flag

    return restore


def _is_config(value: Any) -> bool:
    return hasattr(value, "__dict__") and type(value).__name__.endswith("Config")


def _members_restorer(owners: Iterable[Any]) -> Restore:
    """A module's layers, hooks and buffers are in dicts of its own, so those are copied too."""

    def copied(members: Mapping[str, Any]) -> dict[str, Any]:
        return {name: copy.copy(m) if isinstance(m, dict | set) else m for name, m in members.items()}

    saved = [(owner, copied(vars(owner))) for owner in owners]

    def restore() -> None:
        for owner, members in saved:
            vars(owner).clear()
            vars(owner).update(copied(members))

    return restore
