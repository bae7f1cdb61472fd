"""Whether to trust a sweep's two shortcuts, warm workers and resuming, and the retries that test them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tune.fidelity import fallback_warning, left_changed
from tune.protocol import Exited
from tune.search.outcome import cause_of
from tune.storage.events import Checked, Shortcut
from tune.storage.recorder import Recorder


class Shortcuts:
    """Reads and writes the sweep's `Checked` events."""

    def __init__(self, recorder: Recorder, warn: Callable[[str], None]) -> None:
        self._recorder, self._record, self._warn = recorder, recorder.record, warn
        self._assumed = False

    @property
    def warm(self) -> bool:
        return self._record.config.warm and self._finding("warm") is None

    @property
    def resume(self) -> bool | None:
        """Whether a resume is faithful. None until that has been measured."""
        finding = self._finding("resume")
        return finding.passed if finding else self._assumed or None

    @property
    def harmless(self) -> frozenset[str]:
        finding = self._finding("resume")
        return frozenset(finding.harmless if finding else ())

    def assume_faithful(self) -> None:
        """For an executor that trains nothing."""
        self._assumed = True

    def trust_resume(self, harmless: Sequence[str] = ()) -> None:
        if self.resume is None:
            self._recorder.write(Checked("resume", True, self._launch, harmless=[*harmless]))

    def fail(self, shortcut: Shortcut, reason: str) -> None:
        """Gives a shortcut up, and says so the first time."""
        if self.warm if shortcut == "warm" else self.resume is not False:
            self._recorder.write(Checked(shortcut, False, self._launch, reason))
            self._warn(fallback_warning(shortcut, reason))

    def on_exit(self, exits: Sequence[Exited]) -> None:
        if names := [*dict.fromkeys(name for exited in exits for name in exited.left_changed)]:
            self.fail("warm", left_changed(names))

    @property
    def _launch(self) -> int:
        return len(self._record.header.launches) - 1

    def _finding(self, shortcut: Shortcut) -> Checked | None:
        finding, launches = self._record.state.checks.get(shortcut), self._record.header.launches
        return finding if finding and launches[finding.launch].code == launches[-1].code else None


@dataclass(frozen=True)
class _Retry:
    """A second try without one shortcut, which is to blame if the trial passes."""

    without: Shortcut
    error: str
    from_start: bool


class Retries:
    """Tries a failed job again in a fresh worker, and then from its start, before the failure counts."""

    def __init__(self, shortcuts: Shortcuts) -> None:
        self._shortcuts = shortcuts
        self._pending: dict[int, _Retry] = {}
        # The kinds of failure that have happened in a fresh worker, and so are no fault of a used one.
        self._known: set[str] = set()

    @property
    def fresh(self) -> set[int]:
        return {number for number, retry in self._pending.items() if retry.without == "warm"}

    @property
    def from_start(self) -> set[int]:
        return {number for number, retry in self._pending.items() if retry.from_start}

    def on_failure(self, number: int, exited: Exited, resumed: bool, over: bool = False) -> str | None:
        """Returns how the job will be tried again, in words, or None if its failure stands.

        A job whose loop is `over` can only start again, which would not tell the two shortcuts apart.
        """
        error, from_start = str(exited.error), number in self.from_start
        self.forget(number)
        if not exited.used:
            self._known.add(cause_of(error))
        if cause_of(error) not in self._known and not (resumed and over):
            self._pending[number] = _Retry("warm", error, from_start)
            return "it is tried again in a fresh worker"
        if resumed:
            self._pending[number] = _Retry("resume", error, from_start=True)
            return "it is tried again from the start"
        return None

    def on_success(self, number: int) -> None:
        if retry := self._pending.pop(number, None):
            where = {
                "warm": "in a used worker and passed in a fresh one",
                "resume": "from its checkpoint and passed from the start",
            }
            self._shortcuts.fail(retry.without, f"a trial failed {where[retry.without]} ({retry.error})")

    def forget(self, number: int) -> None:
        self._pending.pop(number, None)
