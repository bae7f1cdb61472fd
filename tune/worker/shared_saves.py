"""Keeps a trainable from loading the weights that another trial has saved under the same name."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from tune.errors import InputError
from tune.system.files import Version


class AnothersWeights(InputError):
    """Every trial would do the same, so it ends the sweep."""


class SharedSaves:
    """Notes what a trial saves outside its own folder, and checks what it loads.

    A file that is saved before any training is a cache, which all may load.

    Args:
        own: The trial's folder.
        identity: The training's.
        notes: Where the trials of this machine say who wrote which file. None for a trial that runs alone.
        is_training: Whether the loop has begun, or an optimizer has stepped.
    """

    def __init__(self, own: Path, identity: str, notes: Path | None, is_training: Callable[[], bool]) -> None:
        self._own, self._identity, self._notes, self._is_training = own, identity, notes, is_training
        self.paths: dict[str, None] = {}

    @contextlib.contextmanager
    def saving(self, file: object) -> Iterator[None]:
        if (path := self._outside(file)) and isinstance(file, str | Path):
            self.paths[str(file)] = None
        self._note(path, is_done=False)
        yield
        self._note(path, is_done=True)

    @contextlib.contextmanager
    def loading(self, file: object) -> Iterator[None]:
        """It looks afterwards, since another trial may begin to overwrite the file meanwhile."""
        try:
            yield
        finally:
            if (path := self._outside(file)) and self._writer(path) not in (None, self._identity):
                raise AnothersWeights(
                    f"it loads {os.path.relpath(path)}, which another trial has saved. Put the file in "
                    "trial.folder. Or if all trials are to start from it, compute it under tune.cache."
                )

    def _note(self, path: Path | None, is_done: bool) -> None:
        if path and self._notes and self._is_training():
            with contextlib.suppress(OSError):
                version = Version.of(path)  # by its inode, so that a rename keeps the note
                note = self._notes / f"saving-{os.getpid()}"
                note.write_text(f"{version if is_done else ''}\n{self._identity}", "utf-8")
                note.replace(self._notes / f"saved-{version.inode}")

    def _writer(self, path: Path) -> str | None:
        with contextlib.suppress(OSError):
            version = Version.of(path)
            note = (self._notes / f"saved-{version.inode}").read_text("utf-8") if self._notes else "\n"
            noted, _, writer = note.partition("\n")
            if writer and noted in ("", str(version)):
                return writer
        return None

    def _outside(self, file: object) -> Path | None:
        name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
        path = Path(name).absolute() if isinstance(name, str | os.PathLike) else None
        return None if path is None or path.is_relative_to(self._own) else path
