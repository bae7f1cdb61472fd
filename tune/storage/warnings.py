"""`warnings.json`: what a sweep has warned of, for its report. The record does not depend on it."""

import contextlib
import json
import threading

from tune.storage.integrity import read_sealed, sealed
from tune.storage.layout import SweepFolder
from tune.system.files import replace_text

_MOST = 100
_writing = threading.Lock()


def read_warnings(folder: SweepFolder) -> list[str]:
    try:
        return [str(text) for text in read_sealed(folder.warnings)["warnings"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def add_warnings(folder: SweepFolder, texts: list[str]) -> None:
    with _writing, contextlib.suppress(OSError):
        known = read_warnings(folder)
        if (wanted := [*dict.fromkeys(known + texts)][-_MOST:]) != known:
            replace_text(folder.warnings, sealed(json.dumps({"warnings": wanted}, indent=1)))
