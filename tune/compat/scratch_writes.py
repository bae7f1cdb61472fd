"""Keeps the resume check from overwriting the files of the trial that it is a copy of.

The copy runs the same code with the same parameters, so it saves an early epoch under the same names. Python
has no hook that can change a file's path, so the functions that replace a file are patched.
"""

import builtins
import contextlib
import errno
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
        self._own_folders = {self._folder}
        # By descriptor, since `shutil.rmtree` names a file by that of its folder.
        self._opened: dict[int | None, Path] = {}

    def to_read(self, file: Any) -> Any:
        if not (self._places and isinstance(file, str | os.PathLike)):
            return file
        place = self._places.get(path := os.path.realpath(file), path)
        return file if place == path else place

    def to_replace(self, file: Any) -> Any:
        if isinstance(file, str | os.PathLike) and (path := os.path.realpath(file)) not in self._places:
            own = self._folder / f"replaced-{os.getpid()}-{len(self._places)}-{Path(path).name}"
            self._places[path] = str(own) if self._is_spared(Path(path)) else path
        return self.to_read(file)

    def opening(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if {"a", "x"} & {*mode}:
                self._note_if_new(file)
            return plain(self.to_replace(file) if "w" in mode else self.to_read(file), mode, *args, **kwargs)

        return open_file

    def opening_descriptors(self, plain: Callable[..., int]) -> Callable[..., int]:
        def open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
            whole = self._whole(path, dir_fd)
            if flags & os.O_CREAT:
                self._note_if_new(whole)
            self._opened[descriptor := plain(path, flags, mode, dir_fd=dir_fd)] = whole
            return descriptor

        return open_descriptor

    def making_folders(self, plain: Callable[..., None]) -> Callable[..., None]:
        def make_folder(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
            plain(path, mode, dir_fd=dir_fd)
            self._own_folders.add(self._whole(path, dir_fd).resolve())

        return make_folder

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
        def remove(path: Any, *, dir_fd: int | None = None) -> None:
            whole = self._whole(path, dir_fd)
            if whole.is_symlink():  # what it leads to must stay in sight
                if not self._is_spared_link(whole, goes_with_folder=dir_fd is not None):
                    plain(path, dir_fd=dir_fd)
            elif (place := self.to_replace(whole)) is whole:
                plain(path, dir_fd=dir_fd)
            elif Path(place).exists():
                plain(place)

        return remove

    def removing_folders(self, plain: Callable[..., None]) -> Callable[..., None]:
        def remove_folder(path: Any, *, dir_fd: int | None = None) -> None:
            try:
                plain(path, dir_fd=dir_fd)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:  # else it holds spared files
                    raise

        return remove_folder

    def _is_spared(self, path: Path) -> bool:
        # An empty one may be a temporary file, which another program is to read.
        return path.is_file() and path.stat().st_size > 0 and not self._is_in_own_folder(path)

    def _is_spared_link(self, link: Path, goes_with_folder: bool) -> bool:
        if self._is_in_own_folder(link):
            return False
        target = link.resolve()
        is_to_own_file = self._places.get(str(target)) == str(target)
        return goes_with_folder or (self._is_spared(target) and not is_to_own_file)

    def _is_in_own_folder(self, path: Path) -> bool:
        folder = path.parent.resolve()
        return not self._own_folders.isdisjoint([folder, *folder.parents])

    def _note_if_new(self, file: Any) -> None:
        if isinstance(file, str | os.PathLike) and not Path(file).exists():
            self.to_replace(file)

    def _whole(self, path: Any, dir_fd: int | None) -> Path:
        return (self._opened.get(dir_fd, Path()) / os.fsdecode(path)).absolute()


@contextlib.contextmanager
def sparing_files(folder: Path) -> Iterator[None]:
    """Meanwhile these functions overwrite and delete no file outside `folder`. New ones are made as ever."""
    overlay = _Overlay(folder)
    patches: list[tuple[Any, Callable[[Any], Any], list[str]]] = [
        (builtins, overlay.opening, ["open"]),
        (io, overlay.opening, ["open"]),
        (os, overlay.renaming, ["rename", "replace"]),
        (os, overlay.removing, ["remove", "unlink"]),
        (os, overlay.removing_folders, ["rmdir"]),
        (os, overlay.making_folders, ["mkdir"]),
        (os, overlay.opening_descriptors, ["open"]),
        (torch, overlay.saving, ["save"]),
        (sys.modules.get("safetensors.torch"), overlay.saving, ["serialize_file"]),
    ]
    with contextlib.ExitStack() as stack:
        for owner, wrap, names in patches:
            if owner is not None:
                stack.enter_context(patched(owner, **{name: wrap(getattr(owner, name)) for name in names}))
        yield
