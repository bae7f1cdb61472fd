import threading
import time

import pytest

from tune.backends.ray import interruptible
from tune.errors import SweepError


def test_a_slow_call_is_given_up_only_while_the_sweep_stops(monkeypatch):
    monkeypatch.setattr(interruptible, "_SECONDS_WHEN_STOPPING", 0.01)
    monkeypatch.setattr(interruptible, "stopping", threading.Event())
    assert interruptible.ask(lambda: time.sleep(0.05) or 7) == 7
    with pytest.raises(ValueError, match="invalid literal"):
        interruptible.ask(int, "x")
    interruptible.stopping.set()
    answer = threading.Event()
    with pytest.raises(SweepError, match="does not answer"):
        interruptible.ask(answer.wait)
    answer.set()
