"""Replays the recorded curves through this project's search and its peers'. It takes about 15 minutes.

python -m benchmarks.search_speed [SEEDS] [tuning]

It reports on the held-out tasks, and draws docs/images/search.png. `tuning` takes the other tasks instead.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.search.curves import FOR_TUNING, HELD_OUT, load
from benchmarks.search.peers import PEERS
from benchmarks.search.replay import DEFAULTS, Ours, draw_defaults, final_scores, goal, replay

MOST_EPOCHS, SHORT_SWEEP = 800, 24
NO_PRIOR = {"sampler": {"type": "tpe", "prior": False}}
OURS: dict[str, tuple[str | None, dict[str, Any]]] = {
    "Here, no defaults": (None, {}),
    "Here, sensible defaults": ("sensible", {}),
    "Here, bad defaults": ("bad", {}),
    "Here, tuned defaults": ("tuned", {}),
    "Here, no defaults, no promotion": (None, {"asha": {"promote": False}}),
    "Here, tuned defaults, no prior": ("tuned", NO_PRIOR),
    "Here, sensible defaults, no prior": ("sensible", NO_PRIOR),
    "Here, bad defaults, no prior": ("bad", NO_PRIOR),
}
TARGETS = {"Here, no defaults": 0.7, "Here, sensible defaults": 0.5, "Here, bad defaults": 1.0}


def run(method: str, task: str, seed: int, trials: int | None = None) -> list[float]:
    shape = load(task).shape[:-1]
    if method in PEERS:
        return replay(PEERS[method](shape, seed), task, MOST_EPOCHS, goal(task))
    kind, settings = OURS[method]
    defaults = draw_defaults(task, kind, seed) if kind else None
    if trials:
        return replay(Ours(shape, seed, defaults, trials=trials, **settings), task, MOST_EPOCHS)
    return replay(Ours(shape, seed, defaults, **settings), task, MOST_EPOCHS, goal(task))


def places(task: str, values: Any) -> np.ndarray:
    """Among the task's configurations, each trained to the end. The best is 1."""
    return 1 + np.searchsorted(np.sort(final_scores(task), axis=None), values)


def resampled(table: np.ndarray, centre: Callable[..., np.ndarray]) -> np.ndarray:
    """Of tasks by seeds: the geometric mean of the tasks' centres. As it is, then in 2,000 bootstraps."""
    seeds = table.shape[1]
    picks = np.vstack([np.arange(seeds), np.random.default_rng(0).integers(seeds, size=(2000, seeds))])
    return np.exp(centre(np.log(table)[:, picks], axis=-1).mean(0))


def with_interval(samples: np.ndarray, digits: int) -> str:
    low, high = np.percentile(samples[1:], [2.5, 97.5])
    return f"{samples[0]:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def print_epochs(curves: dict[str, dict[str, list[list[float]]]]) -> None:
    epochs = {
        name: np.array([[*map(len, runs)] for runs in by_task.values()]) for name, by_task in curves.items()
    }
    overall = {name: resampled(table, np.median) for name, table in epochs.items()}
    best_peer = min((overall[name] for name in PEERS), key=lambda samples: samples[0])
    tasks = list(next(iter(curves.values())))
    print(
        f"| Method | {' | '.join(tasks)} | All | Against the best peer | Target |\n|"
        + "---|" * (len(tasks) + 4)
    )
    for name, table in epochs.items():
        medians = " | ".join(f"{median:.0f}" for median in np.median(table, axis=1))
        ratio = with_interval(overall[name] / best_peer, 2) if name in OURS else ""
        print(
            f"| {name} | {medians} | {with_interval(overall[name], 0)} | {ratio} | {TARGETS.get(name, '')} |"
        )


def print_short_sweeps(pool: ProcessPoolExecutor, tasks: tuple[str, ...], seeds: int) -> None:
    def winners(method: str) -> np.ndarray:
        runs = {
            task: pool.map(partial(run, method, task, trials=SHORT_SWEEP), range(seeds)) for task in tasks
        }
        return resampled(
            np.array([places(task, [curve[-1] for curve in runs[task]]) for task in tasks]), np.mean
        )

    print("\n| Defaults | With the prior | Without | Ratio |\n|---|---|---|---|")
    for kind in DEFAULTS:
        on, off = (winners(f"Here, {kind} defaults{suffix}") for suffix in ("", ", no prior"))
        print(f"| {kind.capitalize()} | {on[0]:.1f} | {off[0]:.1f} | {with_interval(on / off, 2)} |")


def draw(curves: dict[str, dict[str, list[list[float]]]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(HELD_OUT)), HELD_OUT, strict=True):
        for name in [*TARGETS, *PEERS]:
            padded = [np.pad(curve, (0, MOST_EPOCHS - len(curve)), "edge") for curve in curves[name][task]]
            median = np.maximum(np.median(padded, axis=0), goal(task))
            style = {"linewidth": 2.2} if name in OURS else {"linewidth": 1.2, "linestyle": "--"}
            axes.plot(np.arange(1, MOST_EPOCHS + 1), median, label=name, **style)
        top = np.quantile(final_scores(task), 0.15, method="lower")
        axes.axhline(goal(task), color="black", linewidth=0.6)
        axes.set(title=task, xlabel="epochs, over all trials", xlim=(0, 600))
        axes.set(ylim=(goal(task) - (top - goal(task)) / 20, top))
    figure.axes[0].set_ylabel("best validation error so far (median)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs/images/search.png", dpi=90)


def main(words: list[str]) -> None:
    seeds = next((int(word) for word in words if word.isdigit()), 100)
    tasks = FOR_TUNING if "tuning" in words else HELD_OUT
    with ProcessPoolExecutor() as pool:
        curves = {
            method: {task: list(pool.map(partial(run, method, task), range(seeds))) for task in tasks}
            for method in [*PEERS, *OURS]
        }
        print_epochs(curves)
        if tasks == HELD_OUT:
            draw(curves)
        print_short_sweeps(pool, tasks, 2 * seeds)


if __name__ == "__main__":
    main(sys.argv[1:])
