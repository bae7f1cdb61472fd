"""`sweep.json` and `space.yaml`: what a folder is, as any release has stored it.

`docs/sweep-folder.md` says what each format added.
"""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from tune.config import SweepConfig, read_data
from tune.config.settings import Settings
from tune.config.validation import OTHER_KEYS
from tune.errors import InputError
from tune.storage.integrity import check_intact, sealed
from tune.storage.layout import FORMAT, SweepFolder
from tune.system.files import replace_text

Kind = Literal["sweep", "single"]


class Git(BaseModel):
    commit: str
    dirty: bool


class Launch(BaseModel):
    """One start or resume of a sweep."""

    time: float
    command: str
    workdir: Path
    git: Git | None
    python: str
    packages: dict[str, str]
    # A hash for the trainable's file, and for each of the user's files that it imports.
    code: dict[str, str]
    # With its password hidden.
    mlflow_uri: str | None
    # CLUSTER/ID of the Slurm job that it ran in.
    slurm_job: str | None = None


class Header(BaseModel):
    """The content of `sweep.json`."""

    format: int = Field(default=FORMAT, ge=1)
    id: str
    kind: Kind
    # PYTHONHASHSEED, for every process that runs the trainable.
    hash_seed: int = 0
    launches: list[Launch]


def read_header(folder: SweepFolder) -> Header:
    try:
        data = json.loads(folder.header.read_bytes())
        if data["format"] > FORMAT:
            raise newer_release(folder.header, f"format {data['format']}")
        check_intact(folder.header)
        return Header.model_validate(data)
    except (FileNotFoundError, NotADirectoryError):
        inside = sorted(folder.path.glob("*/sweep.json")) if folder.path.is_dir() else []
        hint = f"\n  The newest one inside it is {inside[-1].parent}" if inside else ""
        raise InputError(f"{folder.path} is not a sweep's folder: it has no sweep.json.{hint}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError, TypeError):
        raise InputError(f"{folder.header} is damaged. Restore it from a copy.") from None
    except OSError as error:
        raise InputError(f"{folder.header} cannot be read: {error.strerror}") from None


def write_header(folder: SweepFolder, header: Header) -> None:
    replace_text(folder.header, sealed(header.model_dump_json(indent=1)))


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
            config = SweepConfig.from_stored(data)
    except InputError as error:
        raise InputError(f"{folder.space} is damaged. Restore it from a copy.\n{error}") from None
    if unknown:
        raise newer_release(folder.space, f"the key {unknown[0]}")
    check_intact(folder.space)
    return config
