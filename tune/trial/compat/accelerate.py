"""Uses of Accelerate's private names. It is never imported here."""

import sys
from collections.abc import Callable
from typing import Any


def save_state() -> Callable[[], None]:
    """Returns a function that puts Accelerate's process-wide state back.

    The first `Accelerator` fixes it, and a later one with another precision is refused. No public call
    resets it.
    """
    before = {name: dict(state) for name, state in _states().items()}

    def restore() -> None:
        for name, state in _states().items():
            state.clear()
            state.update(before.get(name, {}))

    return restore


def _states() -> dict[str, dict[str, Any]]:
    module, names = sys.modules.get("accelerate.state"), ("Partial", "Accelerator", "Gradient")
    return {name: getattr(module, f"{name}State")._shared_state for name in names} if module else {}
