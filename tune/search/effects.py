"""Finds the parameters that a command ignores. Unlike a trainable's, its reads of them cannot be seen.

What can be seen is two trials with the very same curve. Random trials differ in everything, so a few of the
first ones repeat trial 0 with one parameter changed.
"""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from tune.config import SweepConfig
from tune.config.command import passes
from tune.search.samplers.base import Params
from tune.space import Axis, flatten, identity
from tune.space.tree import Choice, Fixed
from tune.storage.trials import TrialState

# How many trials a sweep needs for each such pair: of a boolean, and of any other parameter.
_TRIALS_FOR_A_BOOLEAN, _TRIALS_FOR_ANOTHER = 3, 8
# A single value with fewer digits may agree by chance.
_DIGITS = 5


def variations(config: SweepConfig, params: Params) -> Iterator[tuple[str, bool, Params]]:
    """For each searched parameter: its path, whether it is a boolean, and `params` with it changed."""
    positions = config.params.locate(params) or {}
    for node in (node for node in config.params.distributions if node.axis in positions):
        axis: Axis = node.axis
        farthest = max((axis.at(0.15), axis.at(0.85)), key=lambda other: abs(other - positions[axis]))
        moved = positions | {axis: farthest}
        varied = config.params.draw(lambda one: moved.get(one, one.at(0.5)))  # noqa: B023
        options = node.options if isinstance(node, Choice) else ()
        is_boolean = any(isinstance(option, Fixed) and option.value is False for option in options)
        if varied != params and not config.rules.broken_by(varied):
            yield node.path, is_boolean, varied


def pairs_for(config: SweepConfig, first: Params) -> list[Params]:
    """The trials to pair with the first. With one parameter, or on a grid, pairs come by themselves."""
    if not config.command or len(config.params.axes) < 2 or config.sampler.type not in ("auto", "tpe", "gp"):
        return []
    found, trials = [*variations(config, first)], config.trials or 10**6
    if trials >= _TRIALS_FOR_ANOTHER * len(found):
        return [params for _, _, params in sorted(found, key=lambda one: not one[1])]
    return [params for _, is_boolean, params in found if is_boolean][: trials // _TRIALS_FOR_A_BOOLEAN]


def no_effect(config: SweepConfig, paths: list[str], is_boolean: bool, evidence: str) -> str:
    """The warning."""
    names = " and ".join(f"params.{path}" for path in paths)
    fix = "Check that the script reads it under that name."
    if is_boolean and passes(config.command or (), paths[0]):
        fix = (
            "To bool() and to `if`, the text False is true. Write '' for false and '1' for true, as in "
            "{choice: ['', '1']}, or use ${args_no_boolean_flags} for an option that takes no value."
        )
    return f"{names} {'shows' if len(paths) == 1 else 'show'} no effect: {evidence}. {fix}"


class Effects:
    """Compares each trial that leaves its slot with those that began alike."""

    def __init__(self, config: SweepConfig) -> None:
        self._config = config
        self._by_start: dict[str, dict[int, TrialState]] = defaultdict(dict)
        self._said: set[str] = set()

    def warning_after(self, trial: TrialState) -> str | None:
        if not (curve := _curve(trial)) or trial.training.divergence:
            return None
        alike = self._by_start[identity(curve[0])]
        alike[trial.number] = trial
        for other in [*alike.values()][:20]:
            common = [own for own, theirs in zip(curve, _curve(other), strict=False) if own == theirs]
            if len(common) == min(len(curve), len(_curve(other))) and _is_telling(common):
                own, theirs = (flatten(self._config.params.searched(one.params)) for one in (trial, other))
                paths = [
                    path for path in own | theirs if identity(own.get(path)) != identity(theirs.get(path))
                ]
                paths = [path for path in paths if path != self._config.epochs_from]
                if paths and not self._said.intersection(paths):
                    self._said.update(paths)
                    epochs = "their first epoch" if len(common) == 1 else f"their first {len(common)} epochs"
                    epochs = "every epoch" if trial.status == other.status == "completed" else epochs
                    same = f"trials {other.number} and {trial.number} differ only there, and gave the same"
                    evidence = f"{same} {self._config.metric} in {epochs}"
                    return no_effect(self._config, paths, isinstance(own.get(paths[0]), bool), evidence)
        return None


def _curve(trial: TrialState) -> list[list[float | None]]:
    names, metric = trial.objective.names, trial.objective.metric
    return [[done.values.get(name) for name in names] for done in trial.epochs if metric in done.values]


def _is_telling(curve: list[list[float | None]]) -> bool:
    """A flat curve says only that nothing was learnt."""
    if len(curve) > 1:
        return any(values != curve[0] for values in curve)
    return len(Decimal(repr(curve[0][0])).normalize().as_tuple().digits) >= _DIGITS
