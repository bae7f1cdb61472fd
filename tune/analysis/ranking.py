"""Ranks trials of different lengths fairly: two are only ever compared at an epoch that both reached."""

from collections import defaultdict
from statistics import fmean

from tune.scoring.objective import Objective, Point
from tune.storage.state import SweepState
from tune.storage.trials import TrialState


def normalized_ranks(state: SweepState, with_stopped: bool = True) -> dict[int, float]:
    """By trial number, from near 1 for the best to near 0 for the worst. Failed and running trials have none.

    All trials are ranked at the first rung. Those that reached the next then trade their places by their
    scores there, and so on to the end. Infeasible trials follow the others, and those that diverged or
    were rejected come last. Of several objectives, the first counts.
    """
    scored = (trial for trial in state.finished if trial.point and (with_stopped or not trial.was_stopped))
    costs = {trial.number: stages for trial in scored if (stages := _costs_by_stage(trial, state.objective))}
    order = sorted(costs, key=lambda number: -len(costs[number]))
    for stage in range(len(_rungs(state.objective)) + 1):
        places = [place for place, number in enumerate(order) if len(costs[number]) > stage]
        present = sorted((order[place] for place in places), key=lambda number: costs[number][stage])
        for place, number in zip(places, present, strict=True):
            order[place] = number
    order += [trial.number for trial in state.finished if trial.status in ("diverged", "rejected")]
    ties = defaultdict(list)
    for place, number in enumerate(order):
        ties[(len(costs[number]), costs[number][-1]) if number in costs else None].append((place, number))
    shared = [(fmean(place for place, _ in tie), tie) for tie in ties.values()]
    return {number: 1 - (place + 0.5) / len(order) for place, tie in shared for _, number in tie}


def _rungs(objective: Objective) -> list[int]:
    return [*objective.rungs, *(count * objective.epochs for count in objective.repeat_rungs)]


def _costs_by_stage(trial: TrialState, objective: Objective) -> list[Point]:
    first, rungs = trial.trainings[0], _rungs(objective)
    # A trial that is short, or ended itself early, has the same result at every later rung.
    at_its_end = dict.fromkeys(objective.rungs, first.running_score.point) if first.complete else {}
    reached = at_its_end | trial.rung_points
    points = [point for rung in rungs if (point := reached.get(rung))]
    if not trial.was_stopped and trial.point:
        points += [trial.point] * (len(rungs) + 1 - len(points))
    return points
