"""`tune.check run=true` for a command: runs it up to its first epoch, and shows what was read from where."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tune.check.plan import duration, print_run
from tune.config import SweepConfig
from tune.distributed.context import DistContext
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import STOP, Channel, Decision, EpochDone, Message, Warned
from tune.scoring.objective import RunningScore
from tune.script.reading import Evaluation
from tune.storage.layout import TrialFolder
from tune.storage.record import objective_of
from tune.storage.trials import trial_objective
from tune.system.hash_seed import chosen_hash_seed
from tune.worker.attempt import attempt
from tune.worker.devices import choose_device

_LONGEST_LINE = 160


@dataclass
class _FirstEpoch(Channel):
    """A channel that stops the trial after one epoch, and describes what it has heard."""

    metric: str
    lines: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def send(self, message: Message) -> None:
        if isinstance(message, Warned):
            self.lines.append(f"Warning: {message.text}")
        elif isinstance(message, EpochDone):
            self.seconds = message.seconds

    def decision(self) -> Decision:
        return STOP

    def on_read(self, evaluation: Evaluation, epoch: int) -> None:
        for line in dict.fromkeys(evaluation.lines.values()):
            names = [name for name, source in evaluation.lines.items() if source == line]
            values = ", ".join(f"{name} = {evaluation.values[name]:g}" for name in names)
            role = (f"   (ends epoch {epoch})" if epoch > 0 else "   (skipped)") * (self.metric in names)
            self.lines += [f"| {line[:_LONGEST_LINE]}", f"    read {values}{role}"]


def dry_run_command(config: SweepConfig, branches: Iterable[dict[str, Any]]) -> bool:
    """Prints what each run showed, and returns whether all were sound."""
    objective = replace(objective_of(config), rungs=[1])
    sound = True
    for number, params in enumerate(branches):
        channel = _FirstEpoch(config.metric)
        with tempfile.TemporaryDirectory() as scratch:
            job = Job(
                Program.of(config, Path.cwd(), chosen_hash_seed()),
                TrialSpec(params, number, seed=config.seed, options={"on_read": channel.on_read}),
                EpochPlan(RunningScore(trial_objective(objective, params)), judged=True),
                Files(TrialFolder(Path(scratch))),
            )
            exited = attempt(job, DistContext(choose_device(None)), channel)
        outcome = "FAILED" if exited.error else f"ok, {duration(channel.seconds)}"
        details = [*channel.lines, *f"{exited.error or ''}\n{exited.traceback or ''}".strip().splitlines()]
        print_run(config, params, outcome, details)
        sound = sound and not exited.error
        if exited.no_metric:
            break  # each other branch would train to its end too
    return sound
