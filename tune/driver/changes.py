"""What a resume may change: anything that leaves the old scores comparable with the new."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from tune.config import SweepConfig
from tune.config.command import as_typed
from tune.errors import InputError
from tune.packaging.cells import is_from_cells
from tune.reporting import formatting
from tune.space import identity, inline
from tune.storage.header import Launch
from tune.storage.record import Record

_ABSENT = "(absent)"


def check_comparable(
    record: Record, config: SweepConfig, workdir: Path, source: object, words: Sequence[str]
) -> None:
    changes = differences(record.config, record.header.launches[-1].workdir, config, workdir)
    if not changes:
        return
    lines = [f"{record.folder.path} cannot be resumed: its scores would not be comparable with the new ones."]
    lines += [f"  {key}: was {old}, is now {new}" for key, old, new in changes]
    if record.header.kind == "sweep":
        name = source if isinstance(source, str | Path) else record.folder.space
        kept = [word for word in words if not word.startswith("learn_from=")]
        folder = inline(formatting.path(record.folder.path))
        carried = [f"learn_from={folder}"] if record.state.results else []
        lines += [
            "Undo the change, or start a new sweep" + (" that learns from this one:" if carried else ":"),
            "  " + shlex.join(["python", "-m", "tune.sweep", f"space={name}", *kept, *carried]),
        ]
    raise InputError("\n".join(lines))


def differences(
    old: SweepConfig, old_workdir: Path, new: SweepConfig, new_workdir: Path
) -> list[tuple[str, str, str]]:
    old_data, new_data = _scoring(old), _scoring(new)
    pairs = [(key, old_data[key], new_data[key]) for key in old_data]
    if old.command or new.command:
        pairs += [
            ("wandb_config", str(bool(old.wandb_config)), str(bool(new.wandb_config))),
            ("command", as_typed(old.command or [_ABSENT]), as_typed(new.command or [_ABSENT])),
            ("read", identity(old.read or {}), identity(new.read or {})),
            ("config_file", old.config_file or _ABSENT, new.config_file or _ABSENT),
            ("read_from", old.read_from or "output", new.read_from or "output"),
            ("step", inline(old.to_data().get("step")), inline(new.to_data().get("step"))),
            ("skip_evaluations", str(old.skip_evaluations or 0), str(new.skip_evaluations or 0)),
        ]
    # A project that was moved as a whole still has the same trainable.
    elif _relative(old.trainable, old_workdir) != _relative(new.trainable, new_workdir) and not (
        # So has a notebook whose cells were run again. A change in their code gets its warning.
        is_from_cells(old.trainable) and is_from_cells(new.trainable)
    ):
        pairs.append(("trainable", old.trainable, new.trainable))
    old_fixed, new_fixed = old.params.fixed(), new.params.fixed()
    for path in old_fixed | new_fixed:
        # Searching what was fixed widens the space, and fixing what was searched narrows it.
        if not _is_searched(path, old) and not _is_searched(path, new):
            was, now = (
                identity(fixed[path]) if path in fixed else _ABSENT for fixed in (old_fixed, new_fixed)
            )
            pairs.append((f"params.{path}", was, now))
    return [(key, was, now) for key, was, now in pairs if was != now]


def _scoring(config: SweepConfig) -> dict[str, str]:
    """The settings that decide what a trial's score is."""
    data = config.to_data()
    return {
        "metric": config.metric,
        "mode": config.mode,
        **{key: str(data[key]) for key in ("epochs", "score", "seed")},
        "objectives": inline(config.objectives) if config.other_objectives else _ABSENT,
        "constraints": inline(dict(sorted(data["constraints"].items()))) if config.constraints else _ABSENT,
        "repeats": str(config.repeats or 1),
    }


def change_warnings(record: Record, config: SweepConfig, launch: Launch) -> list[str]:
    before, warnings = record.header.launches[-1], []
    changed = [name for name in before.code | launch.code if before.code.get(name) != launch.code.get(name)]
    if changed:
        files = ", ".join(changed)
        warnings.append(f"The code has changed since the last launch ({files}). Scores may differ.")
    if config.params != record.config.params:
        outside = sum(config.params.locate(trial.params) is None for trial in record.state.trials)
        if outside:
            warnings.append(
                f"{outside} earlier trials lie outside the new space. They can win, but guide no search."
            )
    breaking = sum(bool(config.rules.broken_by(trial.params)) for trial in record.state.trials)
    if breaking and config.require != record.config.require:
        warnings.append(f"{breaking} earlier trials break the new rules. They go on, and can win.")
    return warnings


def _relative(trainable: str, workdir: Path) -> str:
    return os.path.relpath(trainable, workdir) if Path(trainable).is_absolute() else trainable


def _is_searched(path: str, config: SweepConfig) -> bool:
    return any(
        f"{path}.".startswith(f"{axis.path}.") or axis.path.startswith(f"{path}.")
        for axis in config.params.axes
    )
