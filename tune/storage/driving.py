"""Takes a sweep's folder for one driver. With a bucket, its recorder does not wait for the network."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tune.errors import InputError
from tune.storage.bucket.download import fetching_requests
from tune.storage.bucket.lease import Lease
from tune.storage.bucket.paths import uri_of
from tune.storage.bucket.store import Store, StoreError
from tune.storage.events import Closed, Ended, Event, Launched, Replaced, Saved, Started, Trained
from tune.storage.layout import SweepFolder, TrialFolder
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.storage.recorder import Recorder
from tune.storage.upload import Staging, Uploader


class BucketRecorder(Recorder):
    """The driver acts on an event at once, but the local journal gets it only once the bucket has it.

    So MLflow and other readers never see an event that a crash could take back.
    """

    def __init__(self, record: Record, listener: Callable[[Event], None], uploader: Uploader) -> None:
        super().__init__(record, listener)
        self._uploader = uploader
        uploader.record = record

    @property
    def is_behind(self) -> bool:
        return self._uploader.is_behind

    def write(self, *events: Event) -> None:
        # In this order, so that a signal at any point leaves a batch with all that its events need.
        with self._uploader.staging() as staging:
            for event in events:
                self._stage_needs(event, staging)
            staging.batch.events += events
            for event in events:
                self._apply(event)
                self._stage_effects(event, staging)
        if any(isinstance(event, Launched) for event in events):
            self.flush()  # no trial runs yet, and none should if the bucket fails

    def write_summary(self, summary: Mapping[str, Any], wait: bool = True) -> None:
        super().write_summary(summary)
        with self._uploader.staging() as staging:
            self._stage_all(staging)
        if wait:
            self.flush()

    def flush(self) -> None:
        self._uploader.flush()

    def _stage_needs(self, event: Event, staging: Staging) -> None:
        folder, trials = self.record.folder, self.record.state.trials
        if isinstance(event, Started | Replaced):
            staging.withdraw(folder.trial(event.number).repeat(event.repeat))
        if isinstance(event, Trained | Replaced):
            trial = self.record.folder_of(trials[event.number], trials[event.number].trainings[event.repeat])
            if isinstance(event, Replaced):
                trial = TrialFolder(trial.path, trials[event.number].restarts)
                staging.add([trial.new_steps])
            epochs = event.epochs if isinstance(event, Replaced) else [event]
            if written := [trial.epoch_checkpoint(done.epoch) for done in epochs if done.checkpoint]:
                staging.sync(folder.frozen)
                staging.add([trial.frozen_list, *written])
            if not self.record.config.command:  # whose files follow from what it has saved
                staging.sync(trial.files)
        if isinstance(event, Saved):
            staging.sync(self.record.folder_of(trials[event.number]).saved)

    def _stage_effects(self, event: Event, staging: Staging) -> None:
        folder, state = self.record.folder, self.record.state
        if isinstance(event, Launched | Closed):
            self._stage_all(staging)
        elif isinstance(event, Trained):
            staging.drop_missing(self.record.folder_of(state.trials[event.number]).working_checkpoints)
        elif isinstance(event, Replaced):
            replaced = state.trials[event.number]
            own = self.record.folder_of(replaced, replaced.trainings[event.repeat])
            staging.add([own.steps], numbered=own.new_steps)
            staging.sync(folder.trial(event.number).path)
        elif isinstance(event, Ended):
            trial = self.record.folder_of(state.trials[event.number])
            for name, epoch in state.trials[event.number].training.checkpoint_epochs.items():
                staging.add([trial.checkpoint(name)], numbered=trial.epoch_checkpoint(epoch))
            staging.sync(folder.trial(event.number).path)
            staging.add([folder.mlflow_runs])
            for displaced in self._displaced():
                staging.drop_missing(folder.trial(displaced.number).path)
            staging.drop_missing(folder.frozen)

    def _stage_all(self, staging: Staging) -> None:
        staging.sync(self.record.folder.path)
        staging.batch.whole = True


RecorderMaker = Callable[[Record, Callable[[Event], None]], Recorder]


@contextlib.contextmanager
def driving(folder: SweepFolder, new: bool = False) -> Iterator[RecorderMaker]:
    """Make this process the only writer of a folder, local or in a bucket.

    Yields a function that makes its recorder.
    """
    with contextlib.ExitStack() as held:
        if uri_of(folder.path) is None:
            if not os.access(folder.path, os.W_OK):
                raise InputError(f"{folder.path} is read-only. Make it writable, or go on with a copy of it.")
            held.enter_context(holding(folder.lock("driver"), patience=2))
            yield Recorder
            return
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            with holding(folder.lock("fetch"), patience=math.inf):
                held.enter_context(holding(folder.lock("driver"), patience=2))
                store = Store(folder.path)
                uploader = held.enter_context(Uploader(store, held.enter_context(Lease(store).held()), new))
                held.enter_context(fetching_requests(store))
        except StoreError as error:
            raise InputError(
                f"output: {error}\n  Check the bucket's name, and this machine's credentials."
            ) from None
        yield lambda record, listener: BucketRecorder(record, listener, uploader)
