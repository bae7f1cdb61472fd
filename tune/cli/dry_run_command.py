"""`tune.check run=true` for a command: runs it up to its first epoch, and shows what was read from where."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tune.cli.plan import duration, summary
from tune.config import SweepConfig
from tune.driver.jobs import command_of
from tune.protocol import STOP, Decision, EpochDone, Job, Message, Warned, threads_for
from tune.scoring import RunningScore
from tune.storage.record import objective_of
from tune.storage.trials import trial_objective
from tune.system.hash_seed import chosen_hash_seed
from tune.system.redaction import redact
from tune.trial import DistContext, attempt
from tune.trial.command.reading import Evaluation
from tune.trial.devices import choose_device

_LONGEST_LINE = 160


@dataclass
class _FirstEpoch:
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

    def halted(self) -> bool:
        return False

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
                config.trainable,
                params,
                RunningScore(trial_objective(objective, params)),
                Path(scratch),
                Path.cwd(),
                number=number,
                seed=config.seed,
                hash_seed=chosen_hash_seed(),
                threads=threads_for(config.resources.cpus),
                judged=True,
                options={"on_read": channel.on_read},
                command=command_of(config),
            )
            exited = attempt(job, DistContext(choose_device(None)), channel)
        outcome = "FAILED" if exited.error else f"ok, {duration(channel.seconds)}"
        details = [*channel.lines, *f"{exited.error or ''}\n{exited.traceback or ''}".strip().splitlines()]
        lines = [f"  {outcome:<13} {summary(config, params)}", *(f"      {line}" for line in details)]
        print(redact("\n".join(lines)), flush=True)
        sound = sound and not exited.error
        if exited.no_metric:
            break  # each other branch would train to its end too
    return sound
