"""Keeps the weights that a trial does not train out of its checkpoints, and in the sweep's store."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from tune.checkpoint import adapters, tensors, writing
from tune.distributed.context import DistContext
from tune.distributed.ddp import plain_state_dict
from tune.distributed.fsdp import Shards, is_dtensor
from tune.protocol.job import FrozenStore, Job
from tune.storage.frozen import add_to_list
from tune.storage.integrity import is_whole

# A model with fewer bytes of frozen parameters, and no adapter, keeps them in each checkpoint.
LEAST_FROZEN_BYTES = 2**24

# A kept model's name, and a key of its state dict.
Key = tuple[str, str]


def has_large_frozen_part(model: nn.Module) -> bool:
    frozen = (w for w in model.parameters() if not w.requires_grad and tensors.has_checksum(w))
    return sum(weight.numel() * weight.element_size() for weight in frozen) >= LEAST_FROZEN_BYTES


class FrozenWeights:
    """A tensor counts as frozen while it needs no gradient and its checksum is the one that it began with.

    The flag alone would not do: an average of the weights needs no gradient either.
    """

    def __init__(self, job: Job, dist_context: DistContext, warn: Callable[[str], None]) -> None:
        self._job, self._dist_context, self._warn = job, dist_context, warn
        self._checksums: dict[Key, str] = {}
        # The dtype of each, and whether it is sharded.
        self._forms: dict[Key, tuple[torch.dtype, bool]] = {}
        self._stored: dict[Key, str] = {}
        self._has_frozen = self.training = False
        # Those that training has changed, and those that the checkpoint to resume from holds itself.
        self.changed: set[Key] = set()
        self.loaded: set[Key] = set()

    def note(self, name: str, model: nn.Module) -> None:
        """Takes note of the model's frozen weights, and again of any that set-up has since cast or sharded.

        Of a model that is first kept in training, such as an average, only copies of frozen weights count.
        """
        possible = self._checksums if self.training else not self._job.trial.evaluating
        noted = any(owner == name for owner, _ in self._checksums)
        if not (possible and (noted or has_large_frozen_part(model) or adapters.find(model))):
            return
        self._has_frozen, known = True, set(self._checksums.values())
        trainable = {tensors.identity(weight) for weight in model.parameters() if weight.requires_grad}
        for own, tensor in plain_state_dict(model).items():
            key, ours = (name, own), self._dist_context.rank == 0 or is_dtensor(tensor)
            if not (ours and tensors.has_checksum(tensor)) or tensors.identity(tensor) in trainable:
                continue
            form = tensor.dtype, is_dtensor(tensor)
            if self._forms.get(key) != form and key not in self.changed and key not in self.loaded:
                self._forms[key], checksum = form, tensors.checksum(tensor)
                if not self.training or checksum in known:
                    self._checksums[key] = checksum

    def unchanged(self, name: str, state: Mapping[str, Any]) -> dict[Key, torch.Tensor]:
        """The entries of a state dict that are still frozen, as far as this rank can see."""
        found = {}
        for key, tensor in state.items():
            if (first := self._checksums.get((name, key))) is None:
                continue
            if tensors.has_checksum(tensor) and tensors.checksum(tensor) == first:
                found[name, key] = tensor
            else:
                del self._checksums[name, key]
                self.changed.add((name, key))
        return {} if self._job.files.whole_checkpoints or self._job.files.frozen is None else found

    def known_to_be_stored(self, frozen: Mapping[Key, torch.Tensor]) -> set[Key]:
        """Without asking the other ranks."""
        digests = {key: tensors.digest(tensor) for key, tensor in frozen.items() if not is_dtensor(tensor)}
        store = self._job.files.frozen
        missing = store.missing(digests.values()) if store and digests else set()
        present = {key for key, digest in digests.items() if digest not in missing}
        return present | (frozen.keys() & self._stored.keys())

    def local_digests(self, frozen: Mapping[Key, torch.Tensor]) -> dict[Key, tuple[str, bool]]:
        """For each, the digest of this rank's part and whether it is sharded."""
        return {key: (tensors.digest(tensor), is_dtensor(tensor)) for key, tensor in frozen.items()}

    def store(self, own: Mapping[Key, tuple[str, bool]], entries: Mapping[str, Any]) -> dict[Key, str]:
        """Writes those of a snapshot's frozen weights that the sweep lacks. Every rank must call it.

        Returns the digest of each one that no rank has seen change.
        """
        digests, store, folder = self._agree(own), self._job.files.frozen, self._job.files.folder
        leader = self._dist_context.rank == 0
        if leader and self._has_frozen and not (folder.frozen_list.exists() and self._stored == digests):
            add_to_list(folder, digests.values())
        if digests and store is not None:
            missing = self._dist_context.exchange(store.missing(digests.values()) if leader else set())[0]
            for (name, key), digest in digests.items():
                if digest in missing:
                    missing.remove(digest)
                    tensor = entries.get(name, {}).get(key)
                    if isinstance(tensor, Shards) or leader:
                        ranks = self._dist_context if isinstance(tensor, Shards) else DistContext()
                        writing.write(tensor, store.file(digest), ranks)
        self._stored = digests
        return digests

    def restore(
        self, name: str, digests: Mapping[str, str], model: nn.Module, others: Iterable[nn.Module]
    ) -> dict[str, Any]:
        """The weights that a checkpoint refers to: the model's own if they are the same, else the stored.

        `others` are the models that have been loaded already, of which this one may be a copy.
        """
        state = plain_state_dict(model) if digests else {}
        own = self.local_digests({(name, k): state[k] for k in digests if tensors.has_checksum(state.get(k))})
        now = {key: digest for (_, key), (digest, _) in own.items()}
        if any(sharded for _, sharded in own.values()):
            now |= {key: digest for (_, key), digest in self._agree(own).items() if own[name, key][1]}
        differing = [key for key, digest in digests.items() if now.get(key) != digest]
        # The digest of a sharded tensor depends on the number of workers.
        changed = [key for key in differing if key in now and _workers(now[key]) == _workers(digests[key])]
        stored = {key: read_frozen(self._job.files.frozen, name, key, digests[key]) for key in differing}
        loaded = (tensor for other in others for tensor in other.state_dict().values())
        copied = {*map(tensors.checksum, filter(tensors.has_checksum, loaded))} if changed else set()
        changed = [key for key in changed if tensors.checksum(state[key]) not in copied]
        if first := next((key for key in changed if not _is_cast_to(state[key], stored[key])), None):
            self._warn(
                f"The frozen weights of {name} have changed since a checkpoint was taken ({first}). "
                "Its trial goes on with the sweep's own copy of the old ones. A new trial starts from the "
                "new ones, so the scores may not be comparable."
            )
        return {key: state.get(key) for key in digests} | stored

    def _agree(self, own: Mapping[Key, tuple[str, bool]]) -> dict[Key, str]:
        ranks, digests = self._dist_context.exchange(own), {}
        for key, (digest, sharded) in ranks[0].items():
            if not sharded or len(ranks) == 1:
                digests[key] = digest
            elif all(key in rank for rank in ranks):
                joined = "".join(rank[key][0] for rank in ranks)
                digests[key] = f"{hashlib.sha256(joined.encode()).hexdigest()[:32]}-{len(ranks)}"
        return digests


def _is_cast_to(tensor: torch.Tensor, stored: torch.Tensor) -> bool:
    """Whether it will be the stored one once set-up has given the model its precision."""
    if tensor.dtype == stored.dtype or tensor.shape != stored.shape:
        return False
    return is_dtensor(tensor) or tensors.equal(tensor.to(stored.dtype), stored)


def _workers(digest: str) -> str:
    return digest[len(digest.partition("-")[0]) :]


def read_frozen(store: FrozenStore | None, name: str, key: str, digest: str) -> Any:
    """One stored tensor. It stays in its file until it is used."""
    if store is None or not is_whole(path := store.fetch(digest)):
        raise FileNotFoundError(
            f"the checkpoint needs the frozen weight {key} of {name} as it was in training, and frozen/"
            f"{digest}.pt is not in the sweep's folder, or is damaged. Restore that file, or the "
            "pretrained model"
        )
    with tensors.naming(path):
        return tensors.mapped(path)
