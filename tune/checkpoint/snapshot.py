"""A trial's state at the end of an epoch, on its way into a checkpoint; and a checkpoint read whole."""

import copy
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from tune.checkpoint import tensors, writing
from tune.checkpoint.frozen import FrozenWeights, Key, read_frozen
from tune.distributed.context import DistContext
from tune.distributed.fsdp import Shards
from tune.storage.frozen import FrozenFolder

# The checkpoint's entry for the epoch, `trial.state`, and what is known about the other entries.
OWN_ENTRY = "trial"


class Snapshot:
    """It shares the tensors that train, so it must be written or set aside before training goes on.

    Args:
        entries: Plain data, by the names in the checkpoint.
        compared: The names of the entries by which the resume check compares two runs.
        frozen: The models' frozen weights, which are in `entries` too.
        frozen_weights: Stores those for the whole sweep.
        dist_context: The ranks that each hold a snapshot of this moment.
    """

    def __init__(
        self,
        entries: dict[str, Any],
        compared: Sequence[str],
        frozen: Mapping[Key, torch.Tensor],
        frozen_weights: FrozenWeights,
        dist_context: DistContext,
    ) -> None:
        self._entries, self._compared, self._dist_context = entries, compared, dist_context
        self._frozen, self._frozen_weights = frozen, frozen_weights
        self._digests = frozen_weights.local_digests(frozen)
        self.variables: dict[str, str] = entries[OWN_ENTRY].get("variables", {})

    @cached_property
    def sample(self) -> list[float]:
        """Some of the models' weights. With no model, some of any tensors."""
        return tensors.sample_of([self._entries.get(name) for name in self._compared])

    def checksums(self, without: Container[str]) -> dict[str, list[str]]:
        """By entry, those of the tensors that could be weights and are not sharded."""

        def of(entry: Any) -> list[str]:
            leaves = filter(tensors.has_checksum, tensors.tensors_in(entry))
            return [tensors.checksum(leaf) for leaf in leaves if leaf.is_floating_point() and leaf.ndim]

        return {name: of(entry) for name, entry in self._entries.items() if name not in without}

    def set_aside(self, folder: Path) -> None:
        """Makes it safe from the code that runs until it is written. It does not wait for other ranks."""
        self.sample = self.sample
        stored = self._frozen_weights.known_to_be_stored(self._frozen)
        leaves = [*tensors.tensors_in(self._without(stored))]
        sharded = [leaf for leaf in leaves if isinstance(leaf, Shards)]
        whole = [leaf for leaf in leaves if not isinstance(leaf, Shards) and self._dist_context.rank == 0]
        originals = whole + [box for leaf in sharded for _, box in leaf.boxes]
        copies = dict(zip(map(id, originals), tensors.set_aside(originals, folder), strict=True))
        for leaf in sharded:
            leaf.boxes = [(offsets, copies[id(box)]) for offsets, box in leaf.boxes]
        self._entries = tensors.replaced(self._entries, lambda leaf: copies.get(id(leaf), leaf))

    def write(self, path: Path) -> None:
        """Every rank must call it, and rank 0 writes the file."""
        digests = self._frozen_weights.store(self._digests, self._entries)
        entries = self._without(digests)
        if digests:
            frozen: dict[str, dict[str, str]] = {}
            for (name, key), digest in digests.items():
                frozen.setdefault(name, {})[key] = digest
            entries[OWN_ENTRY] = entries[OWN_ENTRY] | {"frozen": frozen}
        writing.write(entries, path, self._dist_context)

    def _without(self, keys: Mapping[Key, Any] | set[Key]) -> dict[str, Any]:
        entries = dict(self._entries)
        for name in {name for name, _ in keys} & entries.keys():
            entries[name] = copy.copy(entries[name])
        for name, key in keys:
            entries.get(name, {}).pop(key, None)
        return entries


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Reads a checkpoint, and puts the frozen weights that it refers to back into its models.

    Args:
        path: A checkpoint in its sweep's folder, or beside a copy of the sweep's `frozen` folder.

    Returns:
        What `torch.load` gives for the checkpoint of a model with no frozen weights.

    Example:
        model.load_state_dict(tune.read_checkpoint(result.best.checkpoint)["model"])
    """
    stored = read_lazily(Path(path))
    copies: dict[Any, torch.Tensor] = {}

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        if (key := tensors.identity(tensor)) not in copies:
            copies[key] = tensors.moved(tensor)
        return copies[key]

    return dict(tensors.replaced(stored, copied))


def read_lazily(path: Path) -> Any:
    """As `read_checkpoint`, but large tensors stay in their files until they are used."""
    stored = tensors.read(path)
    own = stored.get(OWN_ENTRY) if isinstance(stored, dict) else None
    store, found = FrozenFolder.around(path), {}
    for name, digests in (own.pop("frozen", {}) if isinstance(own, dict) else {}).items():
        for key, digest in digests.items():
            if digest not in found:
                found[digest] = read_frozen(store, name, key, digest)
            stored[name][key] = found[digest]
    return stored
