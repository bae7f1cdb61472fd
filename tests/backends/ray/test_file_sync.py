"""A worker with no disk in common with the driver, and a cluster with nothing free."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import ray
import torch

import tune
from tests.harness import job_for
from tests.sweeps import wait_for, write_project
from tune.backends.ray.file_server import PIECE_BYTES, start_file_server
from tune.backends.ray.file_sync import MOST_EPOCHS_UNDER_WAY, FileSync
from tune.distributed.context import DistContext
from tune.packaging.snapshot import Snapshot
from tune.protocol.messages import CONTINUE, EpochDone, Exited, Waited, Waiting
from tune.reporting.view import View
from tune.scoring.objective import Objective, RunningScore
from tune.storage.frozen import FrozenFolder
from tune.storage.layout import TrialFolder
from tune.system.files import is_disk_full
from tune.worker.attempt import attempt


class Driver:
    """Notes, as it hears of each epoch, what has arrived by then."""

    def __init__(self, home):
        self._home, self.arrived = home, []

    def send(self, message):
        if isinstance(message, EpochDone):
            weight = torch.load(self._home.epoch_checkpoint(message.epoch))["model"]["weight"]
            self.arrived.append((weight[-1].item(), [path.name for path in self._home.files.iterdir()]))

    def halted(self):
        return False


def test_files_arrive_before_their_epoch_and_come_back_for_a_resume(shared_ray, here):
    code = f"""
        def train(params, trial):
            model = nn.ParameterDict({{"weight": torch.zeros({PIECE_BYTES // 4 + 1})}})
            trial.keep(model=model)
            for epoch in trial.epochs():
                model["weight"].data += 1
                (trial.folder / f"{{epoch}}.txt").write_text("")
                if epoch > 1:
                    (trial.folder / f"{{epoch - 1}}.txt").unlink()
                trial.report({{"score": epoch}})
        """
    write_project(here, code)
    home, file_server = TrialFolder(here / "home"), start_file_server(Snapshot.of(here))
    home.path.mkdir()
    driver = Driver(home)
    for epochs, checkpoint in (2, None), (3, home.epoch_checkpoint(2)):
        running_score = RunningScore(Objective("score", "max", epochs, (), None))
        job = job_for(str(here / "train.py"), {}, running_score, home.path, here, checkpoint=checkpoint)
        file_sync = FileSync(driver, file_server, job, here / f"scratch-{epochs}")
        with file_sync.syncing():
            assert attempt(file_sync.job, DistContext(), file_sync).error is None
    assert driver.arrived == [(1, ["1.txt"]), (2, ["2.txt"]), (3, ["3.txt"])]
    assert home.log.read_text().count("score") == 3


@pytest.fixture(scope="module")
def file_server(shared_ray, tmp_path_factory):
    return start_file_server(Snapshot.of(tmp_path_factory.mktemp("code")))


class Link:
    """The way from one attempt to the real file server and to a driver. It holds checkpoints until `open`."""

    def __init__(self, file_server, here, name="first"):
        self._file_server, self.home = file_server, TrialFolder(here / "home")
        self.home.path.mkdir(exist_ok=True)
        self.open, self.waiting = threading.Event(), threading.Event()
        # The names of the files that were written. For each epoch heard of: its checkpoint and its note.
        self.written, self.epochs = [], []
        self.write = SimpleNamespace(remote=self._write)
        score, self.frozen = RunningScore(Objective("score", "max", 9)), FrozenFolder(here / "frozen")
        self.sync = FileSync(
            self, self, job_for("", {}, score, self.home.path, here, frozen=self.frozen), here / name
        )
        self.local = TrialFolder(here / name)
        self.local.working_checkpoints.mkdir(parents=True)
        self.local.files.mkdir()

    def __getattr__(self, name):
        return getattr(self._file_server, name)

    def _write(self, path, *arguments):
        if path.suffix == ".pt":
            assert self.open.wait(60)
        self.written.append(path.name)
        return self._file_server.write.remote(path, *arguments)

    def send(self, message):
        if isinstance(message, Waiting | Waited):
            self.waiting.set() if isinstance(message, Waiting) else self.waiting.clear()
        elif isinstance(message, EpochDone):
            checkpoint, note = self.home.epoch_checkpoint(message.epoch), self.home.files / "note.txt"
            assert message.checkpoint == message.resumable == checkpoint.exists()
            self.epochs.append(
                (message.epoch, message.checkpoint and checkpoint.read_text(), note.read_text())
            )

    def decision(self):
        return CONTINUE

    def train(self, epoch, score, saved=()):
        self.local.epoch_checkpoint(epoch).write_text(f"weights {epoch}")
        (self.local.files / "note.txt").write_text(f"note {'.' * epoch}")
        self.sync.send(EpochDone(epoch, {"score": score}, 1, checkpoint=True, saved=saved, resumable=True))


def test_training_goes_on_while_a_checkpoint_is_held_and_skips_only_what_nothing_needs(file_server, here):
    link = Link(file_server, here)
    with link.sync.syncing():
        link.train(1, score=5)
        link.train(2, score=1)
        (link.local.files / "once.txt").write_text("")
        link.train(3, score=2)
        link.train(4, score=3, saved=("mine",))
        link.train(5, score=4)
        link.train(6, score=4)
        assert not link.epochs and len([*link.local.working_checkpoints.iterdir()]) == 3
        link.open.set()
    assert link.epochs == [
        (1, "weights 1", "note ."),
        (2, False, "note ."),
        (3, False, "note ."),
        (4, "weights 4", "note ...."),
        (5, False, "note ...."),
        (6, "weights 6", "note ......"),
    ]
    assert (link.home.files / "once.txt").exists()
    assert [path.name for path in sorted(link.local.path.rglob("*.*"))] == ["note.txt", "once.txt"]
    assert not [*link.local.path.glob("copy-*")]


@pytest.mark.parametrize("cause", ["a rung", "the end", "a slow link"])
def test_a_worker_that_must_wait_for_its_files_says_so(file_server, here, cause):
    link, trained = Link(file_server, here), []
    epochs = MOST_EPOCHS_UNDER_WAY + 1 if cause == "a slow link" else 1

    def work():
        with link.sync.syncing():
            for epoch in range(1, epochs + 1):
                trained.append(epoch)
                link.train(epoch, score=epoch)  # each is the best so far
            if cause == "a rung":
                link.sync.decision()
            trained.append("on")

    with ThreadPoolExecutor() as pool:
        worker = pool.submit(work)
        wait_for(lambda: trained and link.waiting.is_set())
        assert trained == [*range(1, epochs + 1), *["on"] * (cause == "the end")] and not link.epochs
        link.open.set()
        worker.result()
    assert [weights for _, weights, _ in link.epochs] == [f"weights {n + 1}" for n in range(epochs)]
    assert not link.waiting.is_set()


def test_after_a_failed_transfer_no_epoch_is_sent_and_the_error_is_raised(file_server, here):
    link = Link(file_server, here)
    link.home.working_checkpoints.write_text("in the folder's way")
    with pytest.raises(FileExistsError), link.sync.syncing():
        link.train(1, score=1)
        link.sync.send(EpochDone(2, {"score": 0}, 1))
        link.open.set()
        for act in link.sync.decision, lambda: link.train(3, score=3):
            with pytest.raises(FileExistsError):
                act()
        link.sync.send(Exited("raised"))
        link.written.append("cleaned up")
    assert not link.epochs and link.written[-1] == "cleaned up"


def test_a_full_disk_on_the_drivers_node_is_recognised(file_server, here):
    link = Link(file_server, here)
    # Each sender writes to a hidden file of its own, which here leads to a device that is always full.
    link.write.remote = lambda path, sender, *rest: file_server.write.remote(path, "full", *rest)
    link.home.working_checkpoints.mkdir()
    (link.home.working_checkpoints / ".0001.pt.full.partial").symlink_to("/dev/full")
    with pytest.raises(OSError) as raised, link.sync.syncing():
        link.train(1, score=1)
    assert is_disk_full(raised.value) and not link.epochs


def test_frozen_weights_are_listed_first_sent_once_and_fetched_on_demand(file_server, here):
    link = Link(file_server, here)
    link.frozen.path.mkdir()
    torch.save("old", link.frozen.file("old"))
    link.frozen.file("new").write_text("cut short")
    with link.sync.syncing():
        store = link.sync.job.files.frozen
        link.local.frozen_list.write_text("old\nnew\n")
        assert store.missing(["old", "new"]) == {"new"}
        assert link.home.frozen_list.read_text() == "old\nnew\n"  # so the driver keeps "old" from now on
        store.file("new").parent.mkdir()
        torch.save("new", store.file("new"))
        link.train(1, score=1)
        assert store.missing(["old", "new"]) == set() and link.frozen.file("new").read_bytes() == b"cut short"
        link.train(2, score=2)
        link.open.set()
        link.sync.decision()
        assert store.missing(["old", "new"]) == set() and not store.file("new").exists()
    assert link.written == ["frozen.txt", "new.pt", "0001.pt", "note.txt", "0002.pt", "note.txt"]
    again = Link(file_server, here, "second")
    with again.sync.syncing():
        store = again.sync.job.files.frozen
        assert again.local.frozen_list.read_text() == "old\nnew\n"
        assert torch.load(store.fetch("new")) == "new" and not store.fetch("other").exists()
        assert store.missing(["new", "other"]) == {"other"}
    assert not again.written


def test_a_sweep_says_what_it_waits_for_and_starts_once_that_is_free(shared_ray, here, monkeypatch):
    taken, warnings = ray.util.placement_group([{"CPU": 7}]), []
    assert taken.wait(300)

    def warn(view, text):
        warnings.append(text)
        ray.util.remove_placement_group(taken)

    monkeypatch.setattr(View, "warn", warn)
    code = "def train(params, trial): trial.report({'score': params['x']})"
    assert tune.run(write_project(here, code, trials=1, resources={"cpus": 2})).best
    assert warnings == ["Waiting for 2 CPUs to be free on the cluster."]
