"""A space that has passed every check."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from tune.config.command import check_command, choose_runner
from tune.config.compared import ComparedChoice, check_compared, find_compared
from tune.config.credentials import written_secrets
from tune.config.first_trials import complete_first_trials
from tune.config.length import length_parameter, longest_trial, move_distribution_to_params
from tune.config.objectives import check_objectives, metric_from_objectives
from tune.config.settings import FRONT_SIZE, BuiltInScheduler, Plugin, Settings
from tune.config.validation import check_settings, stored_settings
from tune.config.yaml.from_python import from_python
from tune.errors import InputError
from tune.space import MISSING, SearchSpace, bounds, look_up, plain, to_yaml
from tune.space.diagnostics import Diagnostics, SourceLocation, Table
from tune.space.grammar import build_tree
from tune.space.references import check_references
from tune.space.rules import Rules, check_rules, parse_rules
from tune.space.tree import Range
from tune.system.redaction import secret_names

# The keys of the budget, one of which must end a sweep that is no grid.
ENDINGS = ("trials", "limits.time", "limits.target")


class SweepConfig(Settings):
    """A whole space file: its settings, its search space and its first trials."""

    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    params: SearchSpace
    rules: Rules
    first_trials: list[dict[str, Any]]
    # The path of the parameter that gives each trial its last epoch. `epochs` is then its largest value.
    epochs_from: str | None = None
    source: Path | None = None
    warnings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SweepConfig):
            return False
        return self.params == other.params and self.to_data() == other.to_data()

    @cached_property
    def credentials(self) -> list[str]:
        """The values of those that are written into it."""
        return [value for _, value in written_secrets(self.to_data())]

    @cached_property
    def secret_names(self) -> set[str]:
        """The variables that it names as `${secret:NAME}`."""
        return secret_names([self.command, self.resume_args, self.params.to_data(), self.first_trials])

    @cached_property
    def compared(self) -> ComparedChoice | None:
        return find_compared(self.compare, self.params) if self.compare else None

    @property
    def written_epochs(self) -> int | str:
        return self.epochs if self.epochs_from is None else f"${{params.{self.epochs_from}}}"

    @property
    def rungs(self) -> tuple[int, ...]:
        """The epochs at which ASHA may stop a trial."""
        rungs: list[int] = []
        while self.asha and (rung := self.asha.grace * self.asha.factor ** len(rungs)) < self.epochs:
            rungs.append(rung)
        return tuple(rungs)

    @property
    def decision_epochs(self) -> Sequence[int]:
        """The epochs after which a trial waits for its scheduler."""
        if self.scheduler is None:
            return self.rungs
        return range(self.scheduler.grace if isinstance(self.scheduler, BuiltInScheduler) else 1, self.epochs)

    @property
    def decision_repeats(self) -> Sequence[int]:
        """The numbers of complete repeats after which a trial waits for its scheduler."""
        counts = range(1, self.repeats or 1)
        if self.asha:
            return [count for power in range(10) if (count := self.asha.factor**power) in counts]
        return counts if isinstance(self.scheduler, BuiltInScheduler) else ()

    @property
    def checks_itself(self) -> bool:
        """Whether ASHA trains slow starters on. With several objectives, the front is their chance."""
        return bool(self.asha and self.asha.adaptive and self.rungs and not self.other_objectives)

    @property
    def front_size(self) -> int:
        return (self.checkpoints.front or FRONT_SIZE) if self.other_objectives else 0

    @property
    def pauses_at_rungs(self) -> bool:
        # On the public tables, promoting a command from its start does no better than stopping it.
        can_go_on = not self.command or self.resume_args is not None
        return bool(self.asha and self.asha.promote and self.rungs and can_go_on)

    @property
    def may_pause(self) -> bool:
        if self.command:
            return False  # it has no checkpoint of ours, whose resume could be checked
        return self.pauses_at_rungs or (isinstance(self.scheduler, Plugin) and self.epochs > 1)

    @property
    def scheduler_name(self) -> str:
        return "ASHA" if self.scheduler is None else short_name(self.scheduler.type)

    def with_budget(self, budget: Mapping[str, Any]) -> "SweepConfig":
        """A copy with other values for some keys of its `budget`."""
        limits = {key.removeprefix("limits."): value for key, value in budget.items() if key != "trials"}
        trials = budget.get("trials", self.trials)
        return self.model_copy(update={"trials": trials, "limits": self.limits.model_copy(update=limits)})

    @property
    def budget(self) -> dict[str, Any]:
        limits = {f"limits.{name}": value for name, value in self.limits}
        return {"trials": self.trials, **limits}

    def to_data(self) -> dict[str, Any]:
        """The space as a file would hold it, with defaults, `extends` and the environment filled in."""
        settings = Settings.model_construct(**{key: getattr(self, key) for key in Settings.model_fields})
        data = settings.model_dump(exclude_none=True) | {"epochs": self.written_epochs}
        if self.command:
            del data["trainable"]
        if self.objectives:
            del data["metric"], data["mode"]
        data |= {key: False for key in ("asha", "mlflow") if key not in data}
        first_trials = {"first_trials": plain(self.first_trials)} if self.first_trials else {}
        return data | {"params": self.params.to_data()} | first_trials

    def to_yaml(self) -> str:
        return to_yaml(self.to_data())

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "SweepConfig":
        """The inverse of `to_data`. It looks at neither files nor the environment."""
        diagnostics = Diagnostics(SourceLocation("space"))
        diagnostics.document = from_python(data, diagnostics.home, diagnostics)
        return build_space(diagnostics.document, diagnostics)

    @staticmethod
    def from_stored(data: Mapping[str, Any]) -> "SweepConfig":
        """Like `from_data`, but a setting that today's rules would refuse is taken as it was stored."""
        diagnostics = Diagnostics(SourceLocation("space"))
        diagnostics.document = document = from_python(data, diagnostics.home, diagnostics)
        if not document.keys() & {"trainable", "command"}:
            diagnostics.error(("trainable",), "this key is missing", "Write trainable or command.")
        metric_from_objectives(document, diagnostics)
        settings = stored_settings(document, diagnostics)
        written = document.get("params", {})
        params = SearchSpace(build_tree(written, diagnostics), plain(written))
        return _assemble(document, settings, params, plain(document.get("first_trials", [])), diagnostics)


def build_space(document: Table, diagnostics: Diagnostics) -> SweepConfig:
    _move_scheduler_to_asha(document, diagnostics)
    move_distribution_to_params(document, diagnostics)
    choose_runner(document, diagnostics)
    metric_from_objectives(document, diagnostics)
    settings = check_settings(document, diagnostics)
    written = document.get("params", {})
    params = SearchSpace(build_tree(written, diagnostics), plain(written))
    check_references(params.root, diagnostics)
    check_command(document, params, diagnostics)
    first_trials = complete_first_trials(document.get("first_trials", []), params, diagnostics)
    if needs_trials(document):
        fix = "Write, for example: trials: 24. It may be left out with limits.time, limits.target or a grid."
        diagnostics.error(("trials",), "this key is missing, so the sweep would never end", fix)
    if settings and settings.sampler.type == "grid":
        _check_grid(params, diagnostics)
    diagnostics.raise_errors()
    assert settings is not None
    # Only now, since a parameter that could not be read would look like a wrong length.
    config = _assemble(document, settings, params, first_trials, diagnostics)
    check_rules(config.rules, params, diagnostics)
    for index, trial in enumerate(first_trials):
        if rule := config.rules.broken_by(trial):
            what = f"this breaks the rule {rule}"
            diagnostics.error(("first_trials", index), what, "Change it, or the rule.")
    check_objectives(config, diagnostics)
    if config.compare:
        _check_compare(config, config.compare, diagnostics)
    diagnostics.raise_errors()
    return config


def _check_compare(config: SweepConfig, path: str, diagnostics: Diagnostics) -> None:
    check_compared(path, config.params, diagnostics)
    if config.other_objectives:
        diagnostics.error(
            ("compare",), "options are compared by one metric", "Make the other objectives constraints."
        )
    if isinstance(config.scheduler, Plugin):
        what = "a scheduler of your own would judge the options against each other"
        diagnostics.error(("compare",), what, "Write scheduler: asha, median or none.")


def _assemble(
    document: Table, settings: Settings, params: SearchSpace, first_trials: Any, diagnostics: Diagnostics
) -> SweepConfig:
    """Adds what depends on both the settings and the parameters: the longest trial, and the rules."""
    fields = dict(settings)
    if path := length_parameter(document.get("epochs")):
        fields |= {"epochs": longest_trial(path, params, first_trials, diagnostics), "epochs_from": path}
    rules = parse_rules(settings.require or (), params, diagnostics)
    diagnostics.raise_errors()
    return SweepConfig.model_construct(**fields, params=params, rules=rules, first_trials=first_trials)


def short_name(name: str) -> str:
    """A plug-in's class without its module."""
    return re.split("[.:]", name)[-1]


def _move_scheduler_to_asha(document: Table, diagnostics: Diagnostics) -> None:
    """`asha` is the short form of the schedulers asha and none, and is off beside any other."""
    if "scheduler" not in document:
        return
    written, place, asha = document["scheduler"], document.places["scheduler"], document.get("asha")
    options = written if isinstance(written, Table) else Table()
    kind = options.get("type", "asha") if isinstance(written, Table) else written
    if kind == "asha":
        merged = asha if isinstance(asha, Table) else Table()
        for key in options.keys() - {"type"}:
            merged.put(key, options[key], options.places[key])
        document.put("asha", merged, place)
    else:
        if asha and document.places["asha"].origin == place.origin:
            diagnostics.warn(("asha",), "this is not used, since scheduler names another", "Remove it.")
        document.put("asha", False, place)
    if kind == "asha" or kind is False or (kind == "none" and len(options) < 2):
        del document["scheduler"]
    elif kind == "none":
        diagnostics.error(("scheduler",), "none takes no other keys", "Write scheduler: none")


def needs_trials(document: Table) -> bool:
    """Whether nothing that is written would end the sweep."""
    endings = [look_up(document, path) for path in ENDINGS]
    is_grid = "grid" in (document.get("sampler"), look_up(document, "sampler.type"))
    return not is_grid and all(ending is None or ending is MISSING for ending in endings)


def _check_grid(params: SearchSpace, diagnostics: Diagnostics) -> None:
    for node in params.distributions:
        if isinstance(node, Range) and node.size() is None:
            fix = "Write a choice, or a uniform range with a step; or use another sampler."
            diagnostics.error(node.keys, "the grid sampler cannot list a continuous range", fix)
    if (params.size or 0) > bounds.GRID_SIZE:
        what = f"the grid is past the limit of {bounds.GRID_SIZE:,} configurations"
        diagnostics.error(("sampler",), what, "Use sampler: qmc or tpe, or fewer values.")


_FOR_SEARCHES = (
    *("first_trials", "limits", "concurrency", "confirm", "audit", "scheduler", "callbacks"),
    *("require", "repeats", "learn_from", "compare"),
)
_ANY_SETTINGS = {"trainable": "train", "metric": "m", "mode": "max", "trials": 1, "epochs": 1}


def freeze_params(data: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if key not in _FOR_SEARCHES}
    if kept.get("mlflow"):
        kept["mlflow"] = {key: value for key, value in kept["mlflow"].items() if key != "register_as"}
    return kept | {"trials": 1, "asha": False, "sampler": "random", "params": _literally(params)}


def _literally(params: Mapping[str, Any]) -> dict[str, Any]:
    """Marks as literal only what would be misread, so that dotted paths still reach into the rest."""
    return {key: value if _reads_as_itself(value) else {"literal": value} for key, value in params.items()}


def _reads_as_itself(value: Any) -> bool:
    if not isinstance(value, dict | list | str):
        return True
    try:
        space = SweepConfig.from_data(_ANY_SETTINGS | {"params": {"x": value}}).params
        return space.defaults() == {"x": value}
    except InputError:
        return False
