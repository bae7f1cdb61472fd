"""A space that has passed every check."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from tune.space import bounds
from tune.space.adopting import adopt
from tune.space.first_trials import complete_first_trials
from tune.space.grammar import build_tree
from tune.space.parameters import Parameters
from tune.space.problems import Place, Problems, Table
from tune.space.references import check_references
from tune.space.settings import Settings
from tune.space.tree import Range
from tune.space.validation import check_settings, stored_settings
from tune.space.values import MISSING, look_up, plain
from tune.space.writing import to_yaml


class Space(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)

    params: Parameters
    first_trials: list[dict[str, Any]]
    source: Path | None = None
    warnings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.params == other.params and self.to_data() == other.to_data()

    @property
    def rungs(self) -> tuple[int, ...]:
        """The epochs at which ASHA may stop a trial."""
        rungs: list[int] = []
        while self.asha and (rung := self.asha.grace * self.asha.factor ** len(rungs)) < self.epochs:
            rungs.append(rung)
        return tuple(rungs)

    def to_data(self) -> dict[str, Any]:
        """The space as a file would hold it, with defaults, `extends` and the environment filled in."""
        settings = Settings.model_construct(**{key: getattr(self, key) for key in Settings.model_fields})
        data = settings.model_dump(exclude_none=True)
        data |= {key: False for key in ("asha", "mlflow") if key not in data}
        first_trials = {"first_trials": plain(self.first_trials)} if self.first_trials else {}
        return data | {"params": self.params.to_data()} | first_trials

    def to_yaml(self) -> str:
        return to_yaml(self.to_data())

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "Space":
        """The inverse of `to_data`. It looks at neither files nor the environment."""
        problems = Problems(Place("space"))
        problems.document = adopt(data, problems.home, problems)
        return build_space(problems.document, problems)

    @staticmethod
    def from_stored(data: Mapping[str, Any]) -> "Space":
        """Like `from_data`, but a setting that today's rules would refuse is taken as it was stored."""
        problems = Problems(Place("space"))
        problems.document = document = adopt(data, problems.home, problems)
        settings = stored_settings(document, problems)
        params = Parameters(build_tree(document.get("params", {}), problems), plain(document.get("params", {})))
        problems.raise_errors()
        first_trials = plain(document.get("first_trials", []))
        return Space.model_construct(**dict(settings), params=params, first_trials=first_trials)


def build_space(document: Table, problems: Problems) -> Space:
    settings = check_settings(document, problems)
    written = document.get("params", {})
    params = Parameters(build_tree(written, problems), plain(written))
    check_references(params.root, problems)
    first_trials = complete_first_trials(document.get("first_trials", []), params, problems)
    if needs_trials(document):
        fix = "Write, for example: trials: 24. It may be left out with limits.time, limits.target or a grid."
        problems.error(("trials",), "this key is missing, so the sweep would never end", fix)
    if settings and settings.sampler.type == "grid":
        _check_grid(params, problems)
    problems.raise_errors()
    assert settings is not None
    return Space.model_construct(**dict(settings), params=params, first_trials=first_trials)


def needs_trials(document: Table) -> bool:
    """Whether nothing that is written would end the sweep."""
    endings = [look_up(document, path) for path in ("trials", "limits.time", "limits.target")]
    is_grid = "grid" in (document.get("sampler"), look_up(document, "sampler.type"))
    return not is_grid and all(ending is None or ending is MISSING for ending in endings)


def _check_grid(params: Parameters, problems: Problems) -> None:
    for node in params.distributions:
        if isinstance(node, Range) and node.size() is None:
            fix = "Write a choice, or a uniform range with a step; or use another sampler."
            problems.error(node.keys, "the grid sampler cannot list a continuous range", fix)
    if (params.size or 0) > bounds.GRID_SIZE:
        what = f"the grid is past the limit of {bounds.GRID_SIZE:,} configurations"
        problems.error(("sampler",), what, "Use sampler: qmc or tpe, or fewer values.")
