"""Takes `epochs` from where the source states it: a parameter, the command or the application's config."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tune.config.converters.draft import Draft
from tune.config.length import longest_trial, names_the_length
from tune.config.sweep_config import SweepConfig
from tune.errors import InputError
from tune.space.diagnostics import Diagnostics
from tune.space.tree import Distribution, Fixed


def take_epochs(draft: Draft, config: SweepConfig) -> None:
    """A searched parameter comes first. Where the source is unclear, `epochs` is left to the user."""
    named = [node for node in config.params.root.walk() if names_the_length(node.path)]
    searched = [node.path for node in named if isinstance(node, Distribution)]
    paths = searched or [node.path for node in named if isinstance(node, Fixed)]
    found: dict[str, str | int] = {f"params.{path}": f"${{params.{path}}}" for path in paths}
    found = found or dict(_in_command(config.command or [])) or dict(draft.stated_epochs)
    if len(set(found.values())) > 1:
        draft.note((), f"TO DO: which of these is the length of a trial? {', '.join(found)}")
    elif paths and not _is_length(paths[0], config, draft):
        draft.note(
            (), f"TO DO: params.{paths[0]} is not always a whole number from 1 up, so it is not epochs."
        )
    elif found:
        origin, epochs = next(iter(found.items()))
        draft.put(("epochs",), epochs, was="each trial has its own length" if searched else "")
        counting = " Each line that has the metric counts as one, so raise it if the script prints more."
        draft.note((), f"epochs is taken from {origin}.{counting * bool(config.command)}", ("epochs",))


def _in_command(words: list[str]) -> Iterator[tuple[str, int]]:
    for word, following in pairwise([*words, ""]):
        name, equals, value = word.lstrip("-+").partition("=")
        value = value if equals or not word.startswith("-") else following
        if names_the_length(name) and re.fullmatch("[1-9][0-9]{0,8}", value):
            yield f"{name} in the command", int(value)


def _is_length(path: str, config: SweepConfig, draft: Draft) -> bool:
    diagnostics = Diagnostics(draft.diagnostics.home)
    try:
        longest_trial(path, config.params, config.first_trials, diagnostics)
        diagnostics.raise_errors()
    except InputError:
        return False
    return True
