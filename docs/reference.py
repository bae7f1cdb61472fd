"""Writes the parts of the manual that follow from the code: the keys, the commands and the Python names.

python docs/reference.py
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

import tune
from tune.cli.main import COMMANDS
from tune.config.settings import BuiltInScheduler, Plugin, Section, Settings
from tune.results import TrialResult
from tune.space import inline

DOCS = Path(__file__).parent
# The keys by topic, each with the page that says more.
TOPICS = {
    "What to train": {
        "trainable": "trainables.md",
        "command": "scripts.md#the-command",
        "metric": "trainables.md#scores",
        "mode": "",
        "score": "trainables.md#scores",
        "epochs": "search.md#a-searched-length",
        "seed": "trainables.md#seeds",
    },
    "The search": {
        "trials": "",
        "limits": "resuming.md#budgets",
        "sampler": "search.md#the-samplers",
        "asha": "search.md#promotion",
        "scheduler": "search.md#the-median-rule",
        "learn_from": "search.md#learning-from-earlier-sweeps",
        "callbacks": "plugins.md",
    },
    "The question": {
        "compare": "compare.md",
        "confirm": "results.md#confirmation",
        "audit": "results.md#audit",
        "objectives": "objectives.md#several-objectives",
        "constraints": "objectives.md#constraints",
        "require": "objectives.md#rules-between-parameters",
        "repeats": "objectives.md#repeats",
    },
    "For a command": {
        "read": "scripts.md#output",
        "read_from": "scripts.md#reading-the-metrics",
        "skip_evaluations": "scripts.md#output",
        "step": "scripts.md#steps",
        "config_file": "scripts.md#a-config-file",
        "wandb_config": "convert.md#a-script-that-uses-wandbconfig-and-wandblog",
        "resume_args": "scripts.md#resuming",
        "shared": "scripts.md#the-trials-folder",
    },
    "Machines": {
        "resources": "gpus.md",
        "concurrency": "",
        "runtime": "cluster.md#code-and-data",
        "warm": "fidelity.md#code-that-calls-ray",
        "torchrun": "porting.md#scripts-that-branch-on-rank",
    },
    "What is stored": {
        "name": "",
        "output": "cluster.md#storage",
        "checkpoints": "large-models.md#what-a-checkpoint-costs",
        "mlflow": "mlflow.md",
        "group": "",
    },
}


def keys() -> str:
    if missing := Settings.model_fields.keys() - {key for topic in TOPICS.values() for key in topic}:
        raise SystemExit(f"Add {', '.join(missing)} to TOPICS in docs/reference.py")
    lines = []
    for topic, pages in TOPICS.items():
        lines += [f"## {topic}", "", "| Key | Meaning | Default | Example |", "|---|---|---|---|"]
        for key, page in pages.items():
            field = Settings.model_fields[key]
            lines.append(_row(f"[`{key}`]({page})" if page else f"`{key}`", field))
            for kind in (field.annotation, *get_args(field.annotation)) if key != "constraints" else ():
                if inspect.isclass(kind) and issubclass(kind, Section) and kind is not Plugin:
                    lines += [_row(f"`{key}.{name}`", inner) for name, inner in kind.model_fields.items()]
        lines.append("")
    return "\n".join(lines)


def _row(key: str, field: Any) -> str:
    default = getattr(field.default, "kind", field.default)
    if field.is_required():
        shown = "required"
    elif (
        default in (None, [], {})
        or isinstance(default, BaseModel)
        or field in (Settings.model_fields["trainable"], BuiltInScheduler.model_fields["type"])
    ):
        shown = ""
    else:
        shown = "the file's stem" if field is Settings.model_fields["name"] else f"`{inline(default)}`"
    return f"| {key} | {field.description} | {shown} | `{inline(field.examples[0])}` |"


def commands() -> str:
    parts = []
    for name in COMMANDS:
        module = Path(tune.__file__).with_name(name)
        source = module / "__main__.py" if module.is_dir() else module.with_suffix(".py")
        summary, _, rest = (ast.get_docstring(ast.parse(source.read_bytes()), clean=False) or "").partition(
            "\n\n"
        )
        parts.append(
            f"## tune.{name}\n\n{summary}\n" + (f"\n```text\n{rest.rstrip()}\n```\n" if rest else "")
        )
    return "\n".join(parts)


def python() -> str:
    first = ["run", "load", "Result"]
    named = {f"tune.{name}": getattr(tune, name) for name in first} | {"TrialResult": TrialResult}
    named |= {f"tune.{name}": getattr(tune, name) for name in tune.__all__ if name not in (*first, "Trial")}
    parts = []
    for name, thing in named.items():
        parts += [f"## {name}", _described(name, thing)]
        for key, method in vars(thing).items() if inspect.isclass(thing) else ():
            if inspect.isfunction(method) and not key.startswith("_") and key != "candidates":
                parts.append(_described(key, method))
    return "\n\n".join(parts) + "\n"


def _described(name: str, thing: Any) -> str:
    """A docstring as Markdown: its lists as lists, and its example as code."""
    parts = []
    if inspect.isfunction(thing):
        given = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
        parts.append(f"**`{name}{inspect.Signature([p for p in given if p.name != 'self'])}`**")
    text, *sections = re.split(
        r"^(Args|Attributes|Returns|Raises|Example):\n", inspect.getdoc(thing) or "", flags=re.M
    )
    parts.append(text.strip())
    for title, body in zip(sections[::2], map(textwrap.dedent, sections[1::2]), strict=True):
        if title == "Example":
            parts.append(f"```py\n{body.strip()}\n```")
        elif title == "Returns":
            parts.append(f"Returns: {body.strip()}")
        else:
            label = "- Raises " if title == "Raises" else "- "
            parts.append(
                re.sub(r"^([\w*]+):", rf"{label}`\1`:", re.sub(r"\n +", " ", body.strip()), flags=re.M)
            )
    return "\n\n".join(parts)


PAGES: dict[str, Callable[[], str]] = {"keys.md": keys, "commands.md": commands, "python.md": python}
MARK = "<!-- docs/reference.py writes all that follows. -->\n\n"


def written(page: str) -> str:
    return (DOCS / page).read_text(encoding="utf-8").partition(MARK)[0] + MARK + PAGES[page]()


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(written(page), encoding="utf-8")
