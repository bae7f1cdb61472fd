"""Replays public learning curves through this project's search, and through its peers'.

  python -m benchmarks.public_search FOLDER [json=true] [seeds=5] [rows=cold,warm] [half=tuning]

FOLDER     holds a folder of tables for each source, as docs/speed.md describes
json=true  the last line is a JSON object with each row's share
seeds=N    for each task. Tasks of up to 20 epochs are cheap, and get twice as many
rows=...   by default cold, warm, misled and ray_tune. stopping sets the default beside plain ASHA and no
           early stopping. There are also plain, set_up, tpe, no_promotion, from_start,
           and syne_tune, which needs `pip install syne-tune xgboost` and gets one seed
half=...   tuning or held_out: every second task of each source, from the first or from the second
"""

import json
import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.search.peers import OnOptuna, OnSyneTune, OnTune
from benchmarks.search.replay import BUDGETS, Ours, Tuner, replay, reversed_scores
from benchmarks.tables import Task, as_text, credits, tasks_in, with_interval
from tune.cli.arguments import Args, run_command
from tune.errors import InputError
from tune.storage.history import EarlierSweep

PEER_BUDGETS, HISTORY_BUDGET, EARLIER_SWEEPS = (10, 20), 20, 3
# A run ends here. A result that it has not matched by then counts as matched at the last of `BUDGETS`.
LONGEST, LONGEST_OF_SMALL_TASKS = 25, 40
# The newer tables are too small for the peers, whose runs end when they have drawn every row.
ONLY_FOR_STOPPING = ("algoperf", "nmt-lora", "nmt-scratch")
STOPPING_BUDGETS = (5, 10, 20)
LABELS = {
    "cold": "`cold`",
    "warm": "`warm`",
    "misled": "`misled`",
    "stopping": "",
    "plain": "`cold`, with `asha.adaptive=false`",
    "set_up": "`cold`, with half an epoch of set-up for each promotion",
    "tpe": "`cold`, with `sampler: tpe`",
    "no_promotion": "`cold`, with `asha.promote=false`",
    "from_start": "`cold`, where each promotion trains from the start",
    "ray_tune": "Ray Tune: ASHA with Optuna",
    "syne_tune": "Syne Tune: ASHACQR",
}
TUNERS: dict[str, Callable[[Task, int], Tuner]] = {
    "plain": partial(Ours, asha={"adaptive": False}),
    "set_up": partial(Ours, set_up=0.5),
    "tpe": partial(Ours, sampler="tpe"),
    "no_promotion": partial(Ours, asha={"promote": False}),
    "from_start": partial(Ours, from_start=True),
    "ray_tune": OnTune,
    "syne_tune": OnSyneTune,
}
Run = tuple[Task, int]


def is_small(task: Task) -> bool:
    return task.epochs <= 20


def longest(task: Task) -> float:
    return LONGEST_OF_SMALL_TASKS if is_small(task) else LONGEST


def run_peer(task: Task, seed: int) -> np.ndarray:
    return replay(OnOptuna(task, seed), task, max(PEER_BUDGETS) * 1.05)


def run_row(row: str, task: Task, seed: int) -> np.ndarray:
    return replay(TUNERS[row](task, seed), task, longest(task))


def run_cold(task: Task, seed: int) -> tuple[np.ndarray, EarlierSweep]:
    """Also gives the sweep as it was at `HISTORY_BUDGET`, for other tasks to learn from."""
    ours, history = Ours(task, seed), list[EarlierSweep]()

    def note(spent: float) -> bool:
        if spent >= HISTORY_BUDGET and not history:
            history.append(ours.as_history())
        return not history

    places = replay(ours, task, longest(task), note)
    return places, history[0] if history else ours.as_history()


def run_learning(task: Task, seed: int, earlier: Sequence[EarlierSweep]) -> np.ndarray:
    return replay(Ours(task, seed, earlier), task, longest(task))


def earlier_for(task: Task, seed: int, histories: dict[Run, EarlierSweep]) -> list[EarlierSweep]:
    """Of different tasks, where there are enough. A task with no relative has no history."""
    rng, of_task = np.random.default_rng(seed), dict[Task, list[EarlierSweep]]()
    for (other, _), history in histories.items():
        if other != task and (other.source, other.names) == (task.source, task.names):
            of_task.setdefault(other, []).append(history)
    shuffled = [[*of_task.values()][index] for index in rng.permutation(len(of_task))]
    turns = (sweeps[(seed + turn) % len(sweeps)] for turn in range(EARLIER_SWEEPS) for sweeps in shuffled)
    return [*turns][:EARLIER_SWEEPS]


def share(ours: np.ndarray, peer: np.ndarray) -> float:
    """Each has a row for each task, with its mean logarithm of the place at each of `BUDGETS`."""
    logs, gains = np.log(BUDGETS), -ours.mean(axis=0)
    goals = np.interp(np.log(PEER_BUDGETS), logs, -peer.mean(axis=0))
    needed = np.interp(goals, gains + 1e-9 * np.arange(len(gains)), logs)
    return float(np.exp((needed - np.log(PEER_BUDGETS)).mean()))


def places_under(settings: dict[str, Any], task: Task, seed: int) -> np.ndarray:
    places = replay(Ours(task, seed, **settings), task, max(STOPPING_BUDGETS) * 1.05)
    return np.asarray(np.interp(np.log(STOPPING_BUDGETS), np.log(BUDGETS), places))


def measure_stopping(pool: Executor, tasks: list[Task], seeds: int) -> dict[str, float]:
    """For each source: the default's place, over the better of plain ASHA's and that of no early stopping."""
    rules: list[dict[str, Any]] = [{}, {"asha": {"adaptive": False}}, {"asha": False}]
    figures = {}
    print("| Source | Runs | Default | Plain ASHA | No stopping | `stopping` |\n|---|---|---|---|---|---|")
    for source in dict.fromkeys(task.source for task in tasks):
        own = [task for task in tasks if task.source == source]
        # A source of few tasks gets more seeds.
        count = max(seeds, math.ceil(seeds * 8 / len(own)))
        runs = [*zip(*((task, seed) for task in own for seed in range(count)), strict=True)]
        logs = np.array([[*pool.map(partial(places_under, rule), *runs, chunksize=2)] for rule in rules])

        def ratio(picks: np.ndarray, logs: np.ndarray = logs) -> float:
            ours, *others = logs[:, picks].mean(axis=1)
            return float(np.exp((ours - np.min(others, axis=0)).mean()))

        found = with_interval(ratio, logs.shape[1])
        places = (", ".join(f"{place:.1f}" for place in row) for row in np.exp(logs.mean(axis=1)))
        print(f"| {source} | {logs.shape[1]} | {' | '.join(places)} | {as_text(found)} |", flush=True)
        figures[source] = round(found[0], 3)
    return figures


def measure(pool: Executor, tasks: list[Task], rows: list[str], seeds: int) -> dict[str, float]:
    runs = [(task, seed) for task in tasks for seed in range(seeds * (2 if is_small(task) else 1))]

    def by_task(done: Sequence[Run], places: Sequence[np.ndarray]) -> np.ndarray:
        results = [*zip(done, places, strict=True)]
        return np.array([np.mean([own for run, own in results if run[0] == task], axis=0) for task in tasks])

    sources, shares = np.array([task.source for task in tasks]), {}
    print(f"| Method | All | {' | '.join(dict.fromkeys(sources))} |\n|---|---|" + "---|" * len({*sources}))
    peer = by_task(runs, [*pool.map(run_peer, *zip(*runs, strict=True))])
    colds = [*pool.map(run_cold, *zip(*runs, strict=True))] if {*rows} - TUNERS.keys() else []
    histories = {run: history for run, (_, history) in zip(runs, colds, strict=False)}
    for row in rows:
        if row == "cold":
            ours = by_task(runs, [places for places, _ in colds])
        elif row in TUNERS:
            some = [run for run in runs if row != "syne_tune" or not run[1]]
            ours = by_task(some, [*pool.map(partial(run_row, row), *zip(*some, strict=True))])
        else:
            known = {run: reversed_scores(old) if row == "misled" else old for run, old in histories.items()}
            earlier = [earlier_for(*run, known) for run in runs]
            ours = by_task(runs, [*pool.map(run_learning, *zip(*runs, strict=True), earlier)])
        figures = with_interval(partial(_share_of, ours, peer), len(tasks))
        each = (
            f"{share(ours[sources == name], peer[sources == name]):.2f}" for name in dict.fromkeys(sources)
        )
        print(f"| {LABELS[row]} | {as_text(figures)} | {' | '.join(each)} |", flush=True)
        shares[row] = round(figures[0], 3)
    return shares


def _share_of(ours: np.ndarray, peer: np.ndarray, picks: np.ndarray) -> float:
    return share(ours[picks], peer[picks])


def _is_in(half: str, task: Task, tasks: list[Task]) -> bool:
    own = [other for other in tasks if other.source == task.source]
    return len(own) == 1 or own.index(task) % 2 == (half == "held_out")


def main(args: Args) -> int:
    folder, as_json, seeds = (
        Path(args.required("folder", "tables")),
        args.flag("json"),
        args.count("seeds") or 5,
    )
    rows, half = (args.text("rows") or "cold,warm,misled,ray_tune").split(","), args.text("half")
    args.refuse_rest()
    if {*rows} - LABELS.keys() or half not in (None, "tuning", "held_out"):
        raise InputError(f"rows= takes {', '.join(LABELS)}, and half= takes tuning or held_out.")
    if not (tasks := tasks_in(folder)):
        raise InputError(f"{folder} has no tables: neither it nor a folder in it has a meta.json.")
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        tasks, shares = [task for task in tasks if not half or _is_in(half, task, tasks)], dict[str, Any]()
        if others := [row for row in rows if row != "stopping"]:
            large = [task for task in tasks if task.source not in ONLY_FOR_STOPPING]
            shares |= measure(pool, large or tasks, others, seeds)
        if "stopping" in rows:
            shares["stopping"] = measure_stopping(pool, tasks, seeds)
    print("", "The tables are by:", *credits(tasks), sep="\n")
    if as_json:
        print(json.dumps(shares))
    return 0


if __name__ == "__main__":
    sys.argv[1:] = [
        word if "=" in word or word.startswith("-") else f"folder={word}" for word in sys.argv[1:]
    ]
    run_command(main, __doc__)
