"""Tune's trainable: a light actor that returns each epoch of its trial as a result."""

from collections import deque
from typing import Any

from ray.tune import Trainable
from ray.tune.result import RESULT_DUPLICATE

from tune.backends.ray.mailbox import Route

# Ends a Tune trial with no further result, as Tune's own function trainables do.
END = {RESULT_DUPLICATE: True, "done": True}


class Relay(Trainable):
    """Tune discards its actors freely, so the costly processes are the slots', and not these."""

    route: Route

    def setup(self, config: dict[str, Any]) -> None:
        self._results: deque[dict[str, Any]] = deque()
        self._mailbox = self.route.connect()

    def step(self) -> dict[str, Any]:
        if not self._results:
            self._mailbox.ask(self.trial_id)
            self._results.extend(self._mailbox.take())
        self._latest = self._results.popleft()
        return self._latest

    def train_buffered(self, *_: Any, **__: Any) -> list[dict[str, Any]]:
        """All the results that are there, so that a Tune which has fallen behind needs fewer calls."""
        results = [self.train()]
        while self._results:
            results.append(self.train())
        return results

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Tune's own count of the time would start again at each promotion."""
        latest = getattr(self, "_latest", {})
        own = {key: latest[key] for key in ("time_total_s",) if key in latest}
        return dict(super().get_auto_filled_metrics(*args, **kwargs)) | own

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


def relay_for(route: Route) -> type[Relay]:
    return type("Relay", (Relay,), {"route": route})
