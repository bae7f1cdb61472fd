"""The named loaders: `train`, those that validate, and `test`, which training never opens."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, Subset

from tune.errors import InputError, did_you_mean
from tune.loop.components import DATA, Component, is_named
from tune.loop.settings import Settings

_LOADER_OPTIONS = list(inspect.signature(DataLoader).parameters)[2:]
# With these, an evaluation would miss rows or mix them up.
_FOR_TRAINING_ONLY = ("shuffle", "drop_last", "sampler")


class Data:
    def __init__(self, settings: Settings) -> None:
        self._batch_size, self._options = settings.batch_size, settings.loader
        for key in self._options:
            if key not in _LOADER_OPTIONS:
                raise InputError(
                    f"loader: DataLoader has no option {key}.{did_you_mean(key, _LOADER_OPTIONS)}"
                )
        data = settings.data
        if is_named(data) or not isinstance(data, Mapping):
            data = _make(data, "data")
        if isinstance(data, list | tuple) and any(isinstance(part, Dataset | DataLoader) for part in data):
            raise InputError('data needs a name for each loader, as in {"train": ..., "val": ...}')
        self._specs = dict(data) if isinstance(data, Mapping) else {"train": data}
        self._sources: dict[str, Any] = {}
        self._loaders: dict[tuple[str, bool], Iterable[Any]] = {}
        self.held_out = [name for name, spec in self._specs.items() if name != "train" and spec is not None]
        self.validation = [name for name in self.held_out if not name.startswith("test")]

    def for_training(self) -> Iterable[Any]:
        return self._loader("train", training=True)

    def in_order(self, name: str) -> Iterable[Any]:
        return self._loader(name, training=False)

    def classes(self) -> list[Any] | None:
        """The training set's `classes` attribute, which torchvision's datasets have too."""
        source = self._source("train")
        while isinstance(source, DataLoader | Subset) and not hasattr(source, "classes"):
            source = source.dataset
        return list(source.classes) if hasattr(source, "classes") else None

    def _source(self, name: str) -> Any:
        if self._specs.get(name) is None:
            known = ", ".join(self._specs)
            raise InputError(f"data has no loader {name}, only {known}.{did_you_mean(name, self._specs)}")
        if name not in self._sources:
            self._sources[name] = _make(self._specs[name], f"data.{name}")
        return self._sources[name]

    def _loader(self, name: str, training: bool) -> Iterable[Any]:
        if (name, training) not in self._loaders:
            self._loaders[name, training] = self._batch(self._source(name), name, training)
        return self._loaders[name, training]

    def _batch(self, source: Any, name: str, training: bool) -> Iterable[Any]:
        if isinstance(source, DataLoader):
            if training or source.batch_size is None or isinstance(source.dataset, IterableDataset):
                return source
            options = {key: getattr(source, key) for key in ("collate_fn", "num_workers", "pin_memory")}
            shuffles = isinstance(source.sampler, RandomSampler)
            return DataLoader(source.dataset, source.batch_size, **options) if shuffles else source
        if isinstance(source, IterableDataset) or _is_indexed(source):
            options = {k: v for k, v in self._options.items() if training or k not in _FOR_TRAINING_ONLY}
            if training and not isinstance(source, IterableDataset) and "sampler" not in options:
                options.setdefault("shuffle", True)
            return DataLoader(source, self._batch_size, **options)
        if not isinstance(source, Iterable) or iter(source) is source:
            raise InputError(
                f"data.{name} is a {type(source).__name__}, which cannot be read once in each epoch. "
                "Give a Dataset, a DataLoader or a list of batches"
            )
        return source


def _is_indexed(source: Any) -> bool:
    """Datasets need not inherit from torch's. A plain list, though, is taken for a list of batches."""
    by_shape = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return isinstance(source, Dataset) or (by_shape and not isinstance(source, list | tuple))


def _make(spec: Any, where: str) -> Any:
    # The model's weights must not depend on whether making the data draws random numbers.
    with torch.random.fork_rng(devices=[]):
        return Component(spec, DATA, where).make()
