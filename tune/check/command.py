"""`tune.check run=true` for a command: runs it up to its first epoch, and shows what was read from where."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tune.check.plan import duration, print_run
from tune.config import SweepConfig
from tune.distributed.context import DistContext
from tune.packaging.project import Project, pin_for
from tune.protocol.job import EpochPlan, Files, Job, Program, TrialSpec
from tune.protocol.messages import STOP, Channel, Decision, EpochDone, Exited, Message, Warned
from tune.scoring.objective import RunningScore
from tune.script.curve import Epoch
from tune.search.effects import no_effect, variations
from tune.space import identity
from tune.storage.layout import TrialFolder
from tune.storage.record import objective_of
from tune.storage.trials import trial_objective
from tune.system.hash_seed import chosen_hash_seed
from tune.worker.attempt import attempt
from tune.worker.devices import choose_device

_LONGEST_LINE = 160
# With an epoch that is shorter, each parameter is changed once, to see whether it has any effect.
_SECONDS_TO_TRY_EACH = 60


@dataclass
class _FirstEpoch(Channel):
    """A channel that stops the trial after one epoch, and describes what it has heard."""

    metric: str
    lines: list[str] = field(default_factory=list)
    seconds: float = 0.0
    values: dict[str, float] = field(default_factory=dict)

    def send(self, message: Message) -> None:
        if isinstance(message, Warned):
            self.lines.append(f"Warning: {message.text}")
        elif isinstance(message, EpochDone):
            self.seconds, self.values = self.seconds + message.seconds, message.values

    def decision(self) -> Decision:
        return STOP

    def on_read(self, epoch: Epoch) -> None:
        sources = {name: line for name, line in (epoch.lines or {}).items() if name in epoch.values}
        for line in dict.fromkeys(sources.values()):
            names = [name for name, source in sources.items() if source == line]
            values = ", ".join(f"{name} = {epoch.values[name]:g}" for name in names)
            role = (f"   (ends epoch {epoch.number})" if epoch.number else "   (skipped)") * (
                self.metric in names
            )
            self.lines += [f"| {line[:_LONGEST_LINE]}"] * bool(line) + [f"    read {values}{role}"]


def dry_run_command(config: SweepConfig, branches: Iterable[dict[str, Any]]) -> bool:
    """Prints what each run showed, and returns whether all were sound."""
    sound, runs = True, dict[str, tuple[dict[str, Any], _FirstEpoch]]()
    with tempfile.TemporaryDirectory() as scratch:
        project = pin_for(config, Path.cwd(), Path(scratch, "project"), Path(scratch))
        for params in branches:
            channel, exited = _run(config, project, params, len(runs))
            runs[identity(params)] = params, channel
            outcome = "FAILED" if exited.error else f"ok, {duration(channel.seconds)}"
            details = [
                *channel.lines,
                *f"{exited.error or ''}\n{exited.traceback or ''}".strip().splitlines(),
            ]
            print_run(config, params, outcome, details)
            sound = sound and not exited.error
            if exited.no_metric or exited.ends_sweep:
                break  # each other branch would meet the same
        params, first = next(iter(runs.values()), ({}, None))
        if sound and first and first.seconds < _SECONDS_TO_TRY_EACH:
            for path, is_boolean, varied in variations(config, params):
                known = runs.get(identity(varied))
                other = known[1] if known else _run(config, project, varied, 0)[0]
                if path != config.epochs_from and _result(config, other) == _result(config, first):
                    evidence = f"another value gave the same {config.metric} in the first epoch"
                    print(f"Warning: {no_effect(config, [path], is_boolean, evidence)}")
    return sound


def _run(
    config: SweepConfig, project: Project | None, params: dict[str, Any], number: int
) -> tuple[_FirstEpoch, Exited]:
    channel, objective = _FirstEpoch(config.metric), replace(objective_of(config), rungs=[1])
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(
            Program.of(config, Path.cwd(), chosen_hash_seed()),
            TrialSpec(params, number, seed=config.seed, options={"on_read": channel.on_read}),
            EpochPlan(RunningScore(trial_objective(objective, params)), judged=True),
            Files(TrialFolder(Path(scratch)), project=project),
        )
        return channel, attempt(job, DistContext(choose_device(None)), channel)


def _result(config: SweepConfig, run: _FirstEpoch) -> list[float | None]:
    return [run.values.get(name) for name in objective_of(config).names]
