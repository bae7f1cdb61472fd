"""Reads what earlier releases stored. `docs/sweep-folder.md` says what each format added."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune.config import SweepConfig, read_data
from tune.errors import InputError
from tune.storage.layout import FORMAT, SweepFolder

_FORMAT_1_KEYS: dict[str, Any] = {
    **dict.fromkeys(("trainable", "metric", "mode", "name", "output", "group"), str),
    **dict.fromkeys(("trials", "epochs", "seed", "concurrency"), int),
    **dict.fromkeys(("resources", "runtime", "limits", "checkpoints", "params"), dict),
    **dict.fromkeys(("asha", "mlflow", "confirm", "audit"), dict | bool),
    **{"score": str | dict, "sampler": str | dict, "warm": bool, "first_trials": list},
}
_COMMAND_KEYS = {"command": list, "wandb_config": bool, "read": dict, "skip_evaluations": int}
_FORMAT_2_KEYS = (
    _FORMAT_1_KEYS
    | {"epochs": int | str, "scheduler": str | dict, "callbacks": list, "torchrun": bool}
    | _COMMAND_KEYS
)
_FORMAT_3_KEYS = _FORMAT_2_KEYS | {
    "objectives": dict,
    "constraints": dict,
    "repeats": int,
    "require": list,
    "learn_from": list,
}
# For each format, the keys of its space.yaml and their types.
SPACE_KEYS = {1: _FORMAT_1_KEYS, 2: _FORMAT_2_KEYS, 3: _FORMAT_3_KEYS, 4: _FORMAT_3_KEYS}

# For each format, what turns its space into the next format's. So far, each has only added keys.
_SPACE_UPGRADES: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = dict.fromkeys((1, 2, 3), dict)


def newer_release(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} has {what}, and this version reads up to format {FORMAT}. "
        "It is from a newer release: upgrade warmsweep to open it."
    )


def read_stored_space(folder: SweepFolder, stored_format: int) -> SweepConfig:
    """The space as its format defines it. A rule that a later release has added does not lock it out."""
    try:
        data = read_data(folder.space)
        if not isinstance(data, dict):
            raise InputError("It holds no mapping.")
        keys = SPACE_KEYS[stored_format]
        unknown = [key for key in data if key not in keys]
        if wrong := [key for key in data if key in keys and not isinstance(data[key], keys[key] | None)]:
            raise InputError(f"{wrong[0]} has a value of another kind than format {stored_format} stores.")
        if not unknown:
            for older in range(stored_format, FORMAT):
                data = _SPACE_UPGRADES[older](data)
            return SweepConfig.from_stored(data)
    except InputError as error:
        raise InputError(f"{folder.space} is damaged. Restore it from a copy.\n{error}") from None
    raise newer_release(folder.space, f"the key {unknown[0]}")
