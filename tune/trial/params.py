"""A dict of parameters that remembers which of them the loop has read."""

import copy
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import yaml


class WatchedParams(dict[str, Any]):
    def __init__(self, params: Any = (), /, **more: Any) -> None:
        items = dict(params, **more).items()
        super().__init__({k: WatchedParams(v) if type(v) is dict else copy.deepcopy(v) for k, v in items})
        # Held apart, because the loop may pop entries or add its own.
        self._given = dict(super().items())
        self._read: set[str] = set()

    def unread(self) -> list[str]:
        """The dotted paths of the values that nothing has asked for."""
        paths = []
        for key, value in self._given.items():
            if isinstance(value, WatchedParams) and value._given:
                paths += [f"{key}.{path}" for path in value.unread()]
            elif key not in self._read:
                paths.append(str(key))
        return paths

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._read.add(key)
        return super().pop(key, *default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().setdefault(key, default)

    def items(self) -> Any:
        self._read.update(self)
        return super().items()

    def values(self) -> Any:
        self._read.update(self)
        return super().values()

    def __iter__(self) -> Iterator[str]:
        # Overriding this makes `**params`, `dict(params)` and `copy` go through __getitem__.
        return super().__iter__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Mapping[str, Any]:
        return copy.deepcopy(dict(self), memo)

    def __reduce__(self) -> tuple[Any, ...]:
        # The user's own torch.save of the parameters must open without this package.
        return OrderedDict, (), None, None, iter(self.items())


for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_representer(WatchedParams, yaml.SafeDumper.represent_dict)
