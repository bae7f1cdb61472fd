"""Times sweeps here and on their peers, one after another. All parts take about half an hour on two cores.

python -m benchmarks.sweep_speed [recipe] [hundred] [first] [scale] [race]
"""

import sys
from statistics import mean, median

from benchmarks.sweeps.measuring import HERE, Measurement, measure

RECIPE, REUSED = (["benchmarks.sweeps.on_tune", way] for way in ("recipe", "reused"))
PLAIN, BARE = (["benchmarks.sweeps.plain", way] for way in ("processes", "trainer"))
OPTUNA = ["benchmarks.sweeps.on_optuna"]
RACE_SECONDS, RACE_SEEDS = 80, 4


def run(label: str, words: list[str], trials: int = 24) -> Measurement:
    got = measure(words, trials)
    print(
        f"  {label}: {got.wall:.1f} s, {len(got.times)} epochs of {mean(got.cpu_seconds):.2f} CPU seconds,"
        f" best accuracy {max(got.values):.4f}"
    )
    return got


def recipe() -> None:
    """24 trials"""
    here, peer = run("here", HERE), run("a TorchTrainer for each trial", RECIPE)
    print(f"  {peer.wall / here.wall:.1f} times as fast. The target is 8.")


def hundred() -> None:
    """100 trials"""
    here, peer = run("here", HERE, 100), run("Tune with reused actors and MLflow", REUSED, 100)
    print(f"  {here.wall / peer.wall:.2f} of the time. The target is 1 at most.")
    plain = run("plain processes", PLAIN)
    for label, got in {"here": here, "Tune": peer, "plain": plain}.items():
        print(
            f"  Warm, {label}: {got.warm_rate:.2f} epochs a second, on {got.training_share:.1%} of the cores"
        )
    print(f"  {here.training_share / plain.training_share:.1%} of plain processes. The target is 90%.")


def first() -> None:
    """The first result, as the median of 3"""
    pairs = [(measure(HERE, trials=2, epochs=1).times[0], measure(BARE).times[0]) for _ in range(3)]
    here, bare = map(median, zip(*pairs, strict=True))
    print(f"  here {here:.1f} s, a bare TorchTrainer {bare:.1f} s: {here / bare:.2f}. The target is 1.1.")


def scale() -> None:
    """Trivial trials, from the first result to the command's end"""
    words, spans = [*HERE, "trainable=benchmarks.sweeps.trivial", "sampler=random"], []
    for trials in (200, 2000):
        got = measure(words, trials, epochs=3)
        spans.append(got.wall - got.times[0])
        early, late = (median(part) / 2**20 for part in (got.values[50:100], got.values[-50:]))
        print(f"  {trials}: {spans[-1]:.1f} s. A worker's memory went from {early:.0f} to {late:.0f} MB")
    print(f"  {spans[1] / spans[0]:.1f} times the time. The target is 12 at most.")


def race() -> None:
    """The best accuracy within the same wall time, start-up included, for each seed"""
    for label, words in (("here", HERE), ("Optuna in plain processes", OPTUNA)):
        runs = [measure(words, 10_000, seed=seed, seconds=RACE_SECONDS) for seed in range(RACE_SEEDS)]
        bests = [got.best_by(RACE_SECONDS) for got in runs]
        epochs = mean(sum(at <= RACE_SECONDS for at in got.times) for got in runs)
        each = ", ".join(f"{best:.4f}" for best in bests)
        print(f"  {label}: mean {mean(bests):.4f} ({each}), after {epochs:.0f} epochs in {RACE_SECONDS} s")


PARTS = {part.__name__: part for part in (recipe, hundred, first, scale, race)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(PARTS[name].__doc__)
        PARTS[name]()
