"""What the ending and the report say of a command's winner: its files, and how to train it by hand."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tune.analysis.choice import with_files
from tune.config import config_file
from tune.config.command import as_json, fill, uses
from tune.reporting import formatting
from tune.storage.record import Record
from tune.storage.script_files import files_of_score
from tune.storage.trials import TrialState
from tune.system.files import replacing
from tune.system.redaction import SECRET, redact

_MOST_NAMED = 4


def files(sweep: Record, chosen: TrialState) -> tuple[Path, list[str]] | None:
    """The folder to use, and sentences on which epoch its files are of."""
    record, trial = with_files(sweep, chosen)
    folder, metric = record.folder.trial(trial.number), record.config.metric
    if not (record.config.command and any(path.is_file() for path in folder.files.rglob("*"))):
        return None
    described, sentences = files_of_score(folder), []
    if described.epoch != trial.best_epoch or trial.best_epoch is None:
        described.scored, described.others = [], []
    is_apart = bool(described.scored) and folder.best_files.is_dir()
    if described.scored:
        sentences.append(
            f"Saved with the scored epoch, {trial.best_epoch}: {_named(_collapsed(described.scored))}."
        )
    groups: dict[tuple[str, int | None, float], list[str]] = {}
    for name, how, epoch, value in described.others:
        groups.setdefault((how, epoch, value), []).append(name)
    for (how, epoch, value), names in [*groups.items()][:2]:
        when = (
            "the untrained model"
            if epoch == 0
            else "a later evaluation"
            if epoch is None
            else f"epoch {epoch}"
        )
        where = f", in {folder.files.name}/" * is_apart
        sentences.append(
            f"Saved {how} {when}, whose {metric} was {formatting.score(value)}{where}: {_named(names)}."
        )
    last = max(trial.curve(), default=None)
    if not (trial.finished or described.scored):
        sentences.append("The trial is unfinished, so they may be of another epoch than its score.")
    elif described.has_saves and not sentences and last is not None and trial.best_epoch not in (None, last):
        value_of_last = f"The last, {last}, had {metric} {formatting.score(trial.curve()[last])}."
        sentences.append(f"It is not known which epoch they are of. {value_of_last}")
    elif not described.scored and any(epoch != trial.best_epoch for _, epoch, _ in groups):
        sentences.insert(0, f"The command saved nothing with the scored epoch, {trial.best_epoch}.")
    if trial is not chosen:
        sentences.insert(
            0, f"From its run on seed {trial.seed}, which scored {formatting.score(trial.score)}."
        )
    return folder.best_files if is_apart else folder.files, sentences


def by_hand(record: Record, trial: TrialState) -> str | None:
    """A line for a shell. It writes where the script always does, and not in the sweep's folder."""
    config, workdir = record.config, record.find_trainable()[1]
    if not config.command:
        return None

    def shown(path: Path) -> str:
        return os.path.relpath(path, workdir) if path.is_relative_to(workdir) else str(path)

    inputs, steps = record.folder.by_hand, [["cd", str(workdir)]] * (workdir != Path.cwd())
    values: dict[str, Any] = {"epochs": trial.max_epochs, "trial.seed": config.seed, "trial.repeat": 0}
    values |= {"trial.number": trial.number, "args_json_file": shown(inputs / "params.json")}
    values["trial.folder"] = f"by-hand/{config.name}-{record.folder.path.name}-{trial.number}"
    if uses(config.command, "trial.folder"):
        steps.append(["mkdir", "-p", values["trial.folder"]])
    (content, in_file), afterwards = _config(record, trial), ""
    if name := config.config_file:
        file = Path(name)
        own = values["config_file"] = shown(inputs / f"config{file.suffix}")
        beside = str(file.with_stem(f"{file.stem}-{record.folder.path.name}"))
        if not uses(config.command, "config_file"):  # it opens that very path
            steps += [["cp", "-n", name, beside], ["cp", own, name]]
            afterwards = f"; {shlex.join(['mv', beside, name])}"
        elif re.search(rb"\.(ya?ml|json|toml|py)\b|^defaults:", content or b"", re.MULTILINE):
            steps.append(["cp", own, beside])  # where the files that it includes are
            values["config_file"] = beside
    words = fill(config.command, trial.params, values, without=in_file)
    if (workers := config.resources.workers) > 1:
        rest = (
            words[1:] if words[0].startswith("python") and words[1:2] != ["-u"] else ["--no-python", *words]
        )
        words = ["torchrun", f"--nproc-per-node={workers}", *rest]
    variables = dict(config.runtime.env if config.runtime else {})
    if config.wandb_config:
        variables["WANDB_SWEEP_PARAM_PATH"] = shown(inputs / "wandb.yaml")
    steps.append(["env"] * bool(variables) + [f"{name}={value}" for name, value in variables.items()] + words)
    line = " && ".join(shlex.join(map(redact, step)) for step in steps) + afterwards
    return SECRET.sub(r"""'"$\1"'""", line)  # such a word is in single quotes


def write_inputs(record: Record, trial: TrialState) -> None:
    """The files that the line of `by_hand` names."""
    config, contents = record.config, {}
    if config.config_file and (content := _config(record, trial)[0]):
        contents[f"config{Path(config.config_file).suffix}"] = content
    if uses(config.command or (), "args_json_file"):
        contents["params.json"] = as_json(trial.params).encode()
    if config.wandb_config:
        contents["wandb.yaml"] = yaml.safe_dump({k: {"value": v} for k, v in trial.params.items()}).encode()
    for name, content in contents.items():
        record.folder.by_hand.mkdir(exist_ok=True)
        with replacing(record.folder.by_hand / name) as file:
            file.write(content)


def _config(record: Record, trial: TrialState) -> tuple[bytes | None, list[str]]:
    """From the trial's own copy if that is kept, since the user's may have changed."""
    if name := record.config.config_file:
        own = record.folder.trial(trial.number).files / os.path.normpath(name).replace("../", "_parent/")
        for path in (own, record.find_trainable()[1] / name):
            try:
                return config_file.with_params(path.read_bytes(), path.suffix, trial.params)
            except (OSError, ValueError):
                continue
    return None, []


def _collapsed(names: Iterable[str]) -> list[str]:
    """A numbered folder, such as checkpoint-300, stands for what is in it."""
    return [*dict.fromkeys(re.sub(r"(\d[^/]*/)[^/]*$", r"\1", name) for name in names)]


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(formatting.harmless, names[:_MOST_NAMED])) + more
