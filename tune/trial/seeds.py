"""Seeds that depend on where a trial is and not on what ran before, and those that a script sets itself."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tune.compat import torch as torch_compat
from tune.system.sources import PACKAGE, is_users, stack


def derive(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest())


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch_compat.seed_all_devices(seed)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the three generators on the CPU for a while, and then puts them back."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


class OwnSeeds:
    """The lines at which the trainable seeds a global generator, and the first seed that each has set."""

    def __init__(self) -> None:
        self.by_line: dict[str, int] = {}
        self._latest: dict[str, tuple[str, int]] = {}
        self._ours: int | None = None

    def watching(self) -> contextlib.AbstractContextManager[None]:
        return torch_compat.wrapping_seed_functions(self._noting)

    def settle(self) -> None:
        """Keeps the seeds that are in force now. One that was set under `fork_rng` is not."""
        line, seed = self._latest.pop("torch", (None, None))
        if line and seed == (present := torch.initial_seed()):
            self.by_line.setdefault(line, present)
        elif (present := torch.initial_seed()) not in (self._ours, *self.by_line.values()):
            self.by_line.setdefault("the trainable", present)  # by a name that was bound before our own
        for line, seed in self._latest.values():
            self.by_line.setdefault(line, seed)
        self._latest.clear()

    def _noting(self, library: str, plain: Callable[..., Any]) -> Callable[..., Any]:
        def set_seed(*args: Any, **kwargs: Any) -> Any:
            seed = next(iter([*args, *kwargs.values()]), None)
            if isinstance(seed, int | np.integer):
                self._note(library, int(seed))
            return plain(*args, **kwargs)

        return set_seed

    def _note(self, library: str, seed: int) -> None:
        for depth, frame in enumerate(stack(sys._getframe(2))):
            file = frame.f_code.co_filename
            if is_users(file):
                # A library that seeds NumPy alone does it for its own ends.
                if library == "torch" or not depth:
                    self._latest[library] = f"{Path(file).name}:{frame.f_lineno}", seed
                return
            if Path(file).is_relative_to(PACKAGE):
                self._ours = seed if library == "torch" else self._ours
                return
