"""Tells other tools' sweep files from space files."""

from typing import Any, Literal

from tune.space.values import MISSING, look_up


def dialect_of(data: Any) -> Literal["W&B", "Hydra"] | None:
    if not isinstance(data, dict) or "trainable" in data:
        return None
    if look_up(data, "hydra.sweeper") is not MISSING or "sweeper" in data:
        return "Hydra"
    if "optuna_sweeper" in str(data.get("_target_")) or {"direction", "n_trials"} <= data.keys():
        return "Hydra"
    if "parameters" in data and not data.keys() & {"params", "mode", "extends"}:
        return "W&B"
    return None
