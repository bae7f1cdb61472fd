"""Whether a checkpoint holds the whole training state, so that a trial could wait and then go on from it."""

from collections.abc import Iterator, Mapping
from typing import Any

LACKS = "tune.lacks"


def lacking(snapshot: Mapping[str, Any]) -> str | None:
    """What is missing, as far as a checkpoint shows it."""
    parts = list(_mappings(snapshot, depth=3))
    groups = [group for part in parts for group in part.get("param_groups", ())]
    # A framework's callback may know more than the checkpoint shows.
    if admitted := [part[LACKS] for part in parts if LACKS in part]:
        return str(admitted[0])
    if not groups:
        return "no optimizer"
    # A scheduler leaves this mark on its optimizer.
    if any("initial_lr" in group for group in groups) and not any("last_epoch" in part for part in parts):
        return "no scheduler, though the optimizer has one"
    return None


def _mappings(value: Any, depth: int) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        yield value
    if depth and isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _mappings(part, depth - 1)
