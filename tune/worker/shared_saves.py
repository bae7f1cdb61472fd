"""Keeps a trainable from loading the weights that another trial has saved under the same name."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from tune.errors import InputError
from tune.system.files import Version


class AnothersWeights(InputError):
    """Every trial would do the same, so it ends the sweep."""


class SharedSaves:
    """Notes what a trial saves outside its own folder, and checks what it loads.

    A file that is saved before the loop is a cache, which all may load.

    Args:
        own: The trial's folder.
        notes: Where the trials of this machine say who wrote which file. None for a trial that runs alone.
        is_training: Whether the loop has begun.
    """

    def __init__(self, own: Path, notes: Path | None, is_training: Callable[[], bool]) -> None:
        self._own, self._notes, self._is_training = own, notes, is_training
        self.paths: dict[str, None] = {}

    def after_save(self, file: object) -> None:
        if (path := self._outside(file)) and isinstance(file, str | Path):
            self.paths[str(file)] = None
        if path and self._notes and self._is_training():
            with contextlib.suppress(OSError):
                version = Version.of(path)  # by its inode, so that a rename keeps the note
                (self._notes / f"saved-{version.inode}").write_text(f"{version}\n{self._own}", "utf-8")

    def before_load(self, file: object) -> None:
        if not ((path := self._outside(file)) and self._notes):
            return
        with contextlib.suppress(OSError):
            version = Version.of(path)
            noted, _, writer = (self._notes / f"saved-{version.inode}").read_text("utf-8").partition("\n")
            if noted == str(version) and writer != str(self._own):
                raise AnothersWeights(
                    f"it loads {os.path.relpath(path)}, which another trial has saved. "
                    "Remove the save and the load, or put the file in trial.folder."
                )

    def _outside(self, file: object) -> Path | None:
        name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
        path = Path(name).absolute() if isinstance(name, str | os.PathLike) else None
        return None if path is None or path.is_relative_to(self._own) else path
