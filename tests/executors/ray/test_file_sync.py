"""A worker with no disk in common with the driver, and a cluster with nothing free."""

import ray
import torch

import tune
from tests.sweeps import write_project
from tune.executors.ray.file_sync import PIECE_BYTES, FileSync, start_file_server
from tune.packaging.snapshot import Snapshot
from tune.protocol import EpochDone, Job
from tune.reporting.view import View
from tune.scoring import Objective, RunningScore
from tune.storage.layout import TrialFolder
from tune.trial import DistContext, attempt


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
        job = Job(str(here / "train.py"), {}, running_score, home.path, here, checkpoint=checkpoint)
        file_sync = FileSync(driver, file_server, job, here / f"scratch-{epochs}")
        with file_sync.syncing():
            assert attempt(file_sync.job, DistContext(), file_sync).error is None
    assert driver.arrived == [(1, ["1.txt"]), (2, ["2.txt"]), (3, ["3.txt"])]
    assert home.log.read_text().count("score") == 3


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
