"""How often the advice, the confirmation and the audit are right, on objectives whose truth is known.

  python -m benchmarks.answer_rates [SEEDS [SAMPLER ...]]

The sampler, ASHA and the answers are the real ones. Only the training is a formula, with noise.
"""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tune.analysis.advice import Advice, Crowded, Diverging, Idle, advise
from tune.analysis.audit import audit, wanted_for_audit
from tune.analysis.confirmation import confirmation, wanted_for_confirmation
from tune.analysis.dimensions import dimensions
from tune.analysis.importance import importance
from tune.analysis.ranking import normalized_ranks
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.config import SweepConfig
from tune.search import outcome
from tune.storage.events import Proposed, Started, Trained
from tune.storage.reruns import Rerun
from tune.storage.state import SweepState
from tune.storage.trials import TrialState

# From parameters, an epoch and a seed to a loss.
Curve = Callable[[dict[str, Any], int, int], float]
Outcomes = dict[str, bool]

TRIALS, EPOCHS, NOISE = 40, 9, 0.02


def space_of(names: str, seed: int, **settings: Any) -> SweepConfig:
    params = {name: {"uniform": [2, 3], "default": 2.5} for name in names}
    basics = {"trainable": "formula", "metric": "loss", "mode": "min", "trials": TRIALS, "epochs": EPOCHS}
    return SweepConfig.from_data(basics | {"seed": seed, "params": params} | settings)


def noisy(final: Callable[[dict[str, Any]], float]) -> Curve:
    """Falls towards `final`. Each run has noise of its own, and each of its epochs half as much again."""

    def curve(params: dict[str, Any], epoch: int, seed: int) -> float:
        run, moment = (random.Random(f"{params}/{seed}/{at}").gauss(0, NOISE) for at in (0, epoch))
        return final(params) + 1 / epoch + run + moment / 2

    return curve


def search(config: SweepConfig, curve: Curve) -> SweepState:
    controller = controller_in_memory(config)
    SimulatedBackend(lambda job, epoch: curve(job.trial.params, epoch, config.seed)).run_all(controller)
    controller.close()
    return controller.record.state


def train_to_the_end(config: SweepConfig, state: SweepState, proposed: Proposed, curve: Curve) -> TrialState:
    state.apply(proposed)
    state.apply(Started(proposed.number, 0))
    trial = state.trials[-1]
    while (ended := outcome.settled(trial)) is None:
        epoch = len(trial.epochs) + 1
        loss = curve(trial.params, epoch, config.seed if proposed.seed is None else proposed.seed)
        state.apply(Trained(trial.number, epoch, {"loss": loss}, 1.0))
    state.apply(ended)
    return trial


def rerun(
    config: SweepConfig, state: SweepState, wanted: list[Rerun], curve: Curve
) -> dict[Rerun, TrialState]:
    runs = SweepState(state.objective)
    return {
        one: train_to_the_end(config, runs, Proposed(number, state.trials[one.trial].params, *one), curve)
        for number, one in enumerate(wanted)
    }


def advised(config: SweepConfig, final: Callable[[dict[str, Any]], float]) -> tuple[str | None, list[Advice]]:
    """The most important parameter, and the advice."""
    state = search(config, noisy(final))
    searched, ranking = dimensions(config.params, state.trials), normalized_ranks(state)
    effects = importance(searched, ranking)
    first = next(iter(effects.shares)).label if effects else None
    return first, advise(state, searched, ranking, effects)


def named(advice: list[Advice], kind: type) -> set[str]:
    return {item.dimension.label for item in advice if isinstance(item, kind)}


def optimum_inside(seed: int, **settings: Any) -> Outcomes:
    """Of four parameters one is planted, two have a quarter of its effect, and one has none."""
    rng = random.Random(seed)
    weights = dict(zip(rng.sample("abcd", 4), (4, 1, 1, 0), strict=True))
    best, (planted, *_, idle) = {name: rng.uniform(2.2, 2.8) for name in "abcd"}, weights
    first, advice = advised(
        space_of("abcd", seed, **settings),
        lambda p: sum(w * (p[n] - best[n]) ** 2 for n, w in weights.items()),
    )
    return {
        "hit: the planted parameter ranks first": first == planted,
        "hit: the idle parameter is named": idle in named(advice, Idle),
        "false alarm: a weak parameter is called idle": bool(named(advice, Idle) - {idle}),
        "false alarm: a bound is flagged, with the optimum inside": bool(named(advice, Crowded)),
    }


def optimum_beyond(seed: int, **settings: Any) -> Outcomes:
    """By a tenth to a half of the range. Two other parameters have theirs inside."""
    rng = random.Random(seed)
    high, (planted, *others) = rng.random() < 0.5, rng.sample("abc", 3)
    best = {name: rng.uniform(2.2, 2.8) for name in others}
    best[planted] = 2.5 + rng.uniform(0.6, 1) * (1 if high else -1)
    _, advice = advised(space_of("abc", seed, **settings), lambda p: sum((p[n] - best[n]) ** 2 for n in p))
    flagged = [(item.dimension.label, item.high) for item in advice if isinstance(item, Crowded)]
    return {"hit: an optimum beyond a bound is flagged": (planted, high) in flagged}


def only_noise(seed: int, **settings: Any) -> Outcomes:
    """Nothing matters, and one trial in seven diverges at random."""
    config = space_of("abc", seed, **settings)
    _, advice = advised(config, lambda p: math.nan if random.Random(str(p)).random() < 1 / 7 else 0)
    return {"false alarm: any advice, when all is noise": bool(advice)}


def diverging_region(seed: int, **settings: Any) -> Outcomes:
    """The top 30% of one range diverges."""
    config = space_of("abc", seed, **settings)
    _, advice = advised(config, lambda p: math.nan if p["a"] > 2.7 else (p["a"] - 2.5) ** 2)
    return {"hit: a region that diverges is named": named(advice, Diverging) == {"a"}}


def finalists(seed: int, **settings: Any) -> Outcomes:
    """Eight configurations are equal, or one of them leads by five times the noise."""
    params = {"a": {"choice": list(range(8)), "default": 0}}
    config, clear = space_of("", seed, params=params, confirm=True, **settings | {"sampler": "grid"}), []
    for curve in noisy(lambda p: 0), noisy(lambda p: -5 * NOISE * (p["a"] == 3)):
        state = search(config, curve)
        confirmed = confirmation(
            config, state, rerun(config, state, wanted_for_confirmation(config, state), curve)
        )
        assert confirmed is not None
        clear.append([lead.clear for lead in confirmed.leads])
    return {
        "false alarm: equal configurations are called different": any(clear[0]),
        "hit: a lead of five standard deviations is called clear": clear[1][0],
    }


def slow_starters(seed: int, **settings: Any) -> Outcomes:
    """The top 30% of one range ends best, but is behind until epoch 4. In the control, no curves cross."""
    config, plain = space_of("ab", seed, audit=True, **settings), noisy(lambda p: (p["b"] - 2.5) ** 2 * 4)

    def slow(params: dict[str, Any], epoch: int, seed: int) -> float:
        return plain(params, epoch, seed) + (params["a"] > 2.7) * (1 if epoch < 4 else -0.3)

    raised = []
    for curve in slow, plain:
        state = search(config, curve)
        audited = audit(config, state, rerun(config, state, wanted_for_audit(config, state), curve))
        raised.append(bool(audited and audited.grace and audited.grace > 1))
    return {
        "hit: slow starters lead to a longer grace": raised[0],
        "false alarm: a longer grace, with no slow starter": raised[1],
    }


OBJECTIVES = optimum_inside, optimum_beyond, diverging_region, only_noise, finalists, slow_starters


def rates(objective: Callable[..., Outcomes], seeds: Iterable[int], **settings: Any) -> dict[str, float]:
    outcomes = defaultdict(list)
    for seed in seeds:
        for name, happened in objective(seed, **settings).items():
            outcomes[name].append(happened)
    return {name: sum(each) / len(each) for name, each in outcomes.items()}


def main() -> None:
    # Not the seeds that the thresholds were chosen on, which are those below 1,000.
    seeds = range(1000, 1000 + int(sys.argv[1] if sys.argv[1:] else 100))
    samplers = sys.argv[2:] or ["auto", "tpe", "random"]
    print(f"{len(seeds)} sweeps of {TRIALS} trials for each figure")
    print(" " * 58 + "".join(f"{name:>8}" for name in samplers))
    for objective in OBJECTIVES:
        found = [rates(objective, seeds, sampler=sampler) for sampler in samplers]
        for name in found[0]:
            print(f"{name:<58}{''.join(f'{each[name]:>8.0%}' for each in found)}", flush=True)


if __name__ == "__main__":
    main()
