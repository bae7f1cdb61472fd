import threading
import time

import pytest

from tune.errors import SweepError
from tune.executors.ray import asking


def test_a_slow_call_is_given_up_only_while_the_sweep_stops(monkeypatch):
    monkeypatch.setattr(asking, "_SECONDS_WHEN_STOPPING", 0.01)
    monkeypatch.setattr(asking, "stopping", threading.Event())
    assert asking.ask(lambda: time.sleep(0.05) or 7) == 7
    with pytest.raises(ValueError, match="invalid literal"):
        asking.ask(int, "x")
    asking.stopping.set()
    answer = threading.Event()
    with pytest.raises(SweepError, match="does not answer"):
        asking.ask(answer.wait)
    answer.set()
