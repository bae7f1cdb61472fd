"""`sweep=last` and short names, for every command that reads a sweep."""

import sys

from tune.errors import InputError
from tune.reporting import formatting
from tune.storage.bucket.download import sweeps_under
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.short_names import expand


def sweep_folder(word: str, output: str | None = None) -> str:
    """`last` is the sweep that was launched last, or else the last run of `tune.train`."""
    if word != "last":
        return str(expand(word, output or "sweeps"))
    root = local_path(output or "sweeps")
    sweeps = sweeps_under(root, 2)
    found = [(header.kind == "sweep", header.launches[-1].time, path) for path, header in sweeps]
    if not found:
        raise InputError(
            f"sweep=last: there is no sweep in {formatting.path(root)}.\n"
            "  Write sweep=FOLDER, or output=ROOT if the space has another output."
        )
    newest = max(found)[-1]
    print(f"sweep=last is {formatting.harmless(formatting.path(newest))}", file=sys.stderr)
    return uri_of(newest) or str(newest)
