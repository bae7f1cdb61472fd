"""Decides whether a trial goes on from its checkpoint. A resume is exact, or is not attempted."""

from collections.abc import Callable, Sequence

from tune.checkpoint.resume.comparison import lacks, names_in, resume_warning
from tune.search import outcome
from tune.search.stop_reasons import StopReason
from tune.storage import checkpoints, script_files
from tune.storage.events import Checked
from tune.storage.recorder import Recorder
from tune.storage.trials import TrialState

# In so many launches a trial may start again and get no further, before the sweep ends.
_MOST_LAUNCHES_IN_VAIN = 2


class Resuming:
    """Reads and writes what is known of resumes: the measured check's result, and what each trial has lost.

    Args:
        recorder: Writes the journal.
        warn: Shows a warning to the user, once.
        search: For the reruns, the search's, which has made the measured check.
    """

    def __init__(
        self, recorder: Recorder, warn: Callable[[str], None], search: "Resuming | None" = None
    ) -> None:
        self._recorder, self._record, self._warn = recorder, recorder.record, warn
        self._search = search or self
        self._assumed = False
        # For each trial that has failed after a resume and is being tried from the start, its error.
        self._retries: dict[int, str] = {}
        # The trials with which the measured check could not be made.
        self.unchecked: set[int] = set()

    @property
    def is_trusted(self) -> bool:
        config = self._record.config
        return self._search._assumed or config.checkpoints.trust or bool(config.command)

    @property
    def is_exact(self) -> bool | None:
        """The result of the measured check. None until it has been made."""
        finding = self._current(self._search._record.state.resume_check)
        return self.is_trusted or (finding.passed if finding else None)

    @property
    def lost_names(self) -> set[str]:
        """All that any trial has been found to lose."""
        findings = filter(self._current, self._record.state.lost_state.values())
        return {name for finding in findings for name in finding.lost}

    def assume_exact(self) -> None:
        """For a backend that trains nothing."""
        self._search._assumed = True

    def starts_again(self, trial: TrialState) -> bool:
        """Whether a trial that has had an attempt must train from its start."""
        training, config = trial.training, self._record.config
        if trial.between_repeats:
            return False
        folder = self._record.folder_of(trial)
        if config.command:
            return (
                config.resume_args is None
                or trial.number in self._retries
                or not script_files.can_go_on(folder)
            )
        start = checkpoints.way_back(folder, training)
        if start is None or trial.number in self._retries:
            return True
        if self.is_exact is None and (trial.paused or trial.number in self.unchecked):
            return True  # and may then be the measured check's reference
        if trial.paused and not trial.can_pause:
            return True  # a plug-in has paused it anywhere
        if self._record.header.kind == "sweep" and not trial.paused and _loop_is_over(trial):
            return True  # only the code after its loop is left, and no resume leads there
        if self.is_trusted:
            return False
        if not training.epochs[start - 1].resumable:
            cause = "the loop is on trial.end_epoch(), or its checkpoint lies in the middle of the data"
            self._warn(resume_warning(cause, "interrupted trials train"))
            return True
        return self.is_exact is False or self.has_lost_state(trial.number)

    def awaits_check(self, trial: TrialState) -> bool:
        """Whether a trial that is not running will go on from its checkpoint if the measured check passes."""
        is_due = self.is_exact is None and self._search._record.header.kind == "sweep"
        return is_due and bool(trial.attempts) and not (trial.between_repeats or self.starts_again(trial))

    def has_lost_state(self, number: int) -> bool:
        return self._current(self._record.state.lost_state.get(number)) is not None

    def on_checked(self, reason: str | None) -> None:
        """Records the measured check's result, or another sign that no resume is exact: why, if so."""
        if reason is None and self.is_exact is None:
            self._search._recorder.write(Checked("resume", True, self._launch))
        elif reason is not None and self.is_exact is not False and not self.is_trusted:
            self._search._recorder.write(Checked("resume", False, self._launch, reason))
            self._warn(resume_warning(reason))

    def on_lost_state(self, number: int, paths: Sequence[str]) -> None:
        """Only this trial is affected, since another may take a branch that keeps all of its state."""
        names, known = names_in(paths), self.lost_names
        self._recorder.write(Checked("resume", False, self._launch, lacks(names), number, names))
        if not known.issuperset(names):
            subject = "this run trains" if self._record.header.kind == "single" else "such trials train"
            self._warn(resume_warning(lacks(names), subject))

    def on_no_reference(self, number: int, cause: str) -> None:
        self.unchecked.add(number)
        what = f"The resume check could not be made with trial {number}: {cause.splitlines()[0].rstrip('.')}"
        self._warn(f"{what}. So that trial trains again from the start.")

    def retry(self, number: int, error: str) -> None:
        self._retries[number] = error

    def on_success(self, number: int) -> None:
        if (error := self._retries.pop(number, None)) and self._record.config.command:
            self._warn(f"A trial failed with resume_args and passed from its start, so check them ({error}).")
        elif error:
            self.on_checked(f"a trial failed from its checkpoint and passed from the start ({error})")

    def endless_restart(self) -> StopReason | None:
        """For the start of a launch: ends a sweep in which a trial never gets back to where it was."""
        state = self._record.state
        for trial in state.unfinished.values():
            if state.launches_in_vain > _MOST_LAUNCHES_IN_VAIN and self.awaits_check(trial):
                return StopReason("failed", f"Trial {trial.number} got no further. {self.advice(trial)}")
            if len(trial.restarted_in) >= _MOST_LAUNCHES_IN_VAIN and self.starts_again(trial):
                cause = f"Trial {trial.number} was interrupted {len(trial.restarted_in) + 1} times"
                return StopReason("failed", f"{cause}. {self.advice(trial)}")
        return None

    def advice(self, trial: TrialState) -> str:
        """For a trial that has to start again after each interruption."""
        more_time = "give the sweep enough time for a whole trial, and resume it"
        if self._record.config.resume_args is not None:
            return f"It has saved no new checkpoint. Make the command save more often, or {more_time}."
        if self._record.config.command:
            return f"A command starts again each time. If it can resume, write resume_args. Or {more_time}."
        if not trial.training.epochs:
            return f"It has never finished an epoch. Make the epochs shorter, or {more_time}."
        if self.awaits_check(trial):
            return (
                "It waits for the resume check, which takes three epochs or more. Give the sweep time for "
                "that, or write checkpoints.trust=true, and resume it."
            )
        state = self._record.state
        finding = self._current(state.lost_state.get(trial.number)) or self._current(state.resume_check)
        cause = f", since {finding.reason}" if finding and finding.reason else ""
        return (
            f"It cannot resume{cause}, so it starts again each time. Put all that changes in training in "
            f"trial.keep or trial.state, or write checkpoints.trust=true, or {more_time}."
        )

    @property
    def _launch(self) -> int:
        return len(self._record.header.launches) - 1

    def _current(self, finding: Checked | None) -> Checked | None:
        """A finding holds until the code changes."""
        launches = self._record.header.launches
        return finding if finding and launches[finding.launch].code == launches[-1].code else None


def _loop_is_over(trial: TrialState) -> bool:
    return outcome.settled(trial) is not None or trial.stop_requested or trial.undecided
