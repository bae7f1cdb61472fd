"""Times sweeps here and on their peers, one after another. All parts take about an hour on two cores.

python -m benchmarks.sweep_speed [four] [recipe] [hundred] [same_rule] [warm] [first] [scale] [race]
"""

import sys
from statistics import mean, median

from benchmarks.sweeps.measuring import HERE, Measurement, measure

RECIPE, REUSED = (["benchmarks.sweeps.on_tune", way] for way in ("recipe", "reused"))
PLAIN, BARE = (["benchmarks.sweeps.plain", way] for way in ("processes", "trainer"))
OPTUNA = ["benchmarks.sweeps.on_optuna"]
# The ways take turns, since a shared machine changes its speed from minute to minute.
ROUNDS = 3
RACE_SECONDS, RACE_SEEDS = 80, 4


def run(label: str, words: list[str], trials: int = 24) -> Measurement:
    got = measure(words, trials)
    print(
        f"  {label}: {got.wall:.1f} s, {len(got.times)} epochs of {mean(got.cpu_seconds):.2f} CPU seconds,"
        f" {got.training_share:.1%} of the warm cores, best accuracy {max(got.values):.4f}"
    )
    return got


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def four() -> None:
    """24 trials, four ways"""
    for label, words in {"here": HERE, "recipe": RECIPE, "reused actors": REUSED, "Optuna": OPTUNA}.items():
        got = measure(words, memory=True)
        print(
            f"  {label}: {got.wall:.0f} s, first result at {got.times[0]:.0f} s, {len(got.times)} epochs,"
            f" best accuracy {max(got.values):.4f}, {got.peak_bytes / 2**30:.1f} GB"
        )


def recipe() -> None:
    """24 trials"""
    rounds = [(run("here", HERE), run("a TorchTrainer for each trial", RECIPE)) for _ in range(ROUNDS)]
    print(f"  {spread([peer.wall / here.wall for here, peer in rounds])} times as fast. The target is 8.")


def hundred() -> None:
    """100 trials"""
    rounds = [
        (run("here", HERE, 100), run("Tune with reused actors", REUSED, 100), run("plain processes", PLAIN))
        for _ in range(ROUNDS)
    ]
    print(f"  {spread([here.wall / peer.wall for here, peer, _ in rounds])} of the time. The target is 1.")
    compare_warm([(here, plain) for here, _, plain in rounds])


def same_rule() -> None:
    """100 trials under plain ASHA, which makes no checks on itself and so stops as many as Tune's"""
    words = [*HERE, "asha.adaptive=false"]
    rounds = [(run("here", words, 100), run("Tune with reused actors", REUSED, 100)) for _ in range(ROUNDS)]
    print(f"  {spread([here.wall / peer.wall for here, peer in rounds])} of the time. The target is 1.")


def warm() -> None:
    """100 trials against plain processes, once"""
    compare_warm([(run("here", HERE, 100), run("plain processes", PLAIN))])


def compare_warm(rounds: list[tuple[Measurement, Measurement]]) -> None:
    rates = [here.warm_rate / plain.warm_rate for here, plain in rounds]
    shares = [here.training_share / plain.training_share for here, plain in rounds]
    print(f"  Warm, against plain processes: {spread(rates)} of the epochs a second. The target is 0.9.")
    print(f"  By the share of the cores that goes to training: {spread(shares)}.")


def first() -> None:
    """The first result"""
    pairs = [(measure(HERE, trials=2, epochs=1).times[0], measure(BARE).times[0]) for _ in range(ROUNDS)]
    here, bare = map(median, zip(*pairs, strict=True))
    print(f"  here {here:.1f} s, a bare TorchTrainer {bare:.1f} s: {here / bare:.2f}. The target is 1.1.")


def scale() -> None:
    """Trivial trials, from the first result to the command's end"""
    words, spans = [*HERE, "trainable=benchmarks.sweeps.trivial", "sampler=random"], []
    for trials in (200, 2000):
        got = measure(words, trials, epochs=3)
        spans.append(got.wall - got.times[0])
        early, late = (median(part) / 2**20 for part in (got.values[50:100], got.values[-50:]))
        print(f"  {trials}: {spans[-1]:.1f} s. A template's memory went from {early:.0f} to {late:.0f} MB")
    print(f"  {spans[1] / spans[0]:.1f} times the time. The target is 12 at most.")


def race() -> None:
    """The best accuracy within the same wall time, start-up included, for each seed"""
    for label, words in (("here", HERE), ("Optuna in plain processes", OPTUNA)):
        runs = [measure(words, 10_000, seed=seed, seconds=RACE_SECONDS) for seed in range(RACE_SEEDS)]
        bests = [got.best_by(RACE_SECONDS) for got in runs]
        epochs = mean(sum(at <= RACE_SECONDS for at in got.times) for got in runs)
        each = ", ".join(f"{best:.4f}" for best in bests)
        print(f"  {label}: mean {mean(bests):.4f} ({each}), after {epochs:.0f} epochs in {RACE_SECONDS} s")


PARTS = {part.__name__: part for part in (four, recipe, hundred, same_rule, warm, first, scale, race)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(PARTS[name].__doc__)
        PARTS[name]()
