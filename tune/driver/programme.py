"""A search and then its reruns, as one referee, so that the same warm slots serve both."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tune.answers.decision import owed
from tune.driver.referee import Referee
from tune.driver.rerunning import RerunReferee
from tune.messages import Exited, Job, Progress
from tune.record.events import Closed, Event
from tune.record.recorder import Recorder
from tune.record.reruns import Reruns
from tune.search.endings import Ending


class Programme(Referee):
    """For a space with `confirm` or `audit`. The search is closed in its record before any rerun starts."""

    def __init__(
        self,
        recorder: Recorder,
        workdir: Path,
        warn: Callable[[str], None],
        retry_failed: bool = False,
        listener: Callable[[Reruns, Event], None] = lambda reruns, event: None,
        mlflow_uri: str | None = None,
    ) -> None:
        super().__init__(recorder, workdir, warn, retry_failed, mlflow_uri=mlflow_uri)
        self._reruns = reruns = Reruns(self.record)
        if retry_failed:
            reruns.void = {run.number for run in reruns.state.finished if run.status == "failed"}
        self._sequel = RerunReferee(
            self.record, reruns, workdir, warn, partial(listener, reruns), self._shortcuts
        )
        self._searching = True

    def check_budget(self) -> None:
        if self._searching:
            super().check_budget()

    def demand(self) -> int:
        """It counts reruns that cannot start yet, or their slots would be given back in the meantime."""
        if not self._searching:
            self.ending = self.ending or self._sequel.ending
            return 0 if self.ending else max(self._sequel.demand(), self._sequel.confirming)
        own, confirm, audit = super().demand(), self.space.confirm, self.space.audit
        if self.ending and self.ending.urgent:
            return own
        if own or self._is_training():
            return own + (confirm.top * confirm.seeds if confirm else 0) + (audit.trials if audit else 0)
        if self._queue.set_aside or not self.record.state.best:
            return 0
        # Trials that still wait are stopped when the search is closed, and may then be audited.
        return len(owed(self.record, self._reruns)) or bool(audit and self._queue.review())

    def fresh_workers_wanted(self) -> int:
        return super().fresh_workers_wanted() if self._searching else self._sequel.fresh_workers_wanted()

    def start(self, slot: int, used: bool = False) -> Job | None:
        if self._searching and ((job := super().start(slot, used)) or super().demand()):
            return job
        if self._searching and not self._is_training() and self.demand():
            super().close()
            self._recorder.write_summary()
            self._searching, self.ending = False, None
            self._sequel.open(round(time.time(), 3))
        return None if self._searching or self.ending else self._sequel.start(slot, used)

    def hear(self, number: int, message: Progress) -> bool | None:
        return (super().hear if self._searching else self._sequel.hear)(number, message)

    def conclude(self, number: int, exits: Sequence[Exited]) -> None:
        (super().conclude if self._searching else self._sequel.conclude)(number, exits)
        if not self._searching:
            self._recorder.write_summary()  # which also takes the reruns so far to a bucket

    def lose(self, number: int, cause: str) -> None:
        (super().lose if self._searching else self._sequel.lose)(number, cause)

    def fail(self, number: int, cause: str) -> None:
        (super().fail if self._searching else self._sequel.fail)(number, cause)

    def close(self) -> None:
        if self._searching:
            return super().close()
        self._sequel.close()
        if self._reruns.state.status != "completed":
            ending = self.ending or Ending(
                "failed", f"Some reruns could not be resumed. See their logs in {self._reruns.folder.path}"
            )
            self._recorder.write(Closed(ending.status, ending.reason))
        return None

    def _is_training(self) -> bool:
        return bool(self._running)
