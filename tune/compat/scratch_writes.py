"""Keeps the resume check from overwriting the files of the trial that it is a copy of.

The copy runs the same code with the same parameters, so it saves an early epoch under the same names. Python
has no hook that can change a file's path, so the functions that replace a file are patched.
"""

import builtins
import contextlib
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from tune.compat.patching import patched


class _Overlay:
    """A file that was there before is replaced only for this process, by one in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._places: dict[str, str] = {}

    def to_read(self, file: Any) -> Any:
        if not (self._places and isinstance(file, str | os.PathLike)):
            return file
        place = self._places.get(path := os.path.realpath(file), path)
        return file if place == path else place

    def to_replace(self, file: Any) -> Any:
        if isinstance(file, str | os.PathLike) and (path := os.path.realpath(file)) not in self._places:
            # An empty one may be a temporary file, which another program is to read.
            has_content = Path(path).is_file() and Path(path).stat().st_size > 0
            is_kept = has_content and not Path(path).is_relative_to(self._folder)
            own = self._folder / f"replaced-{os.getpid()}-{len(self._places)}-{Path(path).name}"
            self._places[path] = str(own) if is_kept else path
        return self.to_read(file)

    def opening(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            return plain(self.to_replace(file) if "w" in mode else self.to_read(file), mode, *args, **kwargs)

        return open_file

    def saving(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        return lambda obj, f, *args, **kwargs: plain(obj, self.to_replace(f), *args, **kwargs)

    def renaming(self, plain: Callable[..., None]) -> Callable[..., None]:
        def rename(src: Any, dst: Any, **folders: Any) -> None:
            if folders:
                return plain(src, dst, **folders)
            source, target = self.to_read(src), self.to_replace(dst)
            if self.to_replace(src) is src and target is dst:
                return plain(src, dst)
            # A copy, as they may be on different disks. The patched `open` no longer sees the source.
            with io.FileIO(source) as old, io.FileIO(target, "w") as new:
                shutil.copyfileobj(old, new)
            return Path(src).unlink()

        return rename

    def removing(self, plain: Callable[..., None]) -> Callable[..., None]:
        def remove(path: Any, **folder: Any) -> None:
            if folder or (place := self.to_replace(path)) is path:
                plain(path, **folder)
            elif Path(place).exists():
                plain(place)

        return remove

    def removing_trees(self, plain: Callable[..., None]) -> Callable[..., None]:
        def remove_tree(path: Any, *args: Any, **kwargs: Any) -> None:
            inside = [] if "dir_fd" in kwargs else Path(os.fsdecode(path)).rglob("*")
            files = [one for one in inside if one.is_file() and not one.is_symlink()]
            if all(self.to_replace(file) is file for file in files):
                return plain(path, *args, **kwargs)
            for file in files:
                file.unlink()
            return None

        return remove_tree


@contextlib.contextmanager
def sparing_files(folder: Path) -> Iterator[None]:
    """Meanwhile these functions overwrite and delete no file outside `folder`. New ones are made as ever."""
    overlay = _Overlay(folder)
    with contextlib.ExitStack() as stack:
        for owner, wrap, names in [
            (builtins, overlay.opening, ["open"]),
            (io, overlay.opening, ["open"]),
            (os, overlay.renaming, ["rename", "replace"]),
            (os, overlay.removing, ["remove", "unlink"]),
            (shutil, overlay.removing_trees, ["rmtree"]),
            (torch, overlay.saving, ["save"]),
            (sys.modules.get("safetensors.torch"), overlay.saving, ["serialize_file"]),
        ]:
            if owner is not None:
                stack.enter_context(patched(owner, **{name: wrap(getattr(owner, name)) for name in names}))
        yield
