"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeGuard

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For a file that nobody will change in place."""
    try:
        os.link(source, target)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, target)


def sync_folder(folder: Path) -> None:
    """Makes a new name in the folder survive a loss of power."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
    finally:
        os.close(descriptor)


def is_disk_full(error: BaseException | None) -> bool:
    """Looks through the chain too, because torch.save turns the OSError into a RuntimeError."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__context__
    return False


def is_forbidden(error: BaseException) -> TypeGuard[OSError]:
    """Whether permissions or a read-only file system are the cause."""
    return isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)


class Version(NamedTuple):
    """Differs once a file has been changed or replaced."""

    inode: int
    size: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Version":
        status = path.stat()
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


def versions_in(folder: Path, without: Collection[str] = ()) -> dict[Path, Version]:
    versions = {}
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if name not in without]
        for name in names:
            with suppress(FileNotFoundError):
                versions[Path(parent, name)] = Version.of(Path(parent, name))
    return versions
