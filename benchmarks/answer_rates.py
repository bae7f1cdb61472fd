"""How often the advice, the confirmation and the audit are right, on objectives whose truth is known.

  python -m benchmarks.answer_rates [SEEDS [SAMPLER ...]]

The sampler, ASHA and the answers are the real ones. Only the training is a formula, with noise.
A hit is a true statement that was made, and a false alarm a wrong one.
"""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

from tune.analysis.advice import Broken, Crowded, Idle, NearBound
from tune.analysis.audit import audit, wanted_for_audit
from tune.analysis.confirmation import confirmation, wanted_for_confirmation
from tune.analysis.findings import Findings, findings_of
from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.config import SweepConfig
from tune.protocol.job import Job
from tune.protocol.messages import Exited
from tune.reporting import sentences
from tune.search import outcome
from tune.storage.events import Proposed, Started, Trained
from tune.storage.history import EarlierSweep, summarise
from tune.storage.record import Record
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


def sweep(
    config: SweepConfig,
    curve: Curve,
    ends: Callable[[dict[str, Any], int], Exited | None] = lambda params, epoch: None,
    earlier: Sequence[EarlierSweep] = (),
    unread: tuple[str, ...] = (),
) -> Record:
    def train(job: Job, epoch: int) -> float | Exited:
        return ends(job.trial.params, epoch) or curve(job.trial.params, epoch, config.seed)

    controller = controller_in_memory(config, earlier=earlier)
    SimulatedBackend(train, unread=unread).run_all(controller)
    controller.close()
    return controller.record


def search(config: SweepConfig, curve: Curve) -> SweepState:
    return sweep(config, curve).state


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


def advised(config: SweepConfig, curve: Curve, **more: Any) -> Findings:
    return findings_of(sweep(config, curve, **more))


def named(findings: Findings, *kinds: type) -> set[str]:
    return {item.dimension.label for item in findings.advice.items if isinstance(item, kinds)}


def mattered_most(findings: Findings) -> list[str]:
    """As far as that is claimed of the final scores."""
    return [] if findings.advice.basis == "early" else sentences.most_important(findings.advice.importance)


def optimum_inside(seed: int, **settings: Any) -> Outcomes:
    """Of four parameters one is planted, two have a quarter of its effect, and one has none."""
    rng = random.Random(seed)
    weights = dict(zip(rng.sample("abcd", 4), (4, 1, 1, 0), strict=True))
    best, (planted, *_, idle) = {name: rng.uniform(2.2, 2.8) for name in "abcd"}, weights
    curve = noisy(lambda p: sum(w * (p[n] - best[n]) ** 2 for n, w in weights.items()))
    found = advised(space_of("abcd", seed, **settings), curve)
    most = sentences.most_important(found.advice.importance)
    return {
        "hit: the planted parameter mattered most": planted in most,
        "false alarm: another parameter mattered most": bool(most) and planted not in most,
        "false alarm: a weak parameter is called idle": bool(named(found, Idle) - {idle}),
        "false alarm: a bound is flagged, with the optimum inside": bool(named(found, Crowded)),
        "hit: early results predicted well": found.early_results.verdict == "predicted",
        "false alarm: early results misled": found.early_results.verdict == "misled",
        "false alarm: a smooth curve's best epoch is luck": found.luck is not None,
    }


def optimum_beyond(seed: int, **settings: Any) -> Outcomes:
    """By a tenth to a half of the range. Two other parameters have theirs inside."""
    rng = random.Random(seed)
    high, (planted, *others) = rng.random() < 0.5, rng.sample("abc", 3)
    best = {name: rng.uniform(2.2, 2.8) for name in others}
    best[planted] = 2.5 + rng.uniform(0.6, 1) * (1 if high else -1)
    found = advised(space_of("abc", seed, **settings), noisy(lambda p: sum((p[n] - best[n]) ** 2 for n in p)))
    return {
        "hit: an optimum beyond a bound is pointed out": planted in named(found, Crowded, NearBound),
        "false alarm: no range looks too narrow": found.advice.has_room,
    }


def only_noise(seed: int, **settings: Any) -> Outcomes:
    """Nothing matters, and one trial in seven diverges at random."""
    config = space_of("abc", seed, **settings)
    found = advised(config, noisy(lambda p: math.nan if random.Random(str(p)).random() < 1 / 7 else 0))
    return {"false alarm: any advice, when all is noise": bool(named(found, Crowded, Broken, Idle))}


def diverging_region(seed: int, **settings: Any) -> Outcomes:
    """The top 30% of one range diverges."""
    config = space_of("abc", seed, **settings)
    found = advised(config, noisy(lambda p: math.nan if p["a"] > 2.7 else (p["a"] - 2.5) ** 2))
    return {"hit: a region that diverges is named": named(found, Broken) == {"a"}}


def swamped(seed: int, **settings: Any) -> Outcomes:
    """Most of a's range is hopeless, and b gives most of the gain in the rest. With ASHA and without."""
    curve = noisy(lambda p: 10 * max(0, abs(p["a"] - 2.4) - 0.15) + 0.2 * abs(p["b"] - 2.7))
    found = [advised(space_of("abc", seed, asha=asha, **settings), curve) for asha in (True, False)]
    return {
        "false alarm: what decides among good trials is called idle": any(
            "b" in named(f, Idle) for f in found
        )
    }


def warm_up(seed: int, **settings: Any) -> Outcomes:
    """One parameter orders the trials in the first three epochs, and another at the end."""
    plain = noisy(lambda p: 0)

    def curve(params: dict[str, Any], epoch: int, seed: int) -> float:
        late = max(0, epoch - 3) / (EPOCHS - 3)
        early, final = 0.3 * (params["a"] - 2), 1.2 * (params["b"] - 2.35) ** 2
        return plain(params, epoch, seed) + (1 - late) * (0.5 + early) + late * final

    found = advised(space_of("abc", seed, **settings), curve)
    return {
        "false alarm: what matters only in the warm-up mattered most": mattered_most(found) == ["a"],
        "false alarm: its bound is to be widened": "a" in named(found, Crowded),
        "hit: early results misled": found.early_results.verdict == "misled",
        "false alarm: early results predicted well": found.early_results.verdict == "predicted",
    }


def cannot_be_widened(seed: int, **settings: Any) -> Outcomes:
    """More of a is better, but the top 15% of its range runs out of memory. The loop never reads c."""
    full = Exited("raised", error="OutOfMemoryError: CUDA out of memory")
    found = advised(
        space_of("abc", seed, **settings),
        noisy(lambda p: 3 - p["a"] + (p["b"] - 2.5) ** 2),
        ends=lambda params, epoch: full if params["a"] > 2.85 else None,
        unread=("c",),
    )
    return {
        "false alarm: widen what is unread, or what runs out of memory": bool(named(found, Crowded) - {"b"})
    }


def noisy_curves(seed: int, **settings: Any) -> Outcomes:
    """Each of 20 epochs has noise of a fifth of what training gains, as in reinforcement learning."""

    def curve(params: dict[str, Any], epoch: int, seed: int) -> float:
        return (params["a"] - 2.5) ** 2 + 1 / epoch + random.Random(f"{params}/{epoch}").gauss(0, 0.2)

    found = advised(space_of("ab", seed, epochs=20, **settings), curve)
    return {"hit: a noisy curve's best epoch is luck": found.luck is not None}


def earlier_sweep(seed: int, **settings: Any) -> Outcomes:
    """It had the same optimum, or none at all: then it agrees only where a trial is run again."""
    said = []
    for curve, trials in (noisy(lambda p: 4 * (p["a"] - 2.4) ** 2), TRIALS), (noisy(lambda p: 0), 14):
        earlier = summarise(search(space_of("ab", seed, **settings), curve), "earlier", "earlier")
        config = space_of("ab", seed + 1, trials=trials, learn_from="earlier", **settings)
        found = advised(config, lambda p, epoch, _, curve=curve: curve(p, epoch, seed), earlier=[earlier])  # type: ignore[misc]
        said.append(" well (" in sentences.learning(found)[0])
    return {
        "hit: the earlier sweep predicted well": said[0],
        "false alarm: it did so, of mere repeats": said[1],
    }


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
    config = space_of("ab", seed, audit=True, asha={"adaptive": False}, **settings)
    plain = noisy(lambda p: (p["b"] - 2.5) ** 2 * 4)

    def slow(params: dict[str, Any], epoch: int, seed: int) -> float:
        return plain(params, epoch, seed) + (params["a"] > 2.7) * (1 if epoch < 4 else -0.3)

    raised = []
    for curve in slow, plain:
        state = search(config, curve)
        audited = audit(config, state, rerun(config, state, wanted_for_audit(config, state, {}), curve))
        raised.append(bool(audited and audited.grace and audited.grace > 1))
    return {
        "hit: slow starters lead to a longer grace": raised[0],
        "false alarm: a longer grace, with no slow starter": raised[1],
    }


def near_miss(seed: int, **settings: Any) -> Outcomes:
    """A trial's start is a rough guide to its end, so a stopped one may be the best. Two are audited."""
    config, plain = (
        space_of("ab", seed, audit={"trials": 2}, **settings),
        noisy(lambda p: (p["b"] - 2.5) ** 2 * 4),
    )
    state = search(config, plain)
    audited = audit(config, state, rerun(config, state, wanted_for_audit(config, state, {}), plain))
    return {"false alarm: the audit tried only poor starts": audited is not None and audited.places[0] > 1}


OBJECTIVES: tuple[Callable[..., Outcomes], ...] = (
    *(optimum_inside, optimum_beyond, diverging_region, only_noise, swamped, warm_up, cannot_be_widened),
    *(noisy_curves, earlier_sweep, finalists, slow_starters, near_miss),
)


def rates(objective: Callable[..., Outcomes], seeds: Iterable[int], **settings: Any) -> dict[str, float]:
    outcomes = defaultdict(list)
    for seed in seeds:
        for name, happened in objective(seed, **settings).items():
            outcomes[name].append(happened)
    return {name: sum(each) / len(each) for name, each in outcomes.items()}


def _rates(objective: Callable[..., Outcomes], sampler: str, seeds: range) -> dict[str, float]:
    return rates(objective, seeds, sampler=sampler)


def main() -> None:
    # Not the seeds that the thresholds were chosen on, which are those below 1,000.
    seeds = range(1000, 1000 + int(sys.argv[1] if sys.argv[1:] else 100))
    samplers = sys.argv[2:] or ["auto", "random"]
    print(f"{len(seeds)} sweeps of {TRIALS} trials for each figure")
    print(" " * 64 + "".join(f"{name:>8}" for name in samplers))
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        rows = [[pool.submit(_rates, one, sampler, seeds) for sampler in samplers] for one in OBJECTIVES]
        for found in ([future.result() for future in row] for row in rows):
            for name in found[0]:
                print(f"{name:<64}{''.join(f'{each[name]:>8.0%}' for each in found)}", flush=True)


if __name__ == "__main__":
    main()
