"""What Ray Tune takes for a trial: a light actor that passes on what one slot reports."""

from typing import Any

import ray
from ray.tune import Trainable


class Relay(Trainable):
    """Tune discards its actors freely, so the costly processes are the slots', and not these."""

    def step(self) -> dict[str, Any]:
        return {"letters": ray.get(self.config["mailbox"].collect.remote(self.config["slot"]))}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True
