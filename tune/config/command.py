"""The keys `command` and `read`: their checks, and what each placeholder becomes in a trial."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.config.trainable import is_file
from tune.errors import did_you_mean
from tune.space import MISSING, SearchSpace, Unclear, brief, flatten, look_up
from tune.space.diagnostics import Diagnostics, SourceLocation, Table, Unreadable
from tune.space.references import check_reference

# The built-in trainable of every space that has a command.
RUNNER = "tune.script"
PLACEHOLDER = re.compile(r"\$\{([^${}]*)\}")


def _for_hydra(value: Any) -> str:
    if isinstance(value, str):
        return "'" + re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + (m[2] and "\\'"), value) + "'"
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value)


# These become a word for each parameter. None leaves the parameter out.
_LISTS: dict[str, Callable[[str, Any], str | None]] = {
    "args": lambda name, value: f"--{name}={value}",
    "args_no_hyphens": lambda name, value: f"{name}={value}",
    "args_no_boolean_flags": lambda name, value: (
        None if value is False else f"--{name}" if value is True else f"--{name}={value}"
    ),
    "args_hydra": lambda name, value: f"{name}={_for_hydra(value)}",
}
_ALL_PARAMETERS = (*_LISTS, "args_json", "args_json_file")
_NAMES = (*_ALL_PARAMETERS, "epochs", "trial.folder", "trial.seed", "trial.number", "trial.repeat")
_WANDB_ONLY = {"env": "Leave it out.", "interpreter": "Write python", "program": "Write the script's path."}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_SHELL_SYNTAX = re.compile(r"&&|\||(?<!\S)(?:[12&]?>|<|&(?!\S))|;(?!\S)|\$\(|`|\$[A-Za-z_]\w*")
_CODE = (".py", ".sh", ".yaml", ".yml")
_INTERPRETERS = re.compile(r"python[\d.]*|bash|sh")


def split(command: Any) -> Any:
    """A command's words, from text or from a list. Raises ValueError, with a fix on its second line."""
    if isinstance(command, str):
        text = command.replace("\\\n", " ")
        if found := _SHELL_SYNTAX.search(_QUOTED.sub("_", text)):
            fix = "Put the line in a script, and write: bash run.sh ${args}"
            if found[0][1:].isidentifier():
                fix = f"For an environment variable, write ${{env:{found[0][1:]}}}"
            raise ValueError(f"there is no shell, so {found[0]} would be passed on as it is\n{fix}")
        try:
            command = shlex.split(text)
        except ValueError:
            raise ValueError("a quote is not closed\nClose it, or write a list of words.") from None
    if not isinstance(command, list) or not command or command[0] == "":
        raise ValueError(f"expected a command, as text or a list of words, got {brief(command)}")
    for word in command:
        if type(word) not in (str, int, float) or "\0" in str(word):
            raise ValueError(f"{brief(word)} is not a word\nPut it in quotes.")
    if re.match(r"[A-Za-z_]\w*=", str(command[0])):
        name, _, value = command[0].partition("=")
        raise ValueError(
            f"there is no shell, so {name}= sets no variable\nWrite runtime: {{env: {{{name}: {value!r}}}}}"
        )
    return [str(word) for word in command]


def check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {error}\nPut it in single quotes.") from None
    if groups != 1:
        raise ValueError(
            f"a pattern needs one group, around the number, and this has {groups}\n"
            r"Write, for example: 'val loss ([-\d.e]+)'. Any other group starts with (?:"
        )
    return pattern


def choose_runner(document: Table, diagnostics: Diagnostics) -> None:
    """Leaves `trainable` or `command`. An override wins over the file, and a file over what it extends."""

    def layer(place: SourceLocation) -> int:
        return 1 if place.origin == diagnostics.home.origin else 0 if place.file else 2

    if document.get("trainable", RUNNER) in (RUNNER, None):
        document.pop("trainable", None)
    elif document.get("command") is not None:
        own, other = layer(document.places["command"]), layer(document.places["trainable"])
        if own == other:
            diagnostics.error(("command",), "this takes the place of trainable", "Remove one of the two.")
        for key in (
            ("trainable",) if own >= other else ("command", "read", "skip_evaluations", "wandb_config")
        ):
            document.pop(key, None)


def check_command(document: Table, params: SearchSpace, diagnostics: Diagnostics) -> None:
    if document.get("command") is None:
        if "trainable" not in document:
            fix = "Write trainable: train.py for a function train(params, trial), or command: "
            diagnostics.error(("trainable",), "this key is missing", fix + "python train.py ${args}")
        for key in ("read", "skip_evaluations"):
            if document.get(key) is not None:
                diagnostics.error((key,), "this is for the output of a command", "Remove it, or add command.")
        if document.get("wandb_config"):
            diagnostics.error(("wandb_config",), "this is for a command", "Remove it, or add command.")
        return
    if look_up(document, "mlflow.register_as") not in (MISSING, None):
        what = "a command has no checkpoint that could be registered as a model"
        diagnostics.error(("mlflow", "register_as"), what, "Remove it. ${trial.folder} goes to MLflow.")
    try:
        words = split(document["command"])
    except ValueError:
        return  # reported with the other settings
    for word in words:
        with diagnostics.catching(("command",)):
            for name in _placeholders(word):
                if name.startswith("params."):
                    check_reference(params.root, name.removeprefix("params."), ("command",), diagnostics)


def _placeholders(word: str) -> list[str]:
    known = f"There are: {', '.join(_NAMES)}, params.NAME and env:NAME."
    if "${" in PLACEHOLDER.sub("", word):
        raise Unclear(f"a ${{ in {word} is not closed, or has another inside it", known)
    names = PLACEHOLDER.findall(word)
    for name in names:
        if name in _LISTS and word != f"${{{name}}}":
            raise Unclear(f"${{{name}}} is several words, so it cannot be part of one", "Let it stand alone.")
        if name not in _NAMES and not re.fullmatch(r"params\..+", name):
            fix = f"For an environment variable, write ${{env:{name}}}" if name.isupper() else None
            fix = fix or _WANDB_ONLY.get(name) or f"{did_you_mean(name, _NAMES)} {known}"
            raise Unclear(f"${{{name}}} is not a placeholder", fix)
    return names


def find_program(document: Table, diagnostics: Diagnostics) -> None:
    """A command runs in the current folder. A script that is only beside the space file is taken there."""
    if not isinstance(words := document.get("command"), list) or not all(isinstance(w, str) for w in words):
        return
    index = 1 if _INTERPRETERS.fullmatch(words[0]) else 0
    index += words[1:2] == ["-u"]
    name, file = "".join(words[index : index + 1]), document.places["command"].file
    if not name or name.startswith("-") or "${" in name or (is_file(Path(name)) and (index or "/" in name)):
        return
    if not index and is_file(Path(name)) and not shutil.which(name):
        fix = f"Write {'python ' if name.endswith('.py') else './'}{name}"
        diagnostics.error(("command",), f"{name} is not a program on the PATH", fix)
    elif Path(name).is_absolute() or not (index or "/" in name):
        if not shutil.which(name):
            diagnostics.warn(("command",), f"this machine has no {name}", "Each node that trains needs it.")
    elif file and is_file(file.parent / name):
        words[index] = ("" if index else "./") + os.path.relpath(file.parent / name)
    elif not os.path.isdir(name):  # noqa: PTH112, which raises for a name that is too long
        nearest = did_you_mean(name, (path.name for path in Path().iterdir()))
        diagnostics.error(("command",), f"there is no file {name}.{nearest}", f"It runs in {Path.cwd()}")
        document["command"] = Unreadable()


def files_of(words: Sequence[str], workdir: Path) -> list[str]:
    """The words that name a script or a configuration file which is there."""
    named = (w for i, w in enumerate(words) if w.endswith(_CODE) or (i == 0 and w.startswith("./")))
    return [word for word in named if is_file(workdir / word) and os.access(workdir / word, os.R_OK)]


def passes(words: Sequence[str], path: str) -> bool:
    """Whether the command is given the parameter with this dotted path."""
    own = f"params.{path}."
    names = (name for word in words for name in PLACEHOLDER.findall(word))
    return any(
        name in _ALL_PARAMETERS or own.startswith(f"{name}.") or name.startswith(own) for name in names
    )


def uses(words: Sequence[str], name: str) -> bool:
    return any(name in PLACEHOLDER.findall(word) for word in words)


def fill(words: Sequence[str], params: Mapping[str, Any], values: Mapping[str, Any]) -> list[str]:
    """One trial's arguments. `values` holds the placeholders that do not follow from the parameters."""

    def text(match: re.Match[str]) -> str:
        if match[1] == "args_json":
            return json.dumps(params)
        found = values[match[1]] if match[1] in values else look_up(params, match[1].removeprefix("params."))
        return str(None if found is MISSING else found)

    filled: list[str] = []
    for word in words:
        if word.startswith("${") and (form := _LISTS.get(word[2:-1])):
            filled += filter(None, (form(name, value) for name, value in flatten(params).items()))
        else:
            filled.append(PLACEHOLDER.sub(text, word))
    return filled


def as_typed(words: Sequence[str]) -> str:
    """For showing: quotes only where a reader needs them."""
    return " ".join(shlex.quote(word) if re.search(r"[\s'\"]|^$", word) else word for word in words)
