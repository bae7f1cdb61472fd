"""Converts the `program` and `command` of a W&B sweep."""

import re
from collections.abc import Iterator
from pathlib import Path

from tune.config.converters.draft import Draft
from tune.config.trainable import is_file
from tune.space.diagnostics import Table
from tune.space.grammar import kind_of
from tune.space.writing import brief
from tune.system.redaction import hide_passwords, names_a_secret

_USUAL = ["${env}", "${interpreter}", "${program}", "${args}"]
_SAME = ("args", "args_no_hyphens", "args_no_boolean_flags", "args_json", "args_json_file")
# The macros that have no placeholder here, as the words that they give for each parameter.
_SPELLED_OUT = {
    "args_no_equals": ("--{name}", "{value}"),
    "args_append_hydra": ("+{name}={value}",),
    "args_override_hydra": ("++{name}={value}",),
}
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


def convert_command(source: Table, draft: Draft) -> None:
    """For when the parameters are in the draft."""
    written, program = source.get("command") or _USUAL, draft.program or source.get("program")
    at = ("command",) if source.get("command") else ("program",)
    if not isinstance(written, list):
        draft.drop(at, f"W&B takes a list of words, and this is {brief(written)}.")
    elif program or "${program}" not in written:
        words = [new for word in written for new in _words(str(word), str(program), draft)]
        # `env` is needed only to set variables.
        if words[:1] == ["env"] and not re.match(r"-|\w+=", "".join(words[1:2])):
            del words[0]
        draft.put_command(words, at)
        if program in words and not is_file(Path(program)):
            draft.note(("program",), f"{program} is not here. Run the sweep from the folder that has it.")
    if "command" in draft.document or "command" in draft.given:
        draft.put(("wandb_config",), True, at, was="wandb.config gets the parameters, as under wandb agent")
        advice = "The metric is read from what the script prints. wandb.log prints nothing, so print it too."
        draft.note((), advice, above=("command",))


def _words(word: str, program: str, draft: Draft) -> Iterator[str]:
    macro = word[2:-1] if word.startswith("${") and word.endswith("}") else None
    if macro in ("env", "interpreter", "program"):
        yield {"env": "env", "interpreter": "python", "program": program}[macro]
    elif macro in _SAME:
        yield word
    elif macro in _SPELLED_OUT:
        for name in _leaves(draft.document["params"], ""):
            yield from (form.format(name=name, value=f"${{params.{name}}}") for form in _SPELLED_OUT[macro])
    elif any(map(names_a_secret, _VARIABLE.findall(word))) or hide_passwords(word) != word:
        why = "it looks like a credential, and a command is recorded. Have the script read the environment."
        draft.note(("command",), f"TO DO: {word} is left out: {why}", above=("command",))
    elif "${" in _VARIABLE.sub("", word):
        why = "it is no macro of W&B's, and a command cannot pass ${ on. Write the value itself."
        draft.note(("command",), f"TO DO: {word} is left out: {why}", above=("command",))
    else:
        yield _VARIABLE.sub(r"${env:\1}", word)


def _leaves(params: Table, prefix: str) -> Iterator[str]:
    for name, value in params.items():
        if isinstance(value, Table) and not kind_of(value):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"
