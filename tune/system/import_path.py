"""Puts the user's folders on the import path, where they may have a `tune` or `trainables` of their own."""

import os
import sys
from pathlib import Path

from tune.system.sources import PACKAGE

# First on the path, it keeps `tune` ours in each process that inherits the path.
REDIRECT = str(Path(__file__).with_name("redirect"))
SHIPPED_TRAINABLES = PACKAGE.parent / "trainables"
SHIPPED_SPACES = PACKAGE.parent / "search_spaces"


def has_own_tune(folder: Path) -> bool:
    """Whether `import tune` could find something in this folder that is not this package."""
    other = folder / "tune"
    try:
        return other.with_suffix(".py").is_file() or (other.is_dir() and not other.samefile(PACKAGE))
    except PermissionError:
        return False


def make_importable(folder: Path) -> None:
    """Puts the folder first on the import path, unless it is there already. It never hides this package."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if has_own_tune(folder) or REDIRECT in sys.path:
        sys.path[:] = dict.fromkeys([REDIRECT, *sys.path])


def trainables_folders() -> list[str]:
    """Each folder named `trainables` on the import path, in its order, and then the shipped one."""
    folders = [Path(entry, "trainables").absolute() for entry in sys.path]
    return [*dict.fromkeys(filter(os.path.isdir, map(str, [*folders, SHIPPED_TRAINABLES])))]
