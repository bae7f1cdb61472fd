"""`history.json`: what a sweep has taken from earlier ones, so that it never needs them again."""

import math
from collections import defaultdict
from typing import Any

from pydantic import BaseModel, ValidationError

from tune.errors import InputError
from tune.scoring.objective import UNKNOWN, Point
from tune.storage.integrity import check_intact, sealed
from tune.storage.layout import SweepFolder
from tune.storage.state import SweepState
from tune.system.files import replace_text

# Bounds the file, and the time to read it. The best half of them are the best of all.
_MOST_TRIALS = 1000


class EarlierTrial(BaseModel):
    """One trial of an earlier sweep."""

    params: dict[str, Any]
    # Each result's progress, from 0 to 1, and its rank among all results of that sweep. 0 is the best.
    results: list[tuple[float, int]]
    # It has a score and met the constraints, so it is worth trying again.
    can_lead: bool

    @property
    def points(self) -> list[tuple[float, Point]]:
        return [(progress, Point(0.0, (rank,))) for progress, rank in self.results]


class EarlierSweep(BaseModel):
    """Ranks stand for its scores and progress for its epochs, so neither need be like the new sweep's."""

    id: str
    place: str
    metric: str
    # From the best to the worst.
    trials: list[EarlierTrial]


class History(BaseModel):
    """The content of `history.json`."""

    # `learn_from`, as it was written.
    asked: list[str] = []
    sweeps: list[EarlierSweep] = []


def summarise(state: SweepState, identity: str, place: str) -> EarlierSweep:
    """Of several objectives, the first counts. A failure may have had any cause, and is left out."""

    def key(point: Point | None) -> tuple[float, float]:
        if point is None:
            return math.inf, math.inf
        return 0.0 if point.violation == UNKNOWN else point.violation, point.costs[0]

    results = [result for result in state.results if state.trials[result.number].status != "failed"]
    ranks = {value: rank for rank, value in enumerate(sorted({key(result.point) for result in results}))}
    curves = defaultdict(list)
    for number, progress, point in results:
        curves[number].append((round(progress, 4), ranks[key(point)]))
    trials = [state.trials[number] for number in curves]
    trials.sort(key=lambda trial: (not trial.can_win, curves[trial.number][-1][1], trial.number))
    if (others := len(trials) - _MOST_TRIALS // 2) > _MOST_TRIALS // 2:
        trials[_MOST_TRIALS // 2 :] = trials[_MOST_TRIALS // 2 :: math.ceil(2 * others / _MOST_TRIALS)]
    entries = [EarlierTrial(params=t.params, results=curves[t.number], can_lead=t.feasible) for t in trials]
    return EarlierSweep(id=identity, place=place, metric=state.objective.metric, trials=entries)


def read_history(folder: SweepFolder) -> History:
    try:
        check_intact(folder.history)
        return History.model_validate_json(folder.history.read_bytes())
    except FileNotFoundError:
        return History()
    except ValidationError:
        raise InputError(f"{folder.history} is damaged. Restore it, or delete it to learn anew.") from None


def write_history(folder: SweepFolder, history: History) -> None:
    if history.asked or folder.history.exists():
        replace_text(folder.history, sealed(history.model_dump_json()))
