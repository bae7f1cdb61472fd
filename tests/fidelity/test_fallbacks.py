"""Real sweeps: what the checks cost, and what a sweep does when a shortcut fails."""

import os
import sys
from collections import Counter

import pytest

import tune
from tests.sweeps import journal, newest, write_project

pytestmark = pytest.mark.usefixtures("shared_ray", "here")

LOOP = """
    def train(params, trial):
        model = trial.prepare(nn.Linear(4, 1))
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        trial.keep(model=model, optimizer=optimizer)
        # set-up
        for epoch in trial.epochs():
            if trial.rank == 0:
                with open("trained", "a") as everywhere, open(trial.folder / "trained", "a") as own:
                    print(trial.number, file=everywhere), print(epoch, file=own)
            x = torch.randn(8, 4)
            # epoch
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            trial.report({"score": params["x"] - trial.unwrap(model).weight.abs().sum() / 1000})
        # end
    """
FALLING = [{"x": x / 10} for x in range(9, 0, -1)]


def sweep(here, code=LOOP, params=None, set_up="", epoch="", end="", **settings):
    code = code.replace("# set-up", set_up).replace("# epoch", epoch).replace("# end", end)
    settings = {"trials": 9, "epochs": 9, "concurrency": 1, "first_trials": FALLING} | settings
    return tune.run(write_project(here, code, params, **settings))


def extra_epochs(here, result):
    return len((here / "trained").read_text().split()) - sum(trial.epochs for trial in result.trials)


def findings(here):
    return [(event["shortcut"], event["passed"]) for event in journal(here, "checked")]


@pytest.mark.parametrize(
    ("settings", "cost"),
    [
        ({"params": {"x": {"uniform": [0, 1], "default": 0}}, "trials": 10}, 1),
        ({"asha": {"grace": 2}}, 1),
        ({}, 2),
        ({"concurrency": 3}, 2),
        ({"resources": {"workers": 2}}, 2),
        ({"asha": {"promote": False}}, 0),
    ],
    ids=["baseline", "grace", "no trial goes straight on", "three slots", "two ranks", "no promotion"],
)
def test_the_check_costs_an_epoch_or_two_and_leaves_no_trace(here, capfd, settings, cost):
    result = sweep(here, **settings)
    # With several slots, a trial may happen to pass its rung at once.
    assert extra_epochs(here, result) in ({1, 2} if "concurrency" in settings else {cost})
    assert findings(here) == [("resume", True)] * bool(cost) and capfd.readouterr().err == ""
    for trial in result.trials:
        assert (trial.folder / "files/trained").read_text().split() == [
            str(n + 1) for n in range(trial.epochs)
        ]
    assert not [p for p in result.folder.rglob("*") if p.name in (".check", "reference.pt", "earlier-files")]


@pytest.mark.parametrize("noise", [1e-6, 1])
def test_training_that_is_not_deterministic_raises_no_alarm(here, capfd, noise):
    unseeded = f"x += {noise} * torch.tensor([*os.urandom(32)]).view(8, 4) / 255"
    sweep(here, epoch=unseeded)
    assert findings(here) == [("resume", True)] and capfd.readouterr().err == ""


def test_amid_noise_a_lost_counter_is_still_named_once_and_a_resume_remembers(here, capfd):
    lossy = {"set_up": "steps = 0", "epoch": "steps += 1; x += steps * os.urandom(1)[0] / 255"}
    sweep(here, **lossy)
    (warning,) = capfd.readouterr().err.splitlines()
    assert "the checkpoint lacks steps" in warning and "train again from the start" in warning
    tune.run(resume="last", trials=18)
    assert findings(here) == [("resume", False)] and capfd.readouterr().err == ""

    (here / "train.py").write_text((here / "train.py").read_text().replace("steps * ", ""))
    tune.run(resume="last", trials=45, sampler="random")
    assert findings(here) == [("resume", False), ("resume", True)]


def test_ranks_that_keep_different_states_are_found_out(here):
    own = "rng = torch.Generator().manual_seed(trial.rank); trial.keep(rng=rng)"
    sweep(here, set_up=own, epoch="x += torch.rand(8, 4, generator=rng)", resources={"workers": 2})
    assert findings(here) == [("resume", False)]


def test_a_branch_that_the_check_did_not_take_is_caught_at_its_own_promotion(here, capfd):
    result = sweep(here, set_up="n = 0", epoch="n += trial.number == 2; x *= 1 + n; trial.report({'n': n})")
    assert findings(here) == [("resume", True), ("resume", False)]
    assert result.trials[2].curves["n"] == {1: 1, 2: 2, 3: 3} and "lacks n" in capfd.readouterr().err


@pytest.mark.parametrize("place", ["set_up", "epoch", "end"])
def test_a_promotion_that_fails_trains_again_from_the_start(here, capfd, place):
    fail = "assert began == 1 or trial.number != 2, 'resumed'"
    result = sweep(here, LOOP.replace("model = ", "began = trial.epoch; model = ", 1), **{place: fail})
    assert [(trial.status, trial.epochs) for trial in result.trials[:3]] == [
        ("completed", 9),
        ("stopped", 3),
        ("stopped", 3),
    ]
    assert (result.trials[2].folder / "files/trained").read_text().split() == ["1", "2", "3"]
    (warning,) = capfd.readouterr().err.splitlines()
    assert "failed from its checkpoint and passed from the start (AssertionError: resumed)" in warning


@pytest.mark.parametrize("place", ["set_up", "end"])
def test_a_failure_that_a_fresh_worker_cures_ends_the_reuse_of_workers(here, capfd, place):
    once = {place: "torch.set_num_interop_threads(1)"}
    result = sweep(here, **once, trials=4, first_trials=[], epochs=2, asha=False, concurrency=2)
    assert [(trial.status, trial.epochs) for trial in result.trials] == [("completed", 2)] * 4
    (warning,) = capfd.readouterr().err.splitlines()
    assert "passed in a fresh one" in warning and "cannot set number of interop threads" in warning
    assert findings(here) == [("warm", False)]


def test_a_failure_of_the_trials_own_is_tried_again_only_the_first_time(here, capfd):
    result = sweep(here, epoch="1 / (trial.number % 2 == 0)", trials=6, first_trials=[], epochs=1)
    assert [trial.status for trial in result.trials] == ["completed", "failed"] * 3
    assert Counter(event["number"] for event in journal(here, "started")) == {
        0: 1,
        1: 2,
        2: 1,
        3: 1,
        4: 1,
        5: 1,
    }
    assert findings(here) == [] and capfd.readouterr().err == ""


def test_an_interrupted_trial_that_has_lost_a_counter_starts_again(here):
    die = "trial.epoch == 3 and not Path('died').exists() and (Path('died').touch() or os._exit(1))"
    epoch = f"{die}; steps += 1; x *= steps; trial.report({{'steps': steps}})"
    result = sweep(here, set_up="steps = 0", epoch=epoch, trials=1, first_trials=[], epochs=4, asha=False)
    assert result.best.curves["steps"] == {1: 1, 2: 2, 3: 3, 4: 4}


def test_a_launch_runs_one_version_of_the_code(here):
    code = """
        import inspect, early
        VERSION = 1

        def train(params, trial):
            trial.keep(model=nn.Linear(1, 1))
            for epoch in trial.epochs():
                if epoch == 2 and Path("early.py").exists():
                    for name in ("train.py", "parts/late.py"):
                        text = Path(name).read_text()
                        Path(name).write_text(text.replace("VERSION = " + "1", "VERSION = 20"))
                    Path("early.py").unlink()
                    os._exit(1)
                late = __import__("parts.late").late.VERSION if epoch > 1 else 1
                assert "\\nVERSION = " + "1" in inspect.getsource(sys.modules[__name__])
                in_place = Path(__file__).parent == Path.cwd()
                trial.report({"score": VERSION * early.VERSION * late, "here": in_place})
        """
    (here / "parts").mkdir()
    for name in ("early.py", "parts/late.py"):
        (here / name).write_text("VERSION = 1")
    result = tune.run(write_project(here, code, trials=1))
    assert len(journal(here, "started")) == 2 and "VERSION = 20" in (here / "parts/late.py").read_text()
    assert result.best.curves == {"score": {1: 1, 2: 1, 3: 1}, "here": {1: 1, 2: 1, 3: 1}}


def test_logging_and_signals_work_in_a_worker_as_in_a_script(here, capfd):
    code = """
        import logging
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)

        def too_slow(*_):
            raise TimeoutError

        def train(params, trial):
            logging.getLogger("bare").warning("with no handler")
            logging.basicConfig(filename=trial.folder / "run.log", level=logging.INFO, format="%(message)s")
            logging.getLogger("mine").addHandler(logging.FileHandler(trial.folder / "mine.log"))
            logging.getLogger("mine").info("trial %d", trial.number)
            os.kill(os.getpid(), signal.SIGUSR2)
            assert signal.signal(signal.SIGALRM, too_slow) == signal.SIG_DFL
            signal.alarm(1)
            try:
                for _ in range(600):
                    time.sleep(0.1)
            except TimeoutError:
                trial.report({"score": params["x"] * 0, "pid": os.getpid()})
        """
    trials = tune.run(write_project(here, code, trials=2, concurrency=1)).trials
    assert trials[0].curves == trials[1].curves and capfd.readouterr().err == ""
    for trial in trials:
        assert {path.read_text() for path in trial.folder.glob("files/*")} == {f"trial {trial.number}\n"}
        assert "with no handler" in (trial.folder / "log.txt").read_text()


def test_a_module_that_is_imported_late_and_sets_a_switch_does_so_in_every_trial(here):
    code = """
        def train(params, trial):
            import doubles
            trial.report({"score": torch.empty(1).element_size(), "pid": os.getpid()})
        """
    (here / "doubles.py").write_text("import torch\ntorch.set_default_dtype(torch.float64)")
    first, second = tune.run(write_project(here, code, trials=2, concurrency=1)).trials
    assert first.curves == second.curves and first.score == 8


@pytest.mark.parametrize(
    ("seeding", "warned"),
    [
        ("torch.manual_seed(1)", True),
        ("torch.manual_seed(trial.seed % 1)", True),
        ("torch.manual_seed(trial.seed + 1)", False),
    ],
)
def test_confirm_names_a_seed_that_it_cannot_vary_and_claims_nothing_of_the_noise(
    here, capfd, seeding, warned
):
    settings = {
        "trials": 2,
        "first_trials": [],
        "epochs": 2,
        "asha": False,
        "confirm": {"top": 2, "seeds": 2},
    }
    sweep(here, set_up=seeding, **settings)
    out, err = capfd.readouterr()
    for text in (out, (newest(here) / "report.md").read_text()):
        assert ("confirm cannot vary it" in text, "Its lead of" in text) == (warned, not warned)
    assert ("set by train.py:10," in out) == warned
    assert ("set by train.py:10," in err) == ("trial.seed" not in seeding)


def test_no_trial_is_stopped_before_it_has_trained(here):
    warming_up = "if epoch <= 2: trial.report({'score': params['x']}); continue"
    result = sweep(here, epoch=warming_up, trials=6, first_trials=FALLING[:6], asha={"grace": 1, "factor": 4})
    assert min(trial.epochs for trial in result.trials) == 3
    assert "stopped" in {trial.status for trial in result.trials}


def test_weights_that_never_change_do_not_turn_asha_off(here, capfd):
    result = sweep(here, LOOP.replace("optimizer.step()", "pass"))
    assert [trial.epochs for trial in result.trials][::8] == [9, 1]
    assert "never changed in trial 0" in capfd.readouterr().err


def test_a_sweep_leaves_the_callers_process_as_it_was(here, store):
    import mlflow

    def seen():
        return dict(os.environ), mlflow.get_tracking_uri(), [*sys.argv], [*sys.meta_path]

    before = seen()
    sweep(
        here,
        end="import mlflow; mlflow.log_metric('mine', 1)",
        trials=1,
        first_trials=[],
        mlflow={"uri": store},
    )
    assert seen() == before
