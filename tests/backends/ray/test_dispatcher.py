"""The dispatcher's and the pool's races, with a real controller and messages in a chosen order."""

import ctypes
import threading
import time
from dataclasses import dataclass, field

import pytest

from tests.sweeps import space_in, wait_for
from tune.backends.ray import dispatcher
from tune.backends.ray.dispatcher import Dispatcher
from tune.backends.ray.messages import FromSlot, Halt, Kill, Reply, WorkerLost
from tune.backends.ray.pool import resize
from tune.backends.simulated import controller_in_memory
from tune.config import SweepConfig
from tune.protocol.messages import EpochDone, Exited, Waited, Waiting
from tune.search.stop_reasons import StopReason
from tune.storage.events import Steered
from tune.system.periodic import awake_clock

DONE, DIED = Exited("returned"), WorkerLost("it died", retry=True)
KILLED = Exited("killed")


@dataclass(eq=False)
class Slot:
    number: int = 0
    size: int = 1
    ready: bool = True
    busy: bool = False
    warm: bool = True
    retired: bool = False
    dead: WorkerLost | None = None
    sent: list = field(default_factory=list)

    def send(self, message):
        self.sent.append(message)

    def retire(self):
        self.retired = True

    kill = retire

    def death(self):
        return self.dead


class Pool:
    def __init__(self, slots):
        self.slots, self.posted = slots, []

    def idle(self):
        return next((slot for slot in self.slots if not (slot.busy or slot.retired)), None)

    def post(self, message):
        self.posted.append(message)

    def on_lost(self, number):
        self.slots[number].kill()

    def adjust(self, *_):
        pass


class Sweep:
    """Tune is slow here: no decision is taken until the test asks for it."""

    def __init__(self, size=1, warm=True, **settings):
        self.slots = [Slot(number, size, warm=warm) for number in range(3)]
        config = SweepConfig.from_data(space_in("unused", sampler="random", **settings))
        self.controller = controller_in_memory(config)
        self.controller.search.resuming.assume_exact()
        self.now = 1.0
        self.dispatcher = Dispatcher(
            Pool(self.slots), self.controller, threading.RLock(), now=lambda: self.now
        )
        self.dispatcher.on_epoch = lambda job: True
        self.dispatcher.in_background = lambda work: work()
        self.trials = self.controller.record.state.trials

    def hear(self, slot, number, content):
        self.dispatcher.on_message(FromSlot(slot, number, content))
        assert self.dispatcher.error is None

    def epoch(self, slot, number, score, epoch=1, resumable=False):
        self.hear(slot, number, EpochDone(epoch, {"score": score}, 1.0, resumable=resumable))

    def statuses(self):
        return [(trial.status, trial.epoch) for trial in self.trials]


@pytest.mark.parametrize(("settings", "following"), [({}, 1), ({"repeats": 2, "asha": False}, 0)])
def test_a_time_limit_that_fires_as_its_job_ends_does_not_hit_the_next(settings, following):
    sweep = Sweep(epochs=1, limits={"trial_time": 10}, **settings)
    sweep.dispatcher.start_job()
    sweep.now += 11
    sweep.dispatcher.tick()
    (late,) = sweep.dispatcher.pool.posted
    sweep.epoch(0, 0, 1)
    sweep.hear(0, 0, DONE)
    assert sweep.dispatcher.start_job().trial.number == following
    sweep.dispatcher.on_message(late)
    assert sweep.trials[following].status == "running" and not sweep.slots[0].retired


WAITS = {
    "heard at once": [Waiting(), 60, "tick", Waited(60)],
    "its start is heard late": [60, "tick", Waiting(), "mail", Waited(60)],
    "all of it is heard late": [60, "tick", Waiting(), Waited(60)],
    "many short ones, each heard late": [2, Waiting(), Waited(2), "tick", "mail"] * 30,
    "two ranks at once": [Waiting(), Waiting(), 30, Waited(30), 30, "tick", "mail", Waited(60)],
}


@pytest.mark.parametrize("steps", WAITS.values(), ids=WAITS)
def test_waiting_does_not_count_against_the_time_limit_but_a_hang_afterwards_does(steps):
    def play(*steps):
        for step in steps:
            if step == "tick":
                sweep.dispatcher.tick()
            elif step == "mail":
                while sweep.dispatcher.pool.posted:
                    sweep.dispatcher.on_message(sweep.dispatcher.pool.posted.pop(0))
            elif isinstance(step, int):
                sweep.now += step
            else:
                sweep.hear(0, 0, step)
        return sweep.trials[0].status

    sweep = Sweep(size=2, limits={"trial_time": 10})
    sweep.dispatcher.start_job()
    assert play(5, *steps, "mail", 4, "tick", "mail") == "running"
    sweep.controller.record.state.apply(Steered("request", "limits.trial_time", None))
    assert play(2, "tick", "mail") == "running" and sweep.slots[0].sent[-1] == Kill(0)
    assert play(KILLED, KILLED) == "failed" and "limits.trial_time (10s)" in sweep.trials[0].error
    assert not sweep.slots[0].retired


@pytest.mark.slow
def test_the_clock_for_time_limits_skips_the_time_in_which_the_driver_is_frozen():
    with awake_clock(longest_gap=0.1) as now:
        began = time.monotonic() - now()
        ctypes.PyDLL(None).usleep(500_000)  # it keeps the GIL
        assert time.monotonic() - now() - began > 0.35
        before = now()
        time.sleep(0.5)
        assert now() - before > 0.1


@pytest.mark.parametrize(("resumable", "status"), [(False, "stopped"), (True, "waiting")])
def test_a_worker_that_dies_while_it_waits_is_decided_on_once(resumable, status):
    sweep = Sweep()
    for number, score in enumerate((9, 1)):
        sweep.dispatcher.start_job()
        sweep.epoch(number, number, score, resumable=resumable)
    sweep.hear(1, None, DIED)
    assert sweep.dispatcher.decide(1) is None and sweep.trials[1].status == status
    assert len(sweep.trials[1].decisions) == (not resumable)
    assert not [message for message in sweep.slots[1].sent if isinstance(message, Reply)]


def test_messages_of_a_killed_slot_do_not_reach_the_trials_next_attempt():
    sweep = Sweep()
    sweep.dispatcher.start_job()
    sweep.hear(0, None, DIED)
    assert sweep.dispatcher.start_job().trial.number == 0
    sweep.epoch(0, 0, 1)
    sweep.hear(0, 0, DONE)
    sweep.hear(0, None, DIED)
    assert sweep.statuses() == [("running", 0)] and sweep.trials[0].attempts[-1].slot == 1


def test_a_slot_that_dies_idle_gets_no_job():
    sweep = Sweep()
    sweep.hear(0, None, DIED)
    sweep.dispatcher.start_job()
    assert [bool(slot.sent) for slot in sweep.slots] == [False, True, False]


@pytest.mark.parametrize(("dead", "status"), [(DIED, "interrupted"), (None, "failed")])
def test_a_ranks_error_is_no_failure_if_another_ranks_worker_has_died(dead, status):
    sweep = Sweep(size=2, warm=False)
    sweep.dispatcher.start_job()
    sweep.slots[0].dead = dead
    for _ in range(2):
        sweep.hear(0, 0, Exited("raised", error="connection reset"))
    assert sweep.statuses() == [(status, 0)] and sweep.slots[0].retired


@pytest.mark.parametrize(
    ("other", "status", "error"),
    [
        (Exited("killed"), "failed", "reset"),
        (Exited("died", error="signal 11"), "interrupted", "signal 11"),
        (Exited("raised", error="the cause", time=0), "failed", "the cause"),
    ],
)
def test_a_ranks_error_has_the_others_killed_and_costs_no_slot(other, status, error):
    sweep = Sweep(size=2)
    sweep.dispatcher.start_job()
    sweep.hear(0, 0, Exited("raised", error="reset"))
    assert sweep.slots[0].sent[-1] == Kill(0) and sweep.statuses() == [("running", 0)]
    sweep.hear(0, 0, other)
    assert (sweep.trials[0].status, sweep.trials[0].error, sweep.slots[0].retired) == (status, error, False)


def test_a_worker_that_does_not_kill_its_job_loses_its_slot():
    sweep = Sweep(size=2)
    sweep.dispatcher.start_job()
    sweep.hear(0, 0, Exited("raised", error="reset"))
    sweep.now += dispatcher.SECONDS_TO_KILL + 1
    sweep.dispatcher.tick()
    sweep.dispatcher.on_message(*sweep.dispatcher.pool.posted)
    assert sweep.statuses() == [("interrupted", 0)] and sweep.slots[0].retired


def test_a_slot_is_free_only_when_every_rank_is_done():
    sweep = Sweep(size=2, epochs=1)
    sweep.dispatcher.start_job()
    sweep.epoch(0, 0, 1)
    for busy in (True, False):
        sweep.hear(0, 0, DONE)
        assert sweep.slots[0].busy == busy


def test_a_budget_halts_a_job_once_and_an_interruption_drops_what_follows():
    sweep = Sweep(limits={"target": 5})
    sweep.dispatcher.start_job()
    sweep.epoch(0, 0, 9)
    for _ in range(2):
        sweep.dispatcher.tick()
    assert sweep.slots[0].sent[1:] == [Halt(0)] and sweep.dispatcher.start_job() is None
    sweep.controller.stop_reason = StopReason("interrupted")
    sweep.epoch(0, 0, 10, epoch=2)
    assert sweep.trials[0].epoch == 1 and sweep.dispatcher.done


STARTING, IDLE, BUSY = {"ready": False}, {}, {"busy": True}


@pytest.mark.parametrize(
    ("slots", "wish", "retired", "started"),
    [
        ([], (9, 0), [], 2),
        ([STARTING], (1, 0), [], 0),  # one that is still starting counts
        ([BUSY], (1, 1), [], 0),  # so does one that is about to be free
        ([STARTING, IDLE], (1, 0), [0], 0),
        ([BUSY, BUSY], (5, 0), [], 0),
        ([IDLE, BUSY], (0, 0), [0], 0),
    ],
)
def test_the_pool_neither_thrashes_nor_starves_a_job(slots, wish, retired, started):
    surplus, missing = resize([Slot(number, **state) for number, state in enumerate(slots)], 2, *wish)
    assert ([slot.number for slot in surplus], missing) == (retired, started)


@pytest.mark.parametrize(
    "ending",
    [
        DONE,
        DIED,
        Exited("raised", error="Killed"),
        EpochDone(1, {"score": 1}, 1, last=True),
    ],
)
def test_a_trial_that_the_end_of_its_slurm_job_cuts_short_is_neither_failed_nor_completed(ending):
    def find_the_job_ending():
        asked.append(True)
        sweep.controller.stop_reason = StopReason("interrupted")

    sweep, asked = Sweep(epochs=2, asha=False), []
    sweep.dispatcher = Dispatcher(Pool(sweep.slots), sweep.controller, threading.RLock(), find_the_job_ending)
    sweep.dispatcher.in_background = lambda work: work()
    sweep.dispatcher.start_job()
    for epoch in 1, 2:
        sweep.epoch(0, 0, 1, epoch)
    sweep.hear(0, 0, DONE)
    assert not asked
    sweep.dispatcher.start_job()
    sweep.hear(0, 1, ending)
    assert sweep.statuses() == [("completed", 2), ("running", 0)]


@pytest.mark.parametrize("silent", ["Slurm", "a node"])
def test_only_its_own_slot_waits_while_the_cause_of_a_failure_is_looked_into(silent):
    def ask():
        assert answers.wait(30)

    sweep, answers = Sweep(size=2, warm=False, asha=False), threading.Event()
    asks_slurm = ask if silent == "Slurm" else lambda: None
    sweep.dispatcher = Dispatcher(Pool(sweep.slots), sweep.controller, threading.RLock(), asks_slurm)
    sweep.slots[0].death = lambda: ask() or DIED
    for _ in range(2):
        sweep.dispatcher.start_job()
    sweep.hear(0, 0, Exited("raised", error="connection reset"))
    sweep.epoch(0, 0, 1)
    sweep.epoch(1, 1, 1)
    assert sweep.statuses() == [("running", 0), ("running", 1)]
    answers.set()
    wait_for(lambda: sweep.trials[0].status != "running")
    with sweep.dispatcher.changed:
        assert sweep.statuses() == [("interrupted", 0), ("running", 1)]


REJECTED = Exited("rejected", error="too wide")


def test_a_rank_that_does_not_reject_with_the_other_is_killed():
    sweep = Sweep(size=2)
    for _ in range(2):
        sweep.dispatcher.start_job()
    for slot in (0, 0, 1):
        sweep.hear(slot, slot, REJECTED)
    assert [trial.status for trial in sweep.trials] == ["rejected", "running"]
    sweep.now += dispatcher.SECONDS_TO_LEAVE + 1
    sweep.dispatcher.tick()
    assert sweep.slots[1].sent[-1] == Kill(1)
    sweep.hear(1, 1, KILLED)
    assert [(trial.status, trial.error) for trial in sweep.trials] == [("rejected", "too wide")] * 2
    assert not any(slot.retired for slot in sweep.slots)


def test_a_trial_that_is_stopped_by_request_and_does_not_leave_is_killed(monkeypatch):
    monkeypatch.setattr(dispatcher, "SECONDS_TO_LEAVE", -1)
    sweep = Sweep()
    for _ in range(2):
        sweep.dispatcher.start_job()
    sweep.controller.record.state.apply(Steered("request", "stop", 1))
    sweep.dispatcher.tick()
    assert [Halt(slot.number) in slot.sent for slot in sweep.slots] == [False, True, False]
    assert sweep.slots[1].sent[-1] == Kill(1)
    sweep.hear(1, 1, KILLED)
    assert [trial.status for trial in sweep.trials] == ["running", "stopped"] and not sweep.slots[1].retired
