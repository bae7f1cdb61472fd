"""Ray Tune runs the search: its own schedulers, searchers, loggers and callbacks, in real sweeps."""

import json
import logging
import random
import signal

import pytest

import tune
from tests.sweeps import journal, sweep_without_ray, wait_for, write_project

pytestmark = pytest.mark.usefixtures("shared_ray", "here")

TRAINS = """
    def train(params, trial):
        model = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        trial.keep(model=model, optimizer=optimizer)
        for epoch in trial.epochs():
            optimizer.step()
            while trial.number == 4 and Path("hold").exists():
                time.sleep(0.1)
            trial.report({"score": params["x"] + epoch / 100 / (params["x"] != 0.05)})
    """
PROMOTED = {"trials": 3, "first_trials": [{"x": 0.9}, {"x": 0.5}, {"x": 0.1}], "concurrency": 1}
SLOW = """
import time
from pathlib import Path
import tune

class Slow(tune.Sampler):
    def suggest(self, sweep):
        # The third suggestion waits for a verdict that only a free driver can give.
        Path(f"asked-{len(sweep.trials)}").touch()
        deadline = time.monotonic() + 60
        while len(sweep.trials) == 2 and not Path("judged").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return {"x": len(sweep.trials) / 10}
"""
BEHIND = """
import time
from pathlib import Path
from ray.tune import Callback

class Behind(Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        deadline = time.monotonic() + 60
        while next(Path().rglob("journal*")).read_text().count('"event": "trained"') < 40:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        with open("seen", "a") as seen:
            print(iteration, result["training_iteration"], file=seen)
"""
SPY = """
import json
from ray.tune import Callback

class Spy(Callback):
    def __init__(self, raises_at=None):
        self.raises_at = raises_at
    def note(self, what, trial, *more):
        with open("seen", "a") as seen:
            print(json.dumps([what, trial.trial_id, trial.config, *more]), file=seen)
    def on_trial_result(self, iteration, trials, trial, result, **info):
        assert result["training_iteration"] != self.raises_at
        self.note("result", trial, result["training_iteration"], result["score"])
    def on_trial_complete(self, iteration, trials, trial, **info):
        self.note("complete", trial)
    def on_trial_error(self, iteration, trials, trial, **info):
        self.note("error", trial)
"""


def test_the_stock_asha_scheduler_stops_trials_as_in_a_plain_tuner(here):
    from ray import tune as ray_tune

    curves = [[random.Random(f"{i}/{epoch}").random() + epoch / 5 for epoch in range(9)] for i in range(12)]

    class Plain(ray_tune.Trainable):
        def step(self):
            return {"score": curves[self.config["i"]][self.iteration]}

        def reset_config(self, config):
            return True

    scheduler = ray_tune.schedulers.ASHAScheduler(max_t=9, grace_period=1, reduction_factor=2)
    grid = ray_tune.Tuner(
        Plain,
        param_space={"i": ray_tune.grid_search([*range(12)])},
        tune_config=ray_tune.TuneConfig(
            "max", "score", scheduler=scheduler, max_concurrent_trials=1, reuse_actors=True
        ),
        run_config=ray_tune.RunConfig(
            storage_path=str(here / "plain"),
            checkpoint_config=ray_tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    expected = {result.config["i"]: result.metrics["training_iteration"] for result in grid}

    code = f"""
        def train(params, trial):
            for epoch in trial.epochs():
                trial.report({{"score": {curves}[params["i"]][epoch - 1]}})
        """
    stock = {"type": "ray.tune.schedulers.ASHAScheduler", "grace_period": 1, "reduction_factor": 2}
    settings = {"sampler": "grid", "trials": 12, "epochs": 9, "concurrency": 1, "scheduler": stock}
    result = tune.run(write_project(here, code, {"i": {"int": [0, 11]}}, **settings))
    assert {trial.params["i"]: trial.epochs for trial in result.trials} == expected
    assert len(set(expected.values())) > 2


def test_a_callback_sees_one_tune_trial_for_each_of_ours_and_each_epoch_once(here):
    (here / "spy.py").write_text(SPY)
    first = [*PROMOTED["first_trials"], {"x": 0.05}]
    settings = PROMOTED | {
        "trials": 4,
        "first_trials": first,
        "asha": {"factor": 2},
        "confirm": {"top": 1, "seeds": 2},
    }
    trials = tune.run(write_project(here, TRAINS, **settings, callbacks=["spy.py:Spy"])).trials
    assert [t.status for t in trials] == ["completed", "stopped", "stopped", "failed"] and journal(
        here, "checked"
    )
    seen = {}
    for what, trial_id, config, *more in map(json.loads, (here / "seen").read_text().splitlines()):
        seen.setdefault((trial_id, config["x"]), []).append([what, *more])
    assert sorted(((x, events) for (_, x), events in seen.items()), reverse=True) == [
        (
            trial.params["x"],
            [
                *(["result", *point] for point in trial.curves.get("score", {}).items()),
                ["error" if trial.status == "failed" else "complete"],
            ],
        )
        for trial in trials
    ]


def test_a_tune_that_falls_behind_holds_up_no_training_and_catches_up_in_few_steps(here):
    (here / "behind.py").write_text(BEHIND)
    space = write_project(here, TRAINS, trials=1, epochs=40, asha=False, callbacks=["behind.py:Behind"])
    assert tune.run(space).status == "completed"
    steps, epochs = zip(*map(str.split, (here / "seen").read_text().splitlines()), strict=True)
    assert [*map(int, epochs)] == [*range(1, 41)] and len(set(steps)) <= 3


def test_tunes_tensorboard_and_wandb_loggers_show_each_epoch_once_across_a_promotion(here):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    wandb = {"type": "ray.air.integrations.wandb.WandbLoggerCallback", "project": "test"}
    callbacks = ["ray.tune.logger.TBXLoggerCallback", wandb]
    result = tune.run(write_project(here, TRAINS, **PROMOTED, callbacks=callbacks))
    assert [event["number"] for event in journal(here, "started")] == [0, 1, 2, 0]
    assert sorted(path.name for path in (result.folder / "logs").iterdir()) == ["0000", "0001", "0002"]
    for trial in result.trials:
        logs, curve = result.folder / f"logs/{trial.number:04d}", trial.curves["score"]
        points = EventAccumulator(str(logs)).Reload().Scalars("ray/tune/score")
        assert [(p.step, p.value) for p in points] == [(e, pytest.approx(v)) for e, v in curve.items()]
        (run,) = logs.glob("wandb/offline-run-*/*.wandb")
        assert [(row["training_iteration"], row["score"]) for row in wandb_history(run)] == [*curve.items()]


def wandb_history(path):
    """The file is a LevelDB log: after a header of 7 bytes, records that each have one of their own."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at = path.read_bytes(), 7
    assert len(data) < 32768  # one block, so no record is split
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        record, at = Record.FromString(data[at + 7 : end]), end
        if record.HasField("history"):
            yield {
                item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item
            }


@pytest.fixture
def tunes_log(caplog):
    logger = logging.getLogger("ray.tune.execution.tune_controller")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.DEBUG, logger.name):
        yield caplog
    logger.removeHandler(caplog.handler)


def test_a_callback_that_raises_ends_the_sweep_and_loses_nothing(here, capfd, tunes_log):
    (here / "spy.py").write_text(SPY)
    broken = tune.run(
        write_project(here, TRAINS, **PROMOTED, callbacks=[{"type": "spy.py:Spy", "raises_at": 2}])
    )
    out = capfd.readouterr().out
    assert broken.status == "failed" and "spy.py:Spy raised AssertionError" in out and "spy.py:12" in out
    # Tune does that after ten seconds, to a relay that still waits for a result.
    assert "CLEANING UP" in tunes_log.text and "Forcefully killing" not in tunes_log.text
    assert [trial.epochs for trial in tune.run(resume="last", callbacks=[]).trials] == [3, 1, 1]


def test_short_trials_do_not_make_tune_start_actor_after_actor(here, tunes_log):
    tune.run(write_project(here, TRAINS, trials=30, concurrency=2))
    assert 1 <= len({line for line in tunes_log.messages if line.startswith("Scheduled new ACTOR")}) <= 3


def test_a_launch_with_only_reruns_gives_tune_no_trial(here):
    tune.run(write_project(here, TRAINS, trials=2, asha=False, concurrency=1))
    result = tune.run(resume="last", confirm={"top": 1, "seeds": 2})
    assert result.status == "completed" and len(list(result.folder.glob("reruns/trials/*"))) == 3


@pytest.mark.parametrize("searcher", ["optuna.OptunaSearch", "hyperopt.HyperOptSearch"])
def test_tunes_searchers_and_median_rule_resume_after_a_kill(here, searcher):
    median = {
        "type": "ray.tune.schedulers.MedianStoppingRule",
        "time_attr": "training_iteration",
        "grace_period": 1,
    }
    write_project(
        here, TRAINS, trials=10, concurrency=1, sampler=f"ray.tune.search.{searcher}", scheduler=median
    )
    (here / "hold").touch()
    sweep = sweep_without_ray(here)
    sweep.wait_until(lambda: len(journal(here, "started")) == 5)
    sweep.process.send_signal(signal.SIGKILL)
    wait_for(lambda: not sweep.processes())
    before = [event["params"] for event in journal(here, "proposed")]
    (here / "hold").unlink()

    trials = tune.run(resume="last").trials

    assert [trial.params for trial in trials[:5]] == before and len({t.params["x"] for t in trials}) == 10
    assert {trial.status for trial in trials} == {"completed", "stopped"}


def test_a_slow_sampler_holds_up_no_verdict(here):
    code = """
        def train(params, trial):
            while trial.number == 1 and not Path("asked-2").exists():
                time.sleep(0.05)
            for epoch in trial.epochs():
                if (trial.number, epoch) == (1, 2):
                    Path("judged").touch()
                trial.report({"score": params["x"]})
        """
    (here / "slow.py").write_text(SLOW)
    space = write_project(
        here, code, sampler="slow.py:Slow", trials=3, concurrency=2, asha={"promote": False}
    )
    assert [(trial.params["x"], trial.status) for trial in tune.run(space).trials] == [
        (x, "completed") for x in (0, 0.1, 0.2)
    ]
