"""Reads what earlier releases stored. `docs/sweep-folder.md` says what each format added."""

from pathlib import Path

from tune.config import SweepConfig, read_data
from tune.config.settings import Settings
from tune.config.validation import OTHER_KEYS
from tune.errors import InputError
from tune.storage.layout import FORMAT, SweepFolder


def newer_release(path: Path, what: str) -> InputError:
    return InputError(
        f"{path} has {what}, and this version reads up to format {FORMAT}. "
        "It is from a newer release: upgrade warmsweep to open it."
    )


def read_stored_space(folder: SweepFolder) -> SweepConfig:
    """Each format has only added keys. A rule that a later release has added does not lock a space out."""
    try:
        data = read_data(folder.space)
        if not isinstance(data, dict):
            raise InputError("It holds no mapping.")
        if not (unknown := [key for key in data if key not in (*Settings.model_fields, *OTHER_KEYS)]):
            return SweepConfig.from_stored(data)
    except InputError as error:
        raise InputError(f"{folder.space} is damaged. Restore it from a copy.\n{error}") from None
    raise newer_release(folder.space, f"the key {unknown[0]}")
