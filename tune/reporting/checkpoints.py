"""What is said of a checkpoint that was lost, or trained again."""

import shlex
from pathlib import Path

from tune.reporting import formatting
from tune.storage.record import Record
from tune.storage.trials import TrialState
from tune.system.invocation import command_words


def resume_command(record: Record) -> str:
    command = command_words("train" if record.header.kind == "single" else "sweep")
    return shlex.join([*command, f"resume={formatting.path(record.folder.path)}"])


def describe_loss(path: Path) -> str:
    return f"{formatting.path(path)} is {'damaged' if path.exists() else 'gone'}."


def retrained(trial: TrialState | None, repeat: int = 0) -> list[str]:
    """A sentence, if its best checkpoint differs from the one that was scored."""
    if trial is None or (value := (training := trial.trainings[repeat]).retrained_value) is None:
        return []
    metric = training.running_score.objective.metric
    return [
        f"The checkpoint of trial {trial.number} was lost and trained again. The new one has {metric} "
        f"{value:.8g}, where the record has {training.scored_values[metric]:.8g}."
    ]
