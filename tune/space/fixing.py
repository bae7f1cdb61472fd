"""Turns a space into one that runs a single set of parameters."""

from collections.abc import Mapping
from typing import Any

from tune.errors import InputError
from tune.space.space import Space

_FOR_SEARCHES = ("first_trials", "limits", "concurrency", "confirm", "audit")
_ANY_SETTINGS = {"trainable": "train", "metric": "m", "mode": "max", "trials": 1, "epochs": 1}


def with_fixed_params(data: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if key not in _FOR_SEARCHES}
    if kept.get("mlflow"):
        kept["mlflow"] = {key: value for key, value in kept["mlflow"].items() if key != "register_as"}
    return kept | {"trials": 1, "asha": False, "sampler": "random", "params": _literally(params)}


def _literally(params: Mapping[str, Any]) -> dict[str, Any]:
    """Marks as literal only what would be misread, so that dotted paths still reach into the rest."""
    return {key: value if _reads_as_itself(value) else {"literal": value} for key, value in params.items()}


def _reads_as_itself(value: Any) -> bool:
    if not isinstance(value, dict | list | str):
        return True
    try:
        return Space.from_data(_ANY_SETTINGS | {"params": {"x": value}}).params.defaults() == {"x": value}
    except InputError:
        return False
