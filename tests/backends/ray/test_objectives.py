"""Objectives, constraints, rules, repeats and steering in one real sweep, across a kill."""

import csv
import signal

import pytest
import torch

import tune
from tests.sweeps import Command, journal, newest, write_project

CODE = """
    def train(params, trial):
        if params["width"] == 2:
            return
        model = nn.Linear(params["width"], 1, bias=False)
        nn.init.zeros_(model.weight)
        optimizer = torch.optim.SGD(model.parameters(), lr=1 + trial.repeat)
        trial.keep(model=model, optimizer=optimizer)
        trial.report({"size": params["width"]})
        for epoch in trial.epochs():
            while Path(f"hold-{trial.number}-{trial.repeat}-{epoch}").exists():
                Path("held").write_text(f"{trial.number}/{trial.repeat}")
                time.sleep(0.05)
            optimizer.zero_grad()
            (-model.weight.sum()).backward()
            optimizer.step()
            trial.report({"score": model.weight.sum(), "ms": params["width"], "seed": trial.seed})
    """


@pytest.mark.slow
def test_a_sweep_is_steered_killed_and_resumed(shared_ray, here):
    write_project(
        here, CODE, {"width": {"int": [1, 9]}}, objectives={"score": "max", "size": "min"}, repeats=2,
        constraints={"ms": {"max": 6}}, require=["width != 3"], sampler="grid", trials=3, concurrency=1,
    )  # fmt: skip

    def held(place):
        sweep.wait_until(lambda: (here / "held").exists() and (here / "held").read_text() == place, 120)

    def steer(*words):
        return Command("steer", "sweep=last", *words, cwd=here).finish().output

    for hold in ("2-0-1", "3-1-2"):
        (here / f"hold-{hold}").touch()
    sweep = Command("sweep", "space=space.yaml", cwd=here)
    try:
        held("2/0")
        assert "1 waiting, 1 rejected, 1 running" in steer()
        assert "The sweep has recorded that." in steer("stop=2", "add={width: 6}", "trials=7")
        (here / "hold-2-0-1").unlink()
        held("3/1")
        assert "Steered: Stop trial 2." in sweep.output and "tune.steer asked for it" in sweep.output
    finally:
        sweep.process.send_signal(signal.SIGKILL)
    sweep.finish(-signal.SIGKILL)
    (here / "hold-3-1-2").unlink()

    result = tune.run("space.yaml", resume="last")

    assert {trial.params["width"]: trial.status for trial in result.trials} == {
        **{1: "completed", 2: "rejected", 4: "stopped", 5: "completed", 6: "completed"},
        **dict.fromkeys((7, 8, 9), "infeasible"),
    }
    assert [result.trials[number].params["width"] for number in result.front] == [6, 5, 1]
    assert (result.best.repeat_scores, result.best.score) == ([18, 36], 27)
    second = torch.load(result.best.folder / "repeats/1/best.pt")["model"]["weight"]
    assert (
        second.tolist() == [[6.0] * 6]
        and "from epoch 2" in (result.best.folder / "repeats/1/log.txt").read_text()
    )
    epochs = [(event["number"], event["repeat"], event["epoch"]) for event in journal(here, "trained")]
    assert len(epochs) == len({*epochs}) and [event["passed"] for event in journal(here, "checked")] == [True]
    assert next(csv.DictReader((newest(here) / "trials.csv").read_text().splitlines()))["seed"] == "0.5"


def test_a_rejection_by_one_rank_of_two_or_by_both_lets_the_sweep_go_on(shared_ray, here, monkeypatch):
    monkeypatch.setattr("tune.backends.ray.dispatcher.SECONDS_TO_LEAVE", 2)
    code = """
        def train(params, trial):
            Path(f"template-{trial.number}-{trial.rank}").write_text(str(os.getppid()))
            if trial.rank in params["ranks"]:
                trial.reject("no")
            for epoch in trial.epochs():
                trial.report({"score": 1})
        """
    params = {"ranks": {"choice": [[0, 1], [1], []]}}
    result = tune.run(
        write_project(
            here, code, params, sampler="grid", trials=3, epochs=1, concurrency=1, resources={"workers": 2}
        )
    )
    assert [trial.status for trial in result.trials] == ["rejected", "rejected", "completed"]
    assert len({(here / f"template-{number}-0").read_text() for number in range(3)}) == 1
