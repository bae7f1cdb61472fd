"""Real sweeps, on real TorchTrainers."""

import json
import re
import subprocess
import sys
import time

import psutil
import pytest
import torch

import tune
from tests.sweeps import Command, journal, newest, wait_for, write_project

pytestmark = pytest.mark.usefixtures("here")


def kinds(*names):
    return {"params": {"kind": {"choice": list(names)}}, "sampler": "grid", "trials": len(names)}


def seen(trial, name):
    return [*trial.curves[name].values()]


def test_trials_share_warm_torch_trainers_and_stop_at_the_verdict(shared_ray, here, capfd):
    folder = here / "my project"
    long_names = {f"group/{'long' * 30}{i}": {"int": [1, 9]} for i in range(30)}
    space = write_project(
        folder,
        """
        import enum, ray.train
        from beside import read

        Names = enum.StrEnum("Names", ["pid"])

        def train(params, trial):
            print("hello from", trial.number)
            os.system("echo and from a child >&2")
            assert ray.train.get_context().get_world_size() == 1 and torch.distributed.is_initialized()
            assert sys.argv[1:] == [] and all(params[key] for key in params if key != "unused")
            loader = torch.utils.data.DataLoader(range(4), num_workers=2, persistent_workers=True,
                                                 collate_fn=lambda _: os.getpid())
            try:
                for epoch in trial.epochs():
                    with (trial.folder / "trained").open("a") as trained:
                        print(epoch, *set(loader), file=trained)
                    trial.report({"score": params["x"] * read(), Names.pid: os.getppid()})
            finally:
                (trial.folder / "finally").touch()
        """,
        {"x": {"uniform": [0, 1]}, "unused": {"int": [1, 9]}, **long_names},
        trials=10, epochs=4, concurrency=2,
    )  # fmt: skip
    (folder / "beside.py").write_text("def read(): return float(open('data/x.csv').read())")
    (here / "data").mkdir()
    (here / "data" / "x.csv").write_text("2")

    result = tune.run(space)

    out, err = capfd.readouterr()
    assert {trial.status for trial in result.trials} == {"completed", "stopped"}
    assert result.best.score == max(2 * trial.params["x"] for trial in result.trials)
    assert len({pid for trial in result.trials for pid in seen(trial, "pid")}) <= 2
    for trial in result.trials:
        assert trial.folder.name == f"{trial.number:04d}"
        trained = [line.split() for line in (trial.folder / "files" / "trained").read_text().splitlines()]
        assert len(trained) == trial.epochs and (trial.folder / "files" / "finally").exists()
        assert not any(psutil.pid_exists(int(pid)) for pid in trained[0][1:])
        log = (trial.folder / "log.txt").read_text()
        assert log.count("hello from") == 1 and f"hello from {trial.number}\nand from a child" in log
        assert len((trial.folder / "metrics.jsonl").read_text().splitlines()) == trial.epochs
    assert err == (
        "Warning: The trainable keeps no checkpoint, so ASHA stops trials and promotes none later. "
        "Give trial.keep the whole training state, or write asha.promote=false.\n"
        "Warning: params.unused is searched, but the loop never reads it.\n"
    )
    assert "hello" not in out and "ray." not in out.lower() and "\x1b" not in out
    assert out.count("] trial ") == 10


def test_eight_slots_run_side_by_side_with_their_own_threads(shared_ray, here):
    code = """
        def train(params, trial):
            Path(f"started-{trial.number}").touch()
            while len(list(Path().glob("started-*"))) < params["slots"]:
                time.sleep(0.1)
            trial.report({"score": params["x"], "threads": torch.get_num_threads()})
        """
    for slots, cpus in ((8, 1), (2, 4)):
        params = {"x": {"uniform": [0, 1]}, "slots": slots}
        space = write_project(here, code, params, trials=slots, limits={"trial_time": "5m"})
        result = tune.run(space, resources={"cpus": cpus})
        assert [seen(trial, "threads") for trial in result.trials] == [[cpus]] * slots
        for marker in here.glob("started-*"):
            marker.unlink()


def test_a_trial_has_the_same_curve_on_a_warm_worker_in_a_second_sweep_and_alone(shared_ray, here):
    settings = {"trials": 5, "epochs": 3, "concurrency": 1, "mlflow": False}
    first, second = tune.run("lr.yaml", **settings), tune.run("lr.yaml", **settings)
    assert [(t.params, t.status, t.curves) for t in first.trials] == [
        (t.params, t.status, t.curves) for t in second.trials
    ]
    Command("train", f"sweep={first.folder}", "trial=4", "output=alone", cwd=here).finish()
    alone = tune.load(next(here.glob("alone/lr/*"))).trials[0]
    for name, curve in first.trials[4].curves.items():
        assert curve.items() <= alone.curves[name].items()


def test_two_workers_are_real_ddp_and_survive_each_others_faults(shared_ray, here):
    space = write_project(
        here,
        """
        def train(params, trial):
            model = trial.prepare(nn.Linear(1, 1))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            trial.keep(model=model, optimizer=optimizer)
            loader = trial.shard(torch.utils.data.DataLoader(torch.arange(8.0)[:, None], 2, shuffle=True))
            for epoch in trial.epochs():
                if epoch == 2 and trial.rank == 1:
                    if params["kind"] == "raises":
                        raise ValueError("rank 1 is unhappy")
                    if params["kind"] == "hangs":
                        time.sleep(3600)
                    if params["kind"] == "dies once" and not Path("died").exists():
                        Path("died").touch()
                        os.kill(os.getpid(), signal.SIGKILL)
                rows = []
                for batch in loader:
                    optimizer.zero_grad()
                    model(batch).square().mean().backward()
                    optimizer.step()
                    rows += batch.flatten().tolist()
                trial.report({"score": 1, "pid": os.getpid()})
            weights = trial.unwrap(model).state_dict()
            backend = torch.distributed.get_backend()[:]
            torch.save((rows, weights, backend), trial.folder / f"{trial.rank}.rank")
        """,
        **kinds("raises", "hangs", "dies once", "fine"),
        resources={"workers": 2}, concurrency=2, limits={"trial_time": "10s"},
    )  # fmt: skip
    raises, hangs, died, fine = tune.run(space).trials
    assert (raises.status, raises.error) == ("failed", "ValueError: rank 1 is unhappy")
    assert (hangs.status, hangs.epochs) == ("failed", 1) and "limits.trial_time" in hangs.error
    stacks = (hangs.folder / "log.txt").read_text()
    assert 'train.py", line 16 in train\n' in stacks and 'train.py", line 23 in train\n' in stacks
    assert (died.status, died.epochs, len(set(seen(died, "pid")))) == ("completed", 3, 2)
    assert {event["slot"] for event in journal(here, "started")} == {0, 1}
    (rows0, weights0, backend), (rows1, weights1, _) = (
        torch.load(fine.folder / f"files/{r}.rank") for r in (0, 1)
    )
    assert backend == "gloo" and len(rows0) == len(rows1) and sorted(rows0 + rows1) == list(range(8))
    torch.testing.assert_close(weights0, weights1, rtol=0, atol=0)
    torch.testing.assert_close(torch.load(died.folder / "files/1.rank")[1], weights0, rtol=0, atol=0)


def test_faults_in_one_trial_do_not_reach_the_next(shared_ray, here):
    space = write_project(
        here,
        """
        import ctypes

        def train(params, trial):
            kind = params["kind"]
            for epoch in trial.epochs():
                if epoch == 2:
                    if kind == "raises":
                        raise KeyError("oops")
                    if kind == "exits":
                        sys.exit(3)
                    if kind == "out of memory":
                        torch.empty(2**60, dtype=torch.uint8)
                    if kind == "segfaults":
                        ctypes.string_at(0)
                trial.report({"score": float("nan") if kind == "diverges" else 1, "pid": os.getpid()})
        """,
        **kinds("raises", "exits", "out of memory", "diverges", "fine", "segfaults", "also fine"),
        concurrency=1,
    )
    trials = tune.run(space).trials
    assert [t.status for t in trials] == [*["failed"] * 3, "diverged", "completed", "failed", "completed"]
    assert 'raise KeyError("oops")' in (trials[0].folder / "log.txt").read_text()
    assert "sys.exit(3)" in trials[1].error and "can't allocate memory" in trials[2].error
    starts = [event["number"] for event in journal(here, "started")]
    assert [starts.count(number) for number in range(5)] == [1] * 5
    assert {event["slot"] for event in journal(here, "started")} == {0}
    assert "a worker died" in trials[5].error and trials[5].epochs == 1
    assert sum(event["number"] == 5 for event in journal(here, "started")) == 3

    import ray

    wait_for(lambda: ray.available_resources().get("CPU") == 8)


@pytest.mark.parametrize("warm", [True, False])
def test_it_is_ray_trains_loop_and_only_a_cold_one_can_call_ray(shared_ray, here, warm):
    code = """
        import ray, ray.train.torch

        def train(params, trial):
            context = ray.train.get_context()
            assert (context.get_world_rank(), context.get_local_rank()) == (trial.rank, trial.rank)
            assert (context.get_world_size(), context.get_local_world_size()) == (2, 2)
            assert ray.train.torch.get_devices() == [ray.train.torch.get_device()] == [trial.device]
            model = ray.train.torch.prepare_model(nn.Linear(1, 1))
            assert isinstance(model, nn.parallel.DistributedDataParallel)
            rows = [*ray.train.torch.prepare_data_loader(torch.utils.data.DataLoader(range(4)))]
            assert rows == [trial.rank, trial.rank + 2] and hash("label") == params["hash"]
            if params["kind"] == "calls ray":
                alive = ray._private.state.actors(actor_state_name="ALIVE") if ray.get(ray.put(1)) else {}
                new = [actor for actor in alive.values() if actor["StartTime"] / 1000 > params["began"]]
                (trial.folder / "actors").write_text(str([actor["ActorClassName"] for actor in new]))
            trial.report({"score": 1, "trainer": int(context.get_experiment_name().split("-")[1])})
        """
    label = subprocess.check_output(
        [sys.executable, "-c", "print(hash('label'))"], env={"PYTHONHASHSEED": "0"}
    )
    space = write_project(here, code, **kinds("asks", "calls ray"), concurrency=1, resources={"workers": 2})
    # Other tests may have left actors in this Ray.
    asks, calls = tune.run(
        space, warm=warm, **{"params.hash": int(label), "params.began": time.time()}
    ).trials
    assert asks.status == "completed", asks.error
    if warm:
        assert "write `warm: false`" in calls.error
    else:
        assert seen(asks, "trainer") + seen(calls, "trainer") == [0, 1]
        actors = (calls.folder / "files" / "actors").read_text()
        assert "TrainController" in actors and not re.search("Dataset|Cleaner|Coordinator|Bridge", actors)


def test_a_time_limit_ends_in_order_and_a_broken_resume_loses_nothing(shared_ray, here):
    code = """
        def train(params, trial):
            Path("needed").read_text()
            trial.keep(model=nn.Linear(1, 1))
            for epoch in trial.epochs():
                time.sleep(0 if Path("hurry").exists() else 0.2)
                trial.report({"score": params["x"]})
        """
    (here / "needed").touch()
    space = write_project(
        here, code, trials=None, epochs=300, asha=False, concurrency=1, limits={"time": "1s"}
    )
    first = tune.run(space)
    assert (first.status, [trial.status for trial in first.trials]) == ("completed", ["interrupted"])
    assert first.best.checkpoint.exists()

    (here / "needed").unlink()
    broken = tune.run(resume="last", trials=1, limits={"time": "1h"})
    assert (broken.status, broken.best.status, broken.best.epochs) == (
        "failed",
        "interrupted",
        first.best.epochs,
    )

    (here / "needed").touch()
    (here / "hurry").touch()
    assert tune.run(resume="last").best.epochs == 300
    assert f"from epoch {first.best.epochs + 1}:" in (first.best.folder / "log.txt").read_text()
    assert json.loads((first.folder / "summary.json").read_text())["status"] == "completed"


def test_a_trial_too_large_for_the_cluster_is_refused_and_leaves_no_folder(shared_ray, here):
    with pytest.raises(tune.InputError, match="a trial needs 9 CPUs, but the cluster's nodes have 8 CPUs"):
        tune.run("lr.yaml", mlflow=False, **{"resources.cpus": 9, "resources.gpus": 0})
    assert not list(here.glob("sweeps/*/*"))


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [1, 2])
def test_digits_train_on_gpus(here, workers):
    if torch.cuda.device_count() < workers:
        pytest.skip(f"needs {workers} GPUs")
    words = ["space=lr.yaml", "trials=4", "mlflow=false", f"resources.workers={workers}"]
    assert "and 1 GPU" in Command("sweep", *words, cwd=here).finish().output
    best = tune.load(next(here.glob("sweeps/lr/*"))).best
    assert best.score > 0.9
    assert all(tensor.device.type == "cpu" for tensor in torch.load(best.checkpoint)["model"].values())


def test_the_built_in_loop_imports_and_loads_its_data_once(shared_ray, here, capfd):
    (here / "mine.py").write_text(
        "import torch, tune\n"
        "def note(text): print(text, file=open('notes', 'a'))\n"
        "note('imported')\n"
        "@tune.cache\n"
        "def rows():\n"
        "    note('loaded')\n"
        "    return dict.fromkeys(('train', 'val'), torch.utils.data.TensorDataset(*torch.randn(2, 8, 1)))\n"
    )
    model, optimizer = {"type": "Linear", "args": [1, 1]}, {"type": "SGD", "lr": {"uniform": [0.01, 0.1]}}
    params = {"data": "mine.rows", "model": model, "criterion": "MSELoss", "optimizer": optimizer}
    space = {"trainable": "tune.fit", "metric": "val/loss", "mode": "min", "params": params}
    result = tune.run(space, trials=4, epochs=3, concurrency=1, mlflow=False)
    assert (here / "notes").read_text().split() == ["imported", "loaded"] and capfd.readouterr().err == ""
    assert result.best.epochs == 3


@pytest.mark.fresh
def test_sets_have_one_order_in_a_sweep_its_resume_a_single_run_and_an_evaluation(shared_ray, here):
    code = """
        def train(params, trial):
            trial.keep(model=nn.Linear(1, 1))
            for _ in [0] if trial.evaluating else trial.epochs():
                trial.report({"score": hash("label") % 99991})
        """
    write_project(here, code, trials=1, epochs=1)
    Command("sweep", "space=space.yaml", cwd=here, env={"PYTHONHASHSEED": "7"}).finish()
    tune.run(resume="last", trials=2, warm=False)
    (score,) = {trial.score for trial in tune.load(newest(here)).trials}
    assert (
        json.loads(Command("evaluate", "sweep=last", "json=true", cwd=here).finish().output.splitlines()[-1])[
            "score"
        ]
        == score
    )
    for number, words in enumerate((["sweep=last", "test=true"], ["space=space.yaml"])):
        Command("train", *words, f"name=alone{number}", cwd=here).finish()
    seven, default = (tune.load(path).best.score for path in sorted(here.glob("sweeps/alone*/*")))
    code, env = "print(hash('label') % 99991)", {"PYTHONHASHSEED": "0"}
    assert seven == score != default == int(subprocess.check_output([sys.executable, "-c", code], env=env))
