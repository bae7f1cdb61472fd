"""From a file or a mapping, and its overrides, to a checked `Space`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.errors import InputError
from tune.space.adopting import adopt
from tune.space.dialects import dialect_of
from tune.space.doubts import raise_doubts
from tune.space.extending import extend, find_space, read_space
from tune.space.overriding import override
from tune.space.problems import Place, Problems, Table, Unreadable
from tune.space.reading import read
from tune.space.scalars import Unclear
from tune.space.settings import folder_name
from tune.space.space import Space, build_space
from tune.space.substitution import substitute
from tune.space.trainable import find_trainable

_COMMAND_LINE = Place("command line")


def load_space(
    source: str | Path | Mapping[str, Any],
    words: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> Space:
    """Reads a space, then applies `key=yaml` words and `overrides`. Raises InputError with all problems."""
    document, problems = _open(source)
    problems.document = document
    document.pop("$schema", None)  # how a JSON file names its schema for editors
    apply_words(document, words, problems)
    for key, value in (overrides or {}).items():
        place = Place("overrides")
        override(document, key, adopt(value, place, problems, tuple(key.split("."))), place, problems)
    if "name" not in document:
        stem = Path(problems.home.origin).stem if problems.home.file else "sweep"
        document.put("name", folder_name(stem), problems.home)
    substitute(document, problems)
    _find_trainable(document, problems)
    space = build_space(document, problems)
    raise_doubts(space, problems)
    return space.model_copy(update={"source": problems.home.file, "warnings": problems.warnings})


def apply_words(document: Table, words: Sequence[str], problems: Problems) -> None:
    for word in words:
        key, _, text = word.partition("=")
        keys = tuple(key.lstrip("+").split("."))
        value = read(text, _COMMAND_LINE, problems, keys)
        if value is None and text.strip().lower() not in ("null", "~"):
            fix = f"Write the value right after {key}=, with no space. For no value, write {key}=null"
            problems.error(keys, "there is no value", fix, _COMMAND_LINE)
        elif key == "extends":
            problems.error(keys, "this cannot be overridden", "Write it in the space file.", _COMMAND_LINE)
        else:
            override(document, key, value, _COMMAND_LINE, problems)


def _open(source: str | Path | Mapping[str, Any]) -> tuple[Table, Problems]:
    if isinstance(source, Mapping):
        problems = Problems(Place("space"))
        return extend(adopt(source, problems.home, problems), problems), problems
    try:
        path = find_space(str(source), Path())
    except Unclear as unclear:
        raise InputError("space: {}\n  {}".format(*unclear.args)) from None
    problems = Problems(Place(str(path), file=path.resolve()))
    document = read_space(path, problems)
    if dialect := dialect_of(document):
        raise InputError(
            f"{path}: this is a {dialect} sweep file, not a space file\n"
            f"  Convert it: python -m tune.convert from={shlex.quote(str(path))} > space.yaml"
        )
    return document, problems


def _find_trainable(document: Table, problems: Problems) -> None:
    if isinstance(written := document.get("trainable"), str) and written:
        file = document.places["trainable"].file
        try:
            document["trainable"] = find_trainable(written, file.parent if file else Path())
        except Unclear as unclear:
            problems.error(("trainable",), *unclear.args)
            document["trainable"] = Unreadable()
