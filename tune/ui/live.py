"""Follows one sweep for the pages that are open on it, at a cost that stays a small share of one core."""

import threading
import time
from pathlib import Path

from tune.analysis.findings import findings_of
from tune.reporting import html, progress
from tune.reporting.table import as_csv
from tune.storage.bucket.paths import uri_of
from tune.storage.layout import SweepFolder
from tune.storage.record import Record
from tune.system.files import Version

# A report is made anew only after so many times the CPU time that the last one took.
_PATIENCE = 40


class LiveSweep:
    """Hold `lock` while you use the record, which each look changes."""

    def __init__(self, path: Path) -> None:
        self._folder, self.lock = SweepFolder(path), threading.RLock()
        self._record: Record | None = None
        self._launch: object = None
        self._report, self._shown, self._due = "", "", 0.0

    def record(self) -> Record:
        """Of a running sweep, only the new events are read."""
        with self.lock:
            record, folder = self._record, self._folder
            if uri := uri_of(folder.path):
                if record is None or time.monotonic() > self._due:
                    self._record = record = Record.as_it_stands(uri)
                return record
            is_driven = record is not None and record.is_driven()
            files = [folder.header] if is_driven else [folder.header, folder.journal]
            launch = [Version.of(path) for path in files if path.exists()]
            if record is None or launch != self._launch:
                self._record, self._launch = (record := Record.as_it_stands(folder.path)), launch
            elif is_driven:
                record.refresh()
            return record

    def report(self) -> tuple[str, str]:
        """The page, and a text that changes when the page does."""
        with self.lock:
            record, began = self.record(), time.thread_time()
            reruns = SweepFolder(self._folder.reruns).journal
            times = [path.stat().st_mtime_ns for path in (reruns, self._folder.path) if path.exists()]
            status = progress.status(record)
            version = f"{status}-{record.state.status}-{record.journal.length}-{max(times)}"
            has_ended = status != "running" or not self._shown.startswith(status)
            if version != self._shown and (has_ended or time.monotonic() > self._due):
                self._report, self._shown = (
                    html.as_html(findings_of(record), as_csv(record), version),
                    version,
                )
                self._due = time.monotonic() + _PATIENCE * (time.thread_time() - began)
            return self._report, self._shown

    def progress(self) -> dict[str, str]:
        with self.lock:
            return {
                "version": self.report()[1],
                "progress": html.progress_panel(self.record(), is_served=True),
            }
