"""Converts a config of Hydra's Optuna sweeper: its settings, and where each parameter goes."""

import contextlib
import re
from typing import Any

from tune.config.convert.draft import MODES, Draft
from tune.config.convert.hydra_application import Application, needs_plugin
from tune.config.convert.hydra_defaults import BUILT_IN_SWEEPERS, Composition
from tune.config.convert.hydra_parameters import NeedsConfigTree, from_expression, from_search_space
from tune.config.length import names_the_length
from tune.config.settings import SAMPLER_OPTIONS, folder_name
from tune.space import MISSING, Unclear, brief, flatten, inline, look_up
from tune.space.diagnostics import Keys, Table

_CARRIED = {"_target_", "direction", "n_trials", "n_jobs", "study_name", "sampler", "params", "search_space"}
_INTERPOLATION = re.compile(r"\$\{([^{}]*)\}")


def convert_hydra(application: Application, composed: Composition, draft: Draft) -> None:
    source = composed.config
    # The block is under hydra, or in a file of the hydra/sweeper group it is the whole file.
    is_global = isinstance(source.get("hydra"), Table)
    at: Keys = ("hydra", "sweeper") if is_global else ("sweeper",) if "sweeper" in source else ()
    sweeper = look_up(source, ".".join(map(str, at)))
    if not isinstance(sweeper, Table):
        what = "expected the sweeper's settings here"
        draft.diagnostics.stop(at, what, "Give the file that has its params.")
    if isinstance(older := sweeper.get("optuna_config"), Table):  # where Hydra 1.0 had these settings
        del sweeper["optuna_config"]
        for key, value in older.items():
            sweeper.put(key, value, older.places[key])
    _check_sweeper(composed, sweeper, at, draft)
    is_whole = _check_parents(application, composed, sweeper, draft)

    def setting(key: str, default: Any = None) -> Any:
        return _known(sweeper.get(key, default), (*at, key), source, draft)

    if (metric := _known(source.get("optimized_metric"), ("optimized_metric",), source, draft)) is not None:
        draft.put(("metric",), metric, ("optimized_metric",), was="optimized_metric")
    direction = setting("direction", "minimize" if is_whole else None)
    _mode(direction, "direction" in sweeper, (*at, "direction"), draft)
    if (trials := setting("n_trials", 20 if is_whole else None)) is not None:
        was = "" if "n_trials" in sweeper else "Hydra's default"
        draft.put(("trials",), trials, (*at, "n_trials"), was=was)
    if (jobs := setting("n_jobs")) not in (None, -1):
        draft.put(("concurrency",), jobs, (*at, "n_jobs"), was="n_jobs")
    if name := setting("study_name"):
        draft.put(("name",), folder_name(str(name)), (*at, "study_name"))
    draft.put(("asha",), False, was="Hydra's sweeper stops no trial early")
    _sampler(composed, sweeper.get("sampler"), (*at, "sampler"), draft)
    draft.drop_others(sweeper, _CARRIED, at)
    runs = application.script is not None and draft.wants_command
    if is_global:
        # The command reads the rest of it again.
        known = {"sweeper", "mode"} | (source["hydra"].keys() - {"launcher"} if runs else set())
        draft.drop_others(source["hydra"], known, at[:1])
    others = [key for key in source if at and key not in (at[0], "optimized_metric")]
    others += [f"defaults {entry}" for entry in composed.missing]
    if others and not runs:
        why = "A command reads it by itself. For a trainable, add the values that it needs to params."
        draft.note((), f"the application's own config is not carried over: {', '.join(others)}. {why}")
    words = _parameters(source, sweeper, at, draft, runs)
    if runs:
        _command(application, composed, words, draft)
    _stated_epochs(source, draft)


def _check_parents(application: Application, composed: Composition, sweeper: Table, draft: Draft) -> bool:
    """Whether all of the config was read, so that a setting which it lacks has Hydra's default."""
    unread = [*map(str, composed.missing), *["the application's main config"] * application.is_partial]
    lacking = [key for key in ("direction", "n_trials") if key not in sweeper]
    if any(not entry.group or "sweeper" in entry.group for entry in composed.missing):
        lacking.append("further parameters")
    if unread and lacking:
        what = f"this file builds on {', '.join(unread)}, which could not be read"
        draft.note((), f"TO DO: {what}. Look there for {', '.join(lacking)}, or convert it in its project.")
    return not unread


def _command(application: Application, composed: Composition, words: list[str], draft: Draft) -> None:
    draft.put_command([*application.command(composed), *words, "${args_hydra}"])
    remarks = ["The metric is read from what the application prints or logs, not from what it returns."]
    if application.primary is None:
        remarks.append(f"{application.script} does not say where its config is: check that this selects it.")
    if needs_plugin(composed):
        remarks.append(
            "Hydra needs its Optuna plug-in, unless you remove the sampler from the defaults list."
        )
    draft.note((), " ".join(remarks), above=("command",))


def _stated_epochs(source: Table, draft: Draft) -> None:
    for path, value in flatten({key: source[key] for key in source if key != "hydra"}).items():
        with contextlib.suppress(NeedsConfigTree):
            if names_the_length(path) and type(epochs := _interpolate(value, source)) is int and epochs > 0:
                draft.stated_epochs[path] = epochs


def _check_sweeper(composed: Composition, sweeper: Table, at: Keys, draft: Draft) -> None:
    named = sweeper.get("_target_") or _selected(composed, "hydra/sweeper")
    optuna_keys = sweeper.keys() & (_CARRIED - {"params"})
    if "_target_" not in sweeper and named not in BUILT_IN_SWEEPERS and optuna_keys:
        named = "optuna"  # an option of the project's own may have any name
    if named and "optuna" not in str(named).lower():
        fix = "Only the Optuna sweeper is converted. The others give range() another meaning."
        draft.diagnostics.stop(at, f"this file is for the sweeper {brief(named)}", fix)
    if not named and not optuna_keys:
        draft.note(at, "taken to be the Optuna sweeper. Under the basic sweeper, range() leaves out its end.")


def _mode(direction: Any, is_given: bool, source: Keys, draft: Draft) -> None:
    if isinstance(direction, list) and direction:
        if len(direction) > 1:
            draft.note(
                source, "a sweep has one metric, so only the first direction is carried over.", ("mode",)
            )
        direction = direction[0]
    if str(direction) in MODES:
        draft.put(("mode",), MODES[direction], source, was="" if is_given else "Hydra's default")
    elif direction is not None:
        what = f"{brief(direction)} is not a direction"
        draft.diagnostics.error(source, what, "Write minimize or maximize.")


def _sampler(composed: Composition, written: Any, at: Keys, draft: Draft) -> None:
    source = composed.config
    options = written if isinstance(written, Table) else Table()
    named = written if isinstance(written, str) else options.get("_target_")
    named = str(named or _selected(composed, "sampler") or "tpe")
    kind = named.rpartition(".")[2].lower().removesuffix("sampler")
    if kind not in SAMPLER_OPTIONS:
        draft.note(at, f"{named} has no counterpart, so the sampler is tpe.", above=("sampler",))
        kind = "tpe"
    if kind == "grid":
        draft.note(at, "every range includes its end here. Hydra's grid may have skipped it.", ("sampler",))
    carried = (*SAMPLER_OPTIONS[kind], "seed")
    values = {key: _known(options[key], (*at, key), source, draft) for key in options if key in carried}
    values = {key: value for key, value in values.items() if value is not None}
    if "seed" in values:
        draft.put(("seed",), values.pop("seed"), (*at, "seed"))
    draft.put(("sampler",), {"type": kind, **values} if values else kind, at)
    draft.drop_others(options, {"_target_", "_partial_", *carried}, at)


def _parameters(source: Table, sweeper: Table, at: Keys, draft: Draft, runs: bool) -> list[str]:
    """Returns the words with which a command adds or deletes keys of the config, before it sets them."""
    form = "params" if sweeper.get("params") is not None else "search_space"
    if form == "params" and sweeper.get("search_space"):
        draft.drop((*at, "search_space"), "Hydra too ignores it when params is given.")
    entries = sweeper.get(form) or Table()
    if not isinstance(entries, Table):
        what = f"expected a mapping, got {brief(entries)}"
        draft.diagnostics.stop((*at, form), what, "Indent the parameters.")
    names = {name.lstrip("+") for name in entries}
    taken, words = set(), []
    for name, written in entries.items():
        old, parts = (*at, form, name), name.lstrip("+").split(".")
        # `model` and `model.lr` cannot both be nested, so the longer one keeps its dotted name.
        is_flat = any(".".join(parts[:end]) in names for end in range(1, len(parts)))
        new = ("params", ".".join(parts)) if is_flat else ("params", *parts)
        if new in taken:
            draft.diagnostics.error(old, "this parameter is given twice", "Keep one.")
        elif name.startswith("~") and runs:
            words.append(name)
        elif name.startswith("~"):
            draft.drop(old, "It deletes a key of the application's config.")
        else:
            _parameter(written, old, new, source, draft)
        if name.startswith("+") and look_up(draft.document, path := ".".join(new)) is not MISSING:
            words.append(f"{name}=${{{path}}}")
        taken.add(new)
    return words


def _parameter(written: Any, old: Keys, new: Keys, source: Table, draft: Draft) -> None:
    convert = from_expression if old[-2] == "params" else from_search_space
    was = written if isinstance(written, str) else ""
    try:
        if isinstance(written, Table) and convert is from_expression:
            raise Unclear(
                "expected an expression, got a mapping", "Write dotted keys, as in model.lr: choice(1, 2)"
            )
        value = convert(_interpolate(written, source), lambda text: draft.note(old, text, above=new))
        draft.put(new, value, old, was=was if "(" in was and len(was) < 80 else "")
    except NeedsConfigTree as reason:
        draft.drop(old, f"{reason} It was {was or inline(written)}")
    except Unclear as unclear:
        draft.diagnostics.error(old, *unclear.args)


def _known(value: Any, keys: Keys, source: Table, draft: Draft) -> Any:
    """A setting's value, or None and a note if it is set elsewhere in the config tree."""
    try:
        return _interpolate(value, source)
    except NeedsConfigTree as reason:
        draft.drop(keys, str(reason))
        return None


def _interpolate(value: Any, source: Table) -> Any:
    """Fills in each `${key}` that names a plain value of the config."""

    def find(match: re.Match[str]) -> Any:
        found = look_up(source, match[1])
        if found is MISSING or isinstance(found, dict) or "${" in str(found) or len(str(found)) > 1000:
            raise NeedsConfigTree(f"{match[0]} needs Hydra's config tree.")
        return found

    if isinstance(value, dict):
        return {key: _interpolate(item, source) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolate(item, source) for item in value]
    if value == "???":
        raise NeedsConfigTree("It is left to be given on the command line.")
    if not isinstance(value, str):
        return value
    if whole := _INTERPOLATION.fullmatch(value):
        return find(whole)
    return _INTERPOLATION.sub(lambda match: str(find(match)), value)


def _selected(composed: Composition, group: str) -> Any:
    """The option that the defaults lists pick for a config group."""
    return next((option for name, option in reversed(composed.choices.items()) if name.endswith(group)), None)
