"""A sweep's short name, such as `lr-3f2a`: its name, and the start of a digest of its folder's.

It follows from the path alone, so it stays when other sweeps come and go.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tune.errors import InputError
from tune.storage.bucket.download import headers_under
from tune.storage.bucket.paths import local_path, uri_of

_FEWEST_DIGITS = 4


def short_names(folders: Sequence[Path]) -> dict[Path, str]:
    """Each has as many digits as tell it from the others."""
    whole = {folder: _whole_name(folder) for folder in folders}
    order, names = ["", *sorted(whole.values()), ""], {}
    neighbours = {
        name: (before, after) for before, name, after in zip(order, order[1:], order[2:], strict=False)
    }
    for folder, name in whole.items():
        shared = max(len(os.path.commonprefix([name, other])) for other in neighbours[name])  # noqa: RUF071
        names[folder] = name[: max(shared + 1, len(folder.parent.name) + 1 + _FEWEST_DIGITS)]
    return names


def expand(word: str | Path, output: str) -> str | Path:
    """The folder or URI that a short name stands for. Any other word comes back as it is."""
    parts = re.fullmatch(rf"([^/]+)-[0-9a-f]{{{_FEWEST_DIGITS},40}}", str(word))
    if parts is None or Path(word).exists():
        return word
    folders = [header.parent for header in headers_under(local_path(output) / parts[1], depth=1)]
    found = [folder for folder in folders if _whole_name(folder).startswith(str(word))]
    if len(found) > 1:
        names = short_names(folders)
        raise InputError(f"{word} fits several sweeps. Write {' or '.join(names[one] for one in found)}")
    if not found:
        fix = "python -m tune.list shows the names. If it is under another root, add output=ROOT"
        raise InputError(f"{word} is neither a folder nor a sweep in {output}.\n  {fix}")
    return uri_of(found[0]) or str(found[0])


def _whole_name(folder: Path) -> str:
    return f"{folder.parent.name}-{hashlib.sha1(os.fsencode(folder.name)).hexdigest()}"
