"""Turns a file into text, whichever editor saved it."""

import codecs
import re
from pathlib import Path

from tune.space import bounds
from tune.space.problems import Place, Problems

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_text(path: Path, place: Place, problems: Problems) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(bounds.FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        problems.stop((), f"cannot be read: {reason}", "Give the path of a YAML or JSON file.", place)
    if len(content) > bounds.FILE_BYTES:
        what = f"the file is larger than the limit of {bounds.FILE_BYTES:,} bytes"
        problems.stop((), what, "Keep data in files of its own, and pass their paths as parameters.", place)
    try:
        text = content.decode(_encoding(content), errors="surrogateescape")
    except UnicodeDecodeError:
        problems.stop((), "this is not a text file, or it is cut short", "Save it again as UTF-8.", place)
    # Ctrl-Z is how some Windows tools end a file.
    lines = re.split("\r{0,2}\n|\r", text.lstrip("\ufeff").rstrip("\x1a"))
    for number, line in enumerate(lines, 1):
        # Which legacy code page it is cannot be known, but in a comment that does not matter.
        if _UNDECODED.search(line) and _UNDECODED.search(_without_comment(line)):
            problems.stop(
                (), "this line is not UTF-8 text", "Save the file again as UTF-8.", place.on(number)
            )
    return _UNDECODED.sub("?", "\n".join(lines))


def _without_comment(line: str) -> str:
    code = f" {line}".partition(" #")[0]
    return line if code.count('"') % 2 or code.count("'") % 2 else code


def _encoding(content: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    if content[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if content[1:2] == b"\0" else "utf-8"
