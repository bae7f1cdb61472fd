"""Tells whether a stored file is still as it was written, by checksums that it carries itself."""

import contextlib
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from tune.errors import InputError
from tune.system.files import Version

_PIECE_BYTES = 2**22
# The checkpoints that this process has read to their end, or has just been told of by their writer.
_sound: set[tuple[int, Version]] = set()
_JSON_SEAL, _TEXT_SEAL = ',\n  "crc": "%08x"\n}\n', "# Checksum of the lines above: %08x\n"
_SEAL = re.compile(rb'(?:,\n  "crc": "([0-9a-f]{8})"\n}|# Checksum of the lines above: ([0-9a-f]{8}))\n\Z')


class DamagedFile(FileNotFoundError):
    """A file of weights that is not as it was written. It counts as lost."""

    def __init__(self, path: object) -> None:
        super().__init__(f"{path} is damaged")
        self.path = path

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.path,)


def is_whole(path: Path) -> bool:
    """Whether a checkpoint is there, and undamaged. torch writes a zip file, with a CRC for each part."""
    try:
        key = path.stat().st_dev, Version.of(path)
    except FileNotFoundError:
        return False
    if key not in _sound and has_right_checksums(path):
        _sound.add(key)
    return key in _sound


def trust(path: Path) -> None:
    """Spares the driver reading a checkpoint that has just been written. Whoever loads it still does."""
    with contextlib.suppress(FileNotFoundError, zipfile.BadZipFile):
        zipfile.ZipFile(path).close()
        _sound.add((path.stat().st_dev, Version.of(path)))


def has_right_checksums(path: Path) -> bool:
    """Reads all of the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            # A script could turn torch's checksums off, in the releases before format 4.
            for entry in entries if any(entry.CRC for entry in entries) else ():
                # torch would take such an entry for a folder, and leave its tensor unread.
                if entry.external_attr & 0x10 or entry.compress_size != entry.file_size:
                    return False
                with archive.open(entry) as part:
                    while part.read(_PIECE_BYTES):
                        pass
    except PermissionError:
        raise
    except Exception:  # a damaged index can raise nearly anything
        return False
    return True


def sealed(text: str) -> str:
    """Adds a checksum as the last key of a JSON object, or else as a last line of comment."""
    is_json = text.startswith("{")
    body = text.rstrip().removesuffix("}").rstrip() if is_json else text
    return body + (_JSON_SEAL if is_json else _TEXT_SEAL) % zlib.crc32(body.encode(errors="backslashreplace"))


def is_intact(content: bytes) -> bool:
    """A file with no checksum is from an earlier format, or was written anew by a program."""
    found = _SEAL.search(content, max(0, len(content) - 60))
    return found is None or int(found[1] or found[2], 16) == zlib.crc32(content[: found.start()])


def check_intact(path: Path) -> None:
    if not is_intact(path.read_bytes()):
        fix = "Restore it from a copy. If you have edited it, remove the checksum at its end."
        raise InputError(f"{path} is damaged, or was changed after it was written. {fix}")


def read_sealed(path: Path) -> dict[str, Any]:
    """A JSON object, without its checksum. Raises ValueError if it is damaged."""
    if not is_intact(content := path.read_bytes()) or not isinstance(data := json.loads(content), dict):
        raise ValueError(f"{path} is damaged")
    return {key: value for key, value in data.items() if key != "crc"}
