"""At equal cost, the winner under `repeats: 3` beside the winner on one seed, both judged on unseen seeds.

python -m benchmarks.repeats_value FOLDER [RUNS]

FOLDER holds tables that have `seed_curves`, such as ARLBench's. Each run deals a table's seeds anew: three
for the search, and the others to judge. The sweep on one seed gets as many trials as cost the same epochs.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from benchmarks.tables import WORKERS, Rows, Task, as_text, credits, mean_with_interval, tasks_in
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.protocol.job import Job

REPEATS, TRIALS = 3, (20, 60)


def sweep(task: Task, run: int, trials: int, repeats: int) -> tuple[float, float, float]:
    """Its epochs; the percentile of its winner on the unseen seeds; how much its own score flatters that."""
    sign = 1 if task.meta["mode"] == "max" else -1
    curves = task.arrays["seed_curves"]
    curves, rows = curves[:, np.random.default_rng(run).permutation(curves.shape[1])], Rows(task)

    def curve(job: Job, epoch: int) -> float:
        return float(curves[rows.of(job.trial.number, job.trial.params), job.trial.repeat, epoch - 1])

    controller = controller_in_memory(task.space(trials=trials, repeats=repeats, seed=run))
    SimulatedBackend(curve, WORKERS).run_all(controller)
    state = controller.record.state
    assert state.best is not None and state.best.score is not None
    # A seed that diverged counts with the table's worst score.
    by_seed = np.nan_to_num((sign * curves[:, REPEATS:]).max(axis=2), nan=np.nanmin(sign * curves))
    unseen, row = by_seed.mean(axis=1), rows.taken[state.best.number]
    flattery = (sign * state.best.score - unseen[row]) / np.ptp(unseen)
    epochs = sum(trial.total_epochs for trial in state.trials)
    return epochs, 100 * rankdata(unseen)[row] / len(unseen), 100 * flattery


def compare(task: Task, run: int, trials: int) -> list[float]:
    repeated = sweep(task, run, trials, REPEATS)
    # The cost of a number of trials is known only afterwards, so close in on it.
    tried, most = dict[int, tuple[float, float, float]](), len(task.positions)
    for _ in range(4):
        single = tried[trials] = tried.get(trials) or sweep(task, run, trials, 1)
        trials = max(1, min(most, round(trials * repeated[0] / single[0])))
    single = min(tried.values(), key=lambda result: abs(result[0] - repeated[0]))
    return [*repeated, *single]


def main(folder: str, runs: str = "6") -> None:
    tasks = [task for task in tasks_in(Path(folder)) if "seed_curves" in task.arrays]
    print("| Sweep | Epochs | Winner's percentile | Its score flatters it by |\n|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for trials in TRIALS:
            jobs = [(task, run, trials) for task in tasks for run in range(int(runs))]
            results = np.array([*pool.map(compare, *zip(*jobs, strict=True))])
            repeated, single = np.split(results.reshape(len(tasks), -1, 6).mean(axis=1), 2, axis=1)
            rows = {
                f"{trials} trials, `repeats: {REPEATS}`": repeated,
                "One seed, at the same cost": single,
                "Difference": repeated - single,
            }
            for name, table in rows.items():
                figures = " | ".join(as_text(mean_with_interval(column), 1) for column in table.T[1:])
                print(f"| {name} | {table[:, 0].mean():.0f} | {figures} |", flush=True)
    print("", *credits(tasks), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
