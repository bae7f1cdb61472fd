"""Finds or makes the folder that a command will work in, and holds it."""

import secrets
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tune.cluster.slurm.job import current_job, leave_to_first_task
from tune.config import SweepConfig, load_space
from tune.config.credentials import what_to_do_instead, written_secrets
from tune.config.lint import credentials_in
from tune.driver import changes, steering
from tune.driver.learning import learn
from tune.errors import InputError
from tune.packaging.project import Project, pin_for
from tune.storage.bucket.download import sweeps_under
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.driving import RecorderMaker, driving
from tune.storage.events import Steered
from tune.storage.header import Header, Kind, Launch, read_header, write_header
from tune.storage.history import write_history
from tune.storage.integrity import sealed
from tune.storage.layout import FORMAT, SweepFolder
from tune.storage.provenance import describe_launch
from tune.storage.record import Record
from tune.storage.short_names import expand
from tune.system.files import replace_text, sync_folder
from tune.system.hash_seed import chosen_hash_seed
from tune.system.redaction import redact, redact_uri
from tune.tracking.address import choose_store

Source = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """What a command asks for: a space with its overrides, and perhaps a folder to resume."""

    kind: Kind
    source: Source | None
    words: Sequence[str] = ()
    overrides: Mapping[str, Any] = field(default_factory=dict)
    resume: str | Path | None = None
    # That of the sweep whose trial is trained again.
    hash_seed: int | None = None
    # Turns the space that was read into the one to run.
    shape: Callable[[SweepConfig], SweepConfig] = lambda config: config

    def load(self, source: Source) -> SweepConfig:
        return self.shape(load_space(source, self.words, self.overrides))


@dataclass
class SweepHandle:
    """A sweep folder that this process holds for one launch."""

    record: Record
    launch: Launch
    # With its password, which the folder never holds.
    mlflow_uri: str | None
    resumed: bool
    notes: list[str]
    warnings: list[str]
    make_recorder: RecorderMaker
    # Whether the same command, run again, would carry this sweep on.
    resumes: bool = True
    # What steering this launch is to record first. The record's state has it already.
    requests: Sequence[Steered] = ()
    project: Project | None = None

    def commit(self) -> None:
        """Called once the launch is sure to go ahead, so that a refused resume changes nothing."""
        if self.resumed:
            self.record.header.launches.append(self.launch)
            self.record.header.format = FORMAT
            # The header first, so that the space is never of a newer format than the folder.
            write_header(self.record.folder, self.record.header)
            write_history(self.record.folder, self.record.history)
            _write_space(self.record.folder, self.record.launched_config)


@contextmanager
def open_sweep(request: Request) -> Iterator[SweepHandle]:
    with _held(request) as handle:
        folder = handle.record.folder
        try:
            handle.project = pin_for(handle.record.config, handle.launch.workdir, folder.project, folder.path)
            yield handle
        finally:
            shutil.rmtree(folder.project, ignore_errors=True)


@contextmanager
def _held(request: Request) -> Iterator[SweepHandle]:
    config = None if request.source is None else request.load(request.source)
    if request.kind == "sweep" or (config and config.resources.workers > 1):
        leave_to_first_task()
    earlier = _find_earlier(request, config)
    if earlier is not None:
        if uri_of(earlier.path) is None:
            read_header(earlier)
        with driving(earlier) as make_recorder:
            yield _reopen(earlier, request, config, make_recorder)
        return
    if config is None:
        nothing = f"{'There is nothing to resume, and ' * bool(request.resume)}space= is missing"
        raise InputError(f"{nothing}.\n  Write, for example: space=lr.yaml")
    identity, history = uuid.uuid4().hex, learn(config)
    uri, warnings = choose_store(config, identity)
    _refuse_to_upload_credentials(config, uri_of(local_path(config.output)))
    folder = _new_folder(config)
    with driving(folder, new=True) as make_recorder:
        launch = describe_launch(config, Path.cwd(), uri, _slurm_job())
        folder.journal.touch()
        _write_space(folder, config)
        write_history(folder, history)
        hash_seed = chosen_hash_seed() if request.hash_seed is None else request.hash_seed
        write_header(folder, Header(id=identity, kind=request.kind, hash_seed=hash_seed, launches=[launch]))
        record = Record(folder.path)
        notes = ["There is nothing to resume, so this is a new start."] if request.resume else []
        try:
            warnings = [*config.warnings, *warnings]
            may_resume = bool(request.resume)
            yield SweepHandle(record, launch, uri, False, notes, warnings, make_recorder, may_resume)
        except InputError:
            if not folder.journal.stat().st_size:
                shutil.rmtree(folder.path)
            raise


def _reopen(
    folder: SweepFolder, request: Request, config: SweepConfig | None, make_recorder: RecorderMaker
) -> SweepHandle:
    record = Record(folder.path)
    if record.header.kind != request.kind:
        command = "tune.train" if record.header.kind == "single" else "tune.sweep"
        raise InputError(f"{folder.path} was made by {command}. Write: python -m {command} resume=...")
    workdir = Path.cwd()
    if config is None:
        trainable, workdir = record.find_trainable()
        with chdir(workdir):
            config = request.load(record.launched_config.to_data() | {"trainable": trainable})
    _refuse_to_upload_credentials(config, uri_of(folder.path), known=record.config.credentials)
    changes.check_comparable(record, config, workdir, request.source, request.words)
    uri, warnings = choose_store(config, record.header.id, record.header.launches)
    launch = describe_launch(config, workdir, uri, _slurm_job())
    warnings = [*config.warnings, *warnings, *changes.change_warnings(record, config, launch)]
    # A requeued job only repeats its words, and so may a command that names the space again.
    is_requeued = launch.slurm_job is not None and launch.slurm_job == record.header.launches[-1].slurm_job
    stated = [*(word.partition("=")[0] for word in request.words), *request.overrides]
    earlier = record.launched_config
    record.history = learn(config, record)
    record.use(config)
    requests = steering.carry_over(record, earlier, () if request.source or is_requeued else stated)
    record.state.abandon()
    notes = steering.notes(record)
    return SweepHandle(record, launch, uri, True, notes, warnings, make_recorder, True, requests)


def _find_earlier(request: Request, config: SweepConfig | None) -> SweepFolder | None:
    if request.resume is None:
        return None
    words = dict(word.split("=", 1) for word in request.words) | dict(request.overrides)
    output = config.output if config else str(words.get("output", "sweeps"))
    if request.resume != "last":
        return SweepFolder(local_path(expand(request.resume, output)))
    root = local_path(output)
    sweeps = sweeps_under(root / config.name, depth=1) if config else sweeps_under(root, depth=2)
    job, launches = current_job(), []
    for path, header in sweeps:
        if header.kind == request.kind:
            # A requeued job goes on with its own sweep, whatever has been started since.
            own = job is not None and any(launch.slurm_job == job.key for launch in header.launches)
            launches.append((own, header.launches[-1].time, path, header.launches[-1].slurm_job))
    if not launches:
        return None
    own, _, newest, last_job = max(launches)
    if job and config and not own and job.is_another_in_queue(last_job):
        return None
    return SweepFolder(newest)


def _new_folder(config: SweepConfig) -> SweepFolder:
    parent, stamp = local_path(config.output) / config.name, time.strftime("%Y-%m-%d_%H-%M-%S")
    if uri_of(parent):
        stamp += f"_{secrets.token_hex(2)}"  # a bucket cannot refuse a name that another machine has taken
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for count in range(1, 1000):
            path = parent / (stamp if count == 1 else f"{stamp}_{count}")
            with suppress(FileExistsError):
                path.mkdir()
                sync_folder(parent)
                return SweepFolder(path)
        raise FileExistsError(17, "too many sweeps started in this second")
    except OSError as error:
        raise InputError(f"output: cannot write in {parent}: {error.strerror}. Write output=FOLDER") from None


def _refuse_to_upload_credentials(config: SweepConfig, bucket: str | None, known: Sequence[str] = ()) -> None:
    """`known` are those that the bucket has already."""
    for keys, value in written_secrets(config.to_data()) if bucket else ():
        if value not in known and redact(value) != value:
            where, fix = ".".join(map(str, keys)), what_to_do_instead(keys)
            raise InputError(
                f"{where} seems to hold a credential, which would be stored in {bucket}.\n  {fix}"
            )


def _write_space(folder: SweepFolder, config: SweepConfig) -> None:
    if credentials_in(config):  # a resume needs them, so only their owner may read the folder
        folder.path.chmod(0o700)
    if config.mlflow and config.mlflow.uri:
        config = config.model_copy(
            update={"mlflow": config.mlflow.model_copy(update={"uri": redact_uri(config.mlflow.uri)})}
        )
    replace_text(folder.space, sealed(config.to_yaml()))


def _slurm_job() -> str | None:
    return job.key if (job := current_job()) else None
