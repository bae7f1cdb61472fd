"""Ranks trials of different lengths fairly: two are only ever compared at an epoch that both reached."""

from collections import defaultdict
from statistics import fmean

from tune.scoring import Objective
from tune.storage.state import SweepState, TrialState


def normalized_ranks(state: SweepState) -> dict[int, float]:
    """By trial number, from near 1 for the best to near 0 for the worst. Failed and running trials have none.

    All trials are ranked at the first rung. Those that reached the next then trade their places by their
    scores there, and so on to the end. Diverged trials come last.
    """
    costs = {
        trial.number: stages
        for trial in state.finished
        if trial.score is not None and (stages := _costs_by_stage(trial, state.objective))
    }
    order = sorted(costs, key=lambda number: -len(costs[number]))
    for stage in range(len(state.objective.rungs) + 1):
        places = [place for place, number in enumerate(order) if len(costs[number]) > stage]
        present = sorted((order[place] for place in places), key=lambda number: costs[number][stage])
        for place, number in zip(places, present, strict=True):
            order[place] = number
    order += [trial.number for trial in state.finished if trial.status == "diverged"]
    ties = defaultdict(list)
    for place, number in enumerate(order):
        ties[(len(costs[number]), costs[number][-1]) if number in costs else None].append((place, number))
    shared = [(fmean(place for place, _ in tie), tie) for tie in ties.values()]
    return {number: 1 - (place + 0.5) / len(order) for place, tie in shared for _, number in tie}


def _costs_by_stage(trial: TrialState, objective: Objective) -> list[float]:
    reached = trial.running_score.rung_scores
    scores = [reached[rung] for rung in objective.rungs if rung in reached]
    if trial.status == "completed" and trial.score is not None:
        # A trial that is short, or ended itself early, has the same score at every later rung.
        scores += [trial.score] * (len(objective.rungs) + 1 - len(scores))
    return [objective.cost(score) for score in scores]
