"""Ends what a trial leaves open in W&B. It is never imported here."""

import sys
from collections.abc import Callable
from typing import Any


def save_state() -> Callable[[], None]:
    """Returns a function that ends a run opened since. W&B would add the next trial's values to it."""
    was_open = getattr(sys.modules.get("wandb"), "run", None)

    def restore() -> None:
        wandb: Any = sys.modules.get("wandb")
        if was_open is None and hasattr(wandb, "teardown"):
            wandb.finish()
            wandb.teardown()  # so that the next run reads its settings anew

    return restore
