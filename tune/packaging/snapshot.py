"""Packs a project's code into an archive, and unpacks it on a node."""

import hashlib
import io
import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from filelock import FileLock

from tune.errors import InputError
from tune.packaging.selection import select
from tune.storage.layout import cache_folder

_MOST_NAMED = 5


@dataclass(frozen=True)
class Snapshot:
    """A project's code at one moment, as a zip archive."""

    root: Path
    inode: int
    archive: bytes
    # These are relative to the root.
    files: tuple[str, ...]
    left_out: tuple[str, ...]
    data: tuple[str, ...]

    @classmethod
    def of(cls, root: Path) -> "Snapshot":
        selection, archive = select(root), io.BytesIO()
        files, left_out = (
            tuple(str(path.relative_to(root)) for path in paths)
            for paths in (selection.files, selection.left_out)
        )
        with ZipFile(archive, "w") as packed:
            for name in files:
                # With no date, so that the same code makes the same archive.
                entry = ZipInfo(name)
                try:
                    entry.external_attr = ((root / name).stat().st_mode | 0o600) << 16
                    packed.writestr(entry, (root / name).read_bytes(), ZIP_DEFLATED)
                except OSError as error:
                    raise InputError(
                        f"{root / name} cannot be sent: {error.strerror}. List it in .gitignore"
                    ) from None
        return cls(root, root.stat().st_ino, archive.getvalue(), files, left_out, tuple(selection.data))

    def describe(self) -> str:
        count, more = len(self.files), len(self.data) - _MOST_NAMED
        size = f"{math.ceil(len(self.archive) / 1000):,} kB"
        line = f"Sending {count} file{'' if count == 1 else 's'} ({size}) from {self.root}."
        named = ", ".join(self.data[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
        return f"{line} Left out as data: {named}" if self.data else line

    def root_is_visible(self) -> bool:
        """Whether this machine sees the project's own folder, and not just another one of that name."""
        try:
            return self.root.stat().st_ino == self.inode and all((self.root / n).exists() for n in self.files)
        except OSError:
            return False

    def unpack(self) -> Path:
        """Returns this machine's copy. What was left out is linked, where this machine has it."""
        digest = hashlib.sha256(self.archive + repr((self.root, self.left_out)).encode()).hexdigest()[:16]
        copy = cache_folder("code") / digest
        with FileLock(f"{copy}.lock"):
            if not copy.exists():
                partial = copy.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                self._extract(partial)
                partial.rename(copy)
        return copy

    def import_from(self, copy: Path) -> None:
        """Makes this process find the copy before the project itself, which may have changed since."""
        inside = [Path(entry) for entry in sys.path if Path(entry).is_relative_to(self.root)]
        counterparts = [copy / path.relative_to(self.root) for path in [self.root, *inside]]
        folders = [path for path in counterparts if path.is_dir()]
        first = [str(path) for path in folders if path.resolve().is_relative_to(copy.resolve())]
        sys.path[:] = dict.fromkeys([*first, *sys.path, str(self.root)])

    def locate(self, trainable: str, folder: Path) -> str | None:
        """The trainable's name if the snapshot were in `folder`. None for a file that is not part of it."""
        if not Path(trainable).is_absolute():
            return trainable
        if not Path(trainable).is_relative_to(self.root):
            return None
        relative = str(Path(trainable).relative_to(self.root))
        sent = relative in self.files or relative.rpartition(":")[0] in self.files
        return str(folder / relative) if sent else None

    def _extract(self, folder: Path) -> None:
        with ZipFile(io.BytesIO(self.archive)) as packed:
            for entry in packed.infolist():
                Path(packed.extract(entry, folder)).chmod(entry.external_attr >> 16 & 0o777)
        for name in self.left_out:
            # Python would write the copy's bytecode into the project's cache.
            if Path(name).name != "__pycache__" and _is_there(self.root / name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).symlink_to(self.root / name)


def _is_there(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:
        return False
