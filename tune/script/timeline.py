"""Which evaluation a file was saved with. Pure.

Some scripts save and then print, and others print and then save. A save right beside an evaluation belongs
to it. Otherwise order tells: a script that saves first does so before its first evaluation too, and one that
prints first saves after its last. Mere nearness misleads, since an evaluation can take longer than an epoch.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from tune.storage.script_files import Evaluated

# A save is near an evaluation within this share of the time between two. It is right beside it if
# nothing can have been trained in between: within this time, or that smaller share.
_NEAR, _BESIDE_SECONDS, _BESIDE = 0.1, 0.02, 0.005
# The shortest time between two evaluations that one save's place in it is trusted, and that several are.
_SECONDS_FOR_ONE, _SECONDS_FOR_SEVERAL = 0.25, 0.02
_REMEMBERED = 10_000


class Mark(NamedTuple):
    """When an evaluation was made."""

    evaluated: Evaluated
    time: float
    # False if it was read together with others, and so may have been made long before.
    is_timely: bool = True


@dataclass(eq=False)
class Save:
    """When a version of a file was written."""

    kind: str
    # Files that were written together have the same batch, and the same times but for `time`.
    batch: int
    time: float
    began: float
    ended: float
    before: Mark | None = None
    after: Mark | None = None
    # Whether no other batch has saved this kind earlier, or later, between those two.
    is_first: bool = True
    is_last: bool = True


@dataclass
class Habit:
    """When a command saves one kind of file."""

    # Before any evaluation, before any of a trained model, and after the last.
    at_start: bool = False
    early: bool = False
    at_end: bool = False
    # Its saves after the first evaluation, and how many were right beside the one before and the one after.
    count: int = 0
    following: int = 0
    preceding: int = 0

    @property
    def saves_first(self) -> bool:
        if (most := max(self.following, self.preceding)) >= 2 and 2 * most >= self.count:
            return self.preceding > self.following
        return self.at_start or (self.early and not self.at_end)


class Timeline:
    """Evaluations and saves may be added in any order, since a log can be late.

    Args:
        began: When the command was started.
        is_exact: Whether the order of saves and evaluations is known, and not only their times.
    """

    def __init__(self, began: float, is_exact: bool) -> None:
        self._began, self._is_exact, self._is_resumed = began, is_exact, False
        self._marks: deque[Mark] = deque(maxlen=_REMEMBERED)
        self._open: list[Save] = []
        self.habits: dict[str, Habit] = defaultdict(Habit)
        self._has_exited = False

    @property
    def epoch_seconds(self) -> float:
        """The time between the last two evaluations, or else up to the first."""
        times = [self._began, *(self._marks[at].time for at in (-2, -1) if len(self._marks) >= -at)]
        return max(0.0, times[-1] - times[-2]) if self._marks else 0.0

    def go_on_with(self, habits: dict[str, Habit]) -> None:
        self.habits.update(habits)
        self._is_resumed = True

    def add_save(self, save: Save) -> None:
        self._open.append(save)

    def add_mark(self, mark: Mark) -> None:
        self._marks.append(mark)

    def close(self) -> None:
        """The command has exited by itself, so nothing follows its last saves."""
        self.place()
        self._has_exited = True
        for save in (save for save in self._open if save.before):
            self.habits[save.kind].at_end = True

    def place(self) -> None:
        """Finds the evaluations around each save that has none after it yet."""
        marks, batches = [*self._marks] if self._open else [], defaultdict(set)
        for save in self._open:
            at = bisect_right(marks, save.time, key=lambda mark: mark.time)
            save.before, save.after = marks[at - 1] if at else None, marks[at] if at < len(marks) else None
            batches[save.kind, save.before].add(save.batch)
        counted = set()
        for save in self._open:
            same = batches[save.kind, save.before]
            save.is_first, save.is_last = save.batch == min(same), save.batch == max(same)
            if save.after and (save.kind, save.batch) not in counted:
                counted.add((save.kind, save.batch))
                self._learn(save)
        self._open = [save for save in self._open if save.after is None]

    def is_newest(self, save: Save) -> bool:
        """Whether no evaluation has come since."""
        return not self._marks or self._marks[-1].time <= save.time

    def awaits_evaluation(self) -> bool:
        """Whether the newest save may be of an epoch whose evaluation is still to come."""
        if self._has_exited or not (self._is_exact and self._open):
            return False
        save = self._open[-1]
        may_save_first = self.habits[save.kind].saves_first or not (self._marks or self._is_resumed)
        is_once = save.is_first or self.habits[save.kind].count <= self.habits[save.kind].preceding > 0
        return may_save_first and is_once and self.saved_with(save) is None

    def is_of_set_up(self, kind: str) -> bool:
        """Whether it has been written only before the first evaluation."""
        is_open = any(save.before and save.kind == kind for save in self._open)
        return not (self.habits[kind].count or is_open)

    def saved_with(self, save: Save) -> Evaluated | None:
        """None for a save between two evaluations, and in doubt."""
        before, after, habit = save.before, save.after, self.habits[save.kind]
        share, side = self._share(save, _SECONDS_FOR_ONE)
        is_regular = habit.count >= len(self._marks) - 1 > 0
        if side:
            nearest = before if side < 0 else after
        elif not self._is_exact:
            nearest = None
        elif after is None and self._has_exited:
            nearest = before if (share or 0) < _NEAR or (is_regular and not habit.saves_first) else None
        elif not habit.saves_first:
            nearest = before if save.is_first and ((share or 0) < 0.5 or is_regular) else None
        elif share is not None and share < _NEAR and (habit.at_end or not is_regular):
            nearest = before if habit.at_end else None  # its first save may have been of the untrained model
        else:
            nearest = after if save.is_last else None
        is_sure = nearest and (nearest.is_timely or nearest is before)
        return nearest.evaluated if nearest and is_sure else None

    def _share(self, save: Save, shortest: float) -> tuple[float | None, int]:
        """How much of the time between its evaluations lies before it, and -1 or 1 if it is beside one."""
        if save.before is None:
            return None, 0
        since = max(0.0, save.began - save.before.time)
        if save.after is not None:
            until = max(0.0, save.after.time - save.ended)
        else:
            until = max(0.0, self.epoch_seconds - since)
        is_short = since + until < shortest or (save.after is None and 0 < since < shortest)
        if is_short:
            return None, 0
        beside = min(_NEAR * (since + until), max(_BESIDE_SECONDS, _BESIDE * (since + until)))
        return since / (since + until), (until < beside) - (since < beside)

    def _learn(self, save: Save) -> None:
        habit = self.habits[save.kind]
        if save.before is None:
            habit.at_start |= not self._is_resumed
            return
        habit.early |= save.before.evaluated.epoch == 0
        habit.count += 1
        side = self._share(save, _SECONDS_FOR_SEVERAL)[1]
        habit.following += side < 0
        habit.preceding += side > 0
