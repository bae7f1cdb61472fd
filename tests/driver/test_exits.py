"""What each way of leaving a slot means. No record and no process is needed for that."""

import itertools
import random

import pytest

from tune.driver.exits import MOST_LOSSES, Standing, outcome_of
from tune.protocol.messages import Exited
from tune.storage.events import Ended

RETURNED, HALTED, IDLE = Exited("returned"), Exited("halted"), Exited("returned", did_nothing=True)
RAISED, IN_SET_UP = Exited("raised", error="bug"), Exited("raised", error="no data", in_setup=True)
DIED, KILLED = Exited("died", error="signal 9"), Exited("killed", error="too slow")
REJECTED, FULL, LACKING = (
    Exited("rejected", error="wide"),
    Exited("disk full", error="full"),
    Exited("not kept"),
)
STOPPED, DIVERGED = Ended(0, "stopped"), Ended(0, "diverged", "NaN")
RESUMED = {"resumed": True, "has_checkpoint": True}


@pytest.mark.parametrize(
    ("exits", "standing", "expected"),
    [
        ([RETURNED], {}, ("returned", "completed", None)),
        ([RETURNED], {"settled": STOPPED}, ("returned", "stopped", None)),
        ([HALTED], {}, ("halted", "interrupted", None)),
        ([IDLE, IDLE], {}, ("did nothing", "rejected", "the trainable returned before its first epoch")),
        ([IDLE], {"is_single": True}, ("returned", "completed", None)),
        ([RAISED, REJECTED], {}, ("rejected", "rejected", "wide")),
        ([RETURNED, RAISED, IN_SET_UP], {}, ("failed", "failed", "bug")),
        ([RAISED], {"settled": STOPPED}, ("failed", "failed", "bug")),
        ([RAISED], {"settled": DIVERGED}, ("halted", "diverged", "NaN")),
        ([RAISED], {"settled": STOPPED, "stop_requested": True}, ("halted", "stopped", None)),
        ([RAISED], RESUMED, ("resume failed", "interrupted", "bug")),
        ([RAISED], RESUMED | {"is_single": True}, ("failed", "failed", "bug")),
        ([IN_SET_UP], {}, ("failed", "failed", "no data")),
        ([IN_SET_UP], RESUMED, ("set-up failed", "interrupted", "no data")),
        ([IN_SET_UP], RESUMED | {"was_paused": True}, ("resume failed", "interrupted", "no data")),
        ([LACKING], RESUMED, ("state lost", "interrupted", None)),
        ([RAISED, DIED], {}, ("lost", "interrupted", "signal 9")),
        ([DIED], {"settled": STOPPED}, ("halted", "stopped", None)),
        ([KILLED], RESUMED, ("failed", "failed", "too slow")),
        ([FULL, RAISED], RESUMED, ("disk full", "interrupted", "full")),
    ],
)
def test_the_meaning_the_status_and_the_error(exits, standing, expected):
    assert outcome_of(exits, Standing(**standing), losses=0, stopping=False)[:3] == expected


def test_a_return_completes_nothing_while_the_sweep_stops():
    assert outcome_of([RETURNED], Standing(), losses=0, stopping=True).status == "interrupted"


def test_a_process_is_not_started_again_for_ever():
    outcomes = [outcome_of([DIED], Standing(), losses, stopping=False) for losses in range(MOST_LOSSES)]
    assert [outcome.status for outcome in outcomes] == ["interrupted", "interrupted", "failed"]
    assert outcomes[-1].error == "signal 9, 3 times in a row"


def test_no_trial_is_completed_by_exits_with_an_error():
    rng, kinds = (
        random.Random(0),
        [RETURNED, HALTED, RAISED, IN_SET_UP, DIED, KILLED, REJECTED, FULL, LACKING],
    )
    for exits in itertools.product(kinds, repeat=2):
        standing = Standing(None, *(rng.random() < 0.5 for _ in range(5)))
        if outcome_of(exits, standing, rng.randrange(3), stopping=False).status == "completed":
            assert not any(exited.error for exited in exits), exits
