"""The CPU time that a long sweep's proposals and verdicts cost the driver, beside Optuna's TPE alone.

python -m benchmarks.proposal_cost
"""

import time
from collections.abc import Mapping

import optuna
from threadpoolctl import threadpool_limits

from benchmarks.answer_rates import space_of
from tune.backends.simulated import SimulatedBackend, controller_in_memory

NAMES, COUNTS = "abcde", (100, 1000, 2700)


class Objective:
    """A bowl. It notes the CPU time at which each trial has begun."""

    def __init__(self) -> None:
        self.began: dict[int, float] = {}

    def __call__(self, number: int, params: Mapping[str, float]) -> float:
        self.began.setdefault(number, time.process_time())
        return sum((value - 2.3) ** 2 for value in params.values())


def ours(sampler: str, bowl: Objective) -> None:
    controller = controller_in_memory(space_of(NAMES, 0, trials=COUNTS[-1] + 1, sampler=sampler))
    SimulatedBackend(lambda job, epoch: bowl(job.trial.number, job.trial.params) + 1 / epoch).run_all(
        controller
    )


def peer(bowl: Objective) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0)).optimize(
        lambda trial: bowl(trial.number, {name: trial.suggest_float(name, 2, 3) for name in NAMES}),
        n_trials=COUNTS[-1] + 1,
    )


def main() -> None:
    print("| Trials |", " | ".join(f"{count:,}" for count in COUNTS), "|")
    for sampler in ("auto", "gp", "tpe", None):
        bowl = Objective()
        with threadpool_limits(1):
            if sampler:
                ours(sampler, bowl)
            else:
                peer(bowl)
        seconds = " | ".join(f"{bowl.began[count] - bowl.began[0]:.1f} s" for count in COUNTS)
        print(f"| {sampler or 'Optuna'} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
