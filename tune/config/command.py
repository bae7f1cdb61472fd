"""The key `command` and those that go with it: their checks, and what each placeholder becomes in a trial."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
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
_NAMES = (
    *_ALL_PARAMETERS,
    "config_file",
    "epochs",
    "trial.folder",
    "trial.seed",
    "trial.number",
    "trial.repeat",
)
_WANDB_ONLY = {"env": "Leave it out.", "interpreter": "Write python", "program": "Write the script's path."}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")
_SHELL_SYNTAX = re.compile(r"&&|\||(?<!\S)(?:[12&]?>|<|&(?!\S))|;(?!\S)|\$\(|`|\$[A-Za-z_]\w*")
_CODE = (".py", ".sh", ".yaml", ".yml")
# The keys that only a command has.
KEYS = (
    "read",
    "skip_evaluations",
    "wandb_config",
    "config_file",
    "read_from",
    "step",
    "resume_args",
    "shared",
)
SOURCES = ("output", "tensorboard", "mlflow", "wandb")
_INTERPRETERS = re.compile(r"python[\d.]*|bash|sh")


def split(command: Any, is_whole: bool = True) -> Any:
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
    if is_whole and re.match(r"[A-Za-z_]\w*=", str(command[0])):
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


def check_source(source: str) -> str:
    """The glob is matched with the names of the trial's own files, wherever it has written them."""
    if source not in SOURCES and not source.endswith((".csv", ".jsonl")):
        raise ValueError(
            f"expected {', '.join(SOURCES)}, or a glob of .csv or .jsonl files, got {brief(source)}."
            f"{did_you_mean(source.lower(), SOURCES)}\nWrite, for example: read_from: logs/*.csv"
        )
    source = source.removeprefix("${trial.folder}/").removeprefix("./")
    if source.startswith(("/", "~")) or "${" in source:
        raise ValueError(
            "a trial's log must be among its own files\nWrite a relative path, with * for what varies."
        )
    return source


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
        for key in ("trainable",) if own >= other else ("command", *KEYS):
            document.pop(key, None)


def check_command(document: Table, params: SearchSpace, diagnostics: Diagnostics) -> None:
    if document.get("command") is None:
        if "trainable" not in document:
            fix = "Write trainable: train.py for a function train(params, trial), or command: "
            diagnostics.error(("trainable",), "this key is missing", fix + "python train.py ${args}")
        for key in KEYS:
            if document.get(key) is not None and document[key] is not False:
                diagnostics.error((key,), "this is for a command", "Remove it, or add command.")
        return
    if look_up(document, "mlflow.register_as") not in (MISSING, None):
        what = "a command has no checkpoint that could be registered as a model"
        diagnostics.error(("mlflow", "register_as"), what, "Remove it. ${trial.folder} goes to MLflow.")
    try:
        words = split(document["command"])
    except ValueError:
        return  # reported with the other settings
    resume_args = document.get("resume_args")
    for key, own in (
        ("command", words),
        ("resume_args", resume_args if isinstance(resume_args, list) else ()),
    ):
        for word in own:
            with diagnostics.catching((key,)):
                for name in _placeholders(str(word)):
                    if (path := name.lstrip("*")).startswith("params."):
                        check_reference(params.root, path.removeprefix("params."), (key,), diagnostics)
    if uses(words, "config_file") and not document.get("config_file"):
        what, fix = "${config_file} names no file", "Write, for example: config_file: configs/base.yaml"
        diagnostics.error(("command",), what, fix)
    elif document.get("config_file") and document.get("shared") is True and not uses(words, "config_file"):
        what = "with shared: true, a trial's copy cannot take the place of the file"
        diagnostics.error(("config_file",), what, "Pass ${config_file} in the command.")


def _placeholders(word: str) -> list[str]:
    known = f"There are: {', '.join(_NAMES)}, params.NAME, *params.NAME, env:NAME and secret:NAME."
    if "${" in PLACEHOLDER.sub("", word):
        raise Unclear(f"a ${{ in {word} is not closed, or has another inside it", known)
    names = PLACEHOLDER.findall(word)
    for name in names:
        if (name in _LISTS or name.startswith("*params.")) and word != f"${{{name}}}":
            raise Unclear(f"${{{name}}} is several words, so it cannot be part of one", "Let it stand alone.")
        if name not in _NAMES and not re.fullmatch(r"\*?params\..+|secret:\w+", name):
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
    names = (name.lstrip("*") for word in words for name in PLACEHOLDER.findall(word))
    return any(
        name in _ALL_PARAMETERS or own.startswith(f"{name}.") or name.startswith(own) for name in names
    )


def uses(words: Sequence[str], name: str) -> bool:
    return any(name in PLACEHOLDER.findall(word) for word in words)


def as_json(value: Any, indent: int | None = None) -> str:
    """JSON that YAML reads alike. To PyYAML 1e-05 is text, and 1.0e-05 a number."""
    text, pattern = json.dumps(value, indent=indent), r'"(?:\\.|[^"\\])*"|(?<![\d.])(\d+)(e[-+]\d+)'
    return re.sub(pattern, lambda found: f"{found[1]}.0{found[2]}" if found[1] else found[0], text)


def fill(
    words: Sequence[str], params: Mapping[str, Any], values: Mapping[str, Any], without: Collection[str] = ()
) -> list[str]:
    """One trial's arguments.

    Args:
        words: The command.
        params: The trial's parameters.
        values: The placeholders that do not follow from them.
        without: The paths that `${args}` and its like leave out, since the config file has them.
    """

    def text(match: re.Match[str]) -> str:
        if match[1].startswith("secret:"):
            return str(values.get(match[1], match[0]))
        if match[1] == "args_json":
            return as_json(params)
        found = values[match[1]] if match[1] in values else look_up(params, match[1].removeprefix("params."))
        return str(None if found is MISSING else found)

    spread = _spread(words)
    rest = {
        path: value for path, value in flatten(params).items() if path not in (*without, *spread.values())
    }
    filled: list[str] = []
    for word in words:
        if word.startswith("${") and (form := _LISTS.get(word[2:-1])):
            filled += filter(None, (form(name, value) for name, value in rest.items()))
        elif word in spread:
            found = look_up(params, spread[word])
            filled += map(
                str, found if isinstance(found, list) else [] if found in (MISSING, None) else [found]
            )
        else:
            filled.append(PLACEHOLDER.sub(text, word))
    return filled


def _spread(words: Sequence[str]) -> dict[str, str]:
    """The words that spread a list, with its path."""
    return {word: found[1] for word in words if (found := re.fullmatch(r"\$\{\*params\.(.+)\}", word))}


def list_hint(words: Sequence[str], params: Mapping[str, Any]) -> str | None:
    """For a command that has failed at its start, if it was given a list as one word."""
    for path, value in flatten(params).items():
        if isinstance(value, list) and path not in _spread(words).values():
            if uses(words, f"params.{path}"):
                return f"${{params.{path}}} is one word. For a word for each item, write ${{*params.{path}}}"
            if uses(words, "args") or uses(words, "args_no_boolean_flags"):
                return f"{path} is one word. For a word for each item, add --{path} ${{*params.{path}}}"
    return None


def as_typed(words: Sequence[str]) -> str:
    """For showing: quotes only where a reader needs them."""
    return " ".join(shlex.quote(word) if re.search(r"[\s'\"]|^$", word) else word for word in words)
