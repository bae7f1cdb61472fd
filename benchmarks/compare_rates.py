"""How often `compare` gives the right verdict, and how often `extrapolate=` has the truth in its interval.

  python -m benchmarks.compare_rates [SEEDS [RUNS.csv]]

The sweeps are the real ones, with a noisy formula for the training. RUNS.csv has real runs of language models
at several sizes, with the columns optimizer, size, chinchilla, change, learning_rate and loss.
"""

import csv
import math
import random
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.answer_rates import NOISE, Curve, Outcomes, noisy, rates, rerun, search, space_of
from tune.analysis.confirmation import confirmation, wanted_for_confirmation
from tune.analysis.dimensions import dimensions
from tune.analysis.extrapolation import trends
from tune.analysis.options import Verdict, verdict
from tune.analysis.scaling import carried_to, optima

UNIT = {"uniform": [0, 1]}


def _verdict(seed: int, curve: Curve) -> Verdict:
    params = {"method": {"choice": [{"type": name, "lr": UNIT} for name in "AB"]}, "decay": UNIT}
    config = space_of("", seed, params=params, compare="method.type", confirm=True)
    state = search(config, curve)
    confirmed = confirmation(
        config, state, rerun(config, state, wanted_for_confirmation(config, state), curve)
    )
    assert config.compared is not None
    return verdict(config.compared, state, dimensions(config.params, state.trials), confirmed)


def slow_winner(seed: int) -> Outcomes:
    """B is better by five times the noise, but far behind until epoch 4, and its optimum is half as wide."""
    best = {name: random.Random(f"{seed}/{name}").uniform(0.2, 0.8) for name in ("A", "B", "decay")}

    def curve(params: dict[str, Any], epoch: int, seed: int) -> float:
        name, lr = params["method"]["type"], params["method"]["lr"]
        off = (1 if name == "A" else 4) * (lr - best[name]) ** 2 + (params["decay"] - best["decay"]) ** 2 / 2
        return noisy(lambda _: off)(params, epoch, seed) + (name == "B") * (0.5 if epoch < 4 else -5 * NOISE)

    found = _verdict(seed, curve)
    leads = found.options[0].value == "B"
    return {
        "hit: the slow starter leads": leads,
        "also called larger than the noise": leads and found.is_clear,
    }


def equal_options(seed: int) -> Outcomes:
    """Their optima are as good, but lie elsewhere, and one is half as wide."""
    best = {name: random.Random(f"{seed}/{name}").uniform(0.2, 0.8) for name in ("A", "B", "decay")}

    def final(params: dict[str, Any]) -> float:
        name, lr = params["method"]["type"], params["method"]["lr"]
        return float(
            (1 if name == "A" else 4) * (lr - best[name]) ** 2 + (params["decay"] - best["decay"]) ** 2 / 2
        )

    return {"false alarm: equal options are called different": _verdict(seed, noisy(final)).is_clear}


def _law(seed: int, stray: float, lopsided: float, asha: bool) -> dict[str, float]:
    """Three sizes, and a target four times the largest. The best rate follows a power law."""
    rng = random.Random(seed)
    slope, at_128 = rng.uniform(-1, 0.2), rng.uniform(-5.5, -4.5)
    best = {w: at_128 + slope * math.log(w / 128) + rng.gauss(0, stray) for w in (64, 128, 256, 1024)}

    def final(params: dict[str, Any]) -> float:
        off = math.log(params["lr"]) - best[params["width"]]
        return float(10 / params["width"] + 0.05 * off**2 * (1 + lopsided * (off > 0)))

    params = {"width": {"choice": [64, 128, 256]}, "lr": {"loguniform": [1e-4, 0.3]}}
    config = space_of("", seed, params=params, compare="width", trials=48, asha=asha)
    state = search(config, noisy(final))
    assert config.compared is not None
    (trend,) = trends(config.compared, state, dimensions(config.params, state.trials))
    if trend.draws is None or len(trend.sizes) < 3:
        return {}
    one = trend.predict(1024)
    return {"holds": one.low <= math.exp(best[1024]) <= one.high, "width": one.high / one.low}


# How far the optima stray from the law, how much more too high a rate costs, and whether ASHA is on.
LAWS = {
    "an exact power law": (0.0, 0.0, False),
    "optima that stray from it by 15%": (0.15, 0.0, False),
    "the same, under ASHA": (0.15, 0.0, True),
    "the same, and too high a rate costs twice as much": (0.15, 1.0, False),
    "optima that stray by 30%": (0.3, 0.0, False),
}


def intervals(law: str, seeds: range) -> str:
    found = [one for seed in seeds if (one := _law(seed, *LAWS[law]))]
    holds, width = np.mean([one["holds"] for one in found]), np.median([one["width"] for one in found])
    share = len(found) / len(seeds)
    return f"{law}: predicted {share:.0%}; held the truth {holds:.0%}; from end to end {width:.1f}x"


def on_real_runs(file: Path) -> None:
    """For each optimiser and budget of tokens: the best rate of the largest size, from the smaller ones."""
    runs = defaultdict(list)
    for row in csv.DictReader(file.read_text().splitlines()):
        if row["change"].startswith(("Baseline", "learning_rate=")) and math.isfinite(
            float(row["loss"] or "nan")
        ):
            size = float(row["size"][:-1]) * {"m": 1e6, "b": 1e9}[row["size"][-1]]
            runs[row["optimizer"], row["chinchilla"]].append(
                (size, math.log(float(row["learning_rate"])), float(row["loss"]))
            )
    for (name, tokens), rows in sorted(runs.items()):
        table = np.array(rows)
        if len(sizes := np.unique(table[:, 0])) < 4:
            continue
        small, large = table[table[:, 0] < sizes[-1]], table[table[:, 0] == sizes[-1]]
        low, span = small[:, 1].min(), np.ptp(small[:, 1])
        found = optima(np.searchsorted(sizes, small[:, 0]), (small[:, 1:2] - low) / span, small[:, 2])
        said = "nothing predicted"
        if found:
            places = carried_to(sizes[:-1], found[0], sizes[-1])
            said = "{1:.2g} ({0:.2g} to {2:.2g})".format(*np.exp(low + span * np.array(places)))
        best = math.exp(large[large[:, 2].argmin(), 1])
        print(f"{name}, {tokens}x, {len(small)} runs: {said}; the best of {len(large)} tried: {best:.2g}")


def main() -> None:
    seeds = range(1000, 1000 + int(sys.argv[1] if sys.argv[1:] else 100))
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        laws = pool.map(intervals, LAWS, [seeds] * len(LAWS))
        for found in pool.map(rates, (slow_winner, equal_options), [seeds] * 2):
            print(*(f"{name}: {rate:.0%}" for name, rate in found.items()), sep="\n")
        print(*laws, sep="\n")
    if sys.argv[2:]:
        on_real_runs(Path(sys.argv[2]))


if __name__ == "__main__":
    main()
