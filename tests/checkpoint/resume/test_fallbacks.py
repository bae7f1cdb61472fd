"""Real training: what the resume check costs, and what a sweep does when a resume would not be exact."""

import os
import sys

import pytest
import torch

import tune
from tests.forks import sweep_in_forks
from tests.sweeps import journal, newest, write_project
from tune.storage.record import Record
from tune.storage.reruns import Reruns
from tune.storage.steps import read_steps

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.slow]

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
# It lies in a library's globals, where no variable of the loop leads.
HIDDEN = "torch.calls = getattr(torch, 'calls', 0) + 1; x *= torch.calls"
FALLING = [{"x": x / 10} for x in range(9, 0, -1)]


@pytest.fixture
def sweep(here):
    return lambda code=LOOP, **settings: sweep_in_forks(project(here, code, **settings))


def project(here, code=LOOP, params=None, set_up="", epoch="", end="", **settings):
    code = code.replace("# set-up", set_up).replace("# epoch", epoch).replace("# end", end)
    settings = {"trials": 9, "epochs": 9, "concurrency": 1, "first_trials": FALLING} | settings
    return write_project(here, code, params, **settings)


def extra_epochs(here, result):
    return len((here / "trained").read_text().split()) - sum(trial.epochs for trial in result.trials)


def reruns_of(result):
    reruns = Reruns(Record.as_it_stands(result.folder))
    reruns.refresh()
    return reruns.state.trials


def findings(here):
    return [(event["number"], event["passed"]) for event in journal(here, "checked")]


@pytest.mark.parametrize(
    ("settings", "cost"),
    [
        ({"params": {"x": {"uniform": [0, 1], "default": 0}}, "trials": 10}, 1),
        ({"asha": {"grace": 2}}, 1),
        ({}, 2),
        ({"asha": {"promote": False}}, 0),
    ],
    ids=["baseline", "grace", "no trial goes straight on", "no promotion"],
)
def test_the_check_costs_an_epoch_or_two_and_leaves_no_trace(sweep, here, capfd, settings, cost):
    assert_checked(here, sweep(**settings), {cost}, capfd)


# With several slots, a trial may happen to pass its rung at once.
@pytest.mark.parametrize(
    ("settings", "costs"), [({"concurrency": 3}, {1, 2}), ({"resources": {"workers": 2}}, {2})], ids=str
)
def test_it_costs_no_more_with_several_slots_or_ranks(shared_ray, here, capfd, settings, costs):
    assert_checked(here, tune.run(project(here, **settings)), costs, capfd)


def assert_checked(here, result, costs, capfd):
    assert extra_epochs(here, result) in costs
    assert findings(here) == [(None, True)] * any(costs) and capfd.readouterr().err == ""
    for trial in result.trials:
        assert (trial.folder / "files/trained").read_text().split() == [
            str(n + 1) for n in range(trial.epochs)
        ]
    assert not [p for p in result.folder.rglob("*") if p.name in (".check", "reference.pt", "earlier-files")]


@pytest.mark.parametrize("noise", [1e-6, 1])
def test_training_that_is_not_deterministic_raises_no_alarm(sweep, here, capfd, noise):
    unseeded = f"x += {noise} * torch.tensor([*os.urandom(32)]).view(8, 4) / 255"
    sweep(epoch=unseeded)
    assert findings(here) == [(None, True)] and capfd.readouterr().err == ""


def test_amid_noise_a_lost_counter_is_still_named_once_and_a_resume_remembers(sweep, here, capfd):
    result = sweep(set_up="steps = 0", epoch="steps += 1; x += steps * os.urandom(1)[0] / 255")
    (warning,) = capfd.readouterr().err.splitlines()
    assert "the checkpoint lacks steps" in warning and "checkpoints.trust=true" in warning
    assert "from epoch 2" not in "".join(log.read_text() for log in result.folder.glob("trials/*/log.txt"))
    sweep_in_forks(resume="last", trials=18)
    assert findings(here) == [(0, False)] and capfd.readouterr().err == ""

    (here / "train.py").write_text((here / "train.py").read_text().replace("steps += 1; ", ""))
    sweep_in_forks(resume="last", trials=45, sampler="random")
    assert findings(here) == [(0, False), (None, True)]


def test_the_user_can_vouch_for_the_checkpoint(sweep, here, capfd):
    result = sweep(set_up="steps = 0", epoch="steps += 1", checkpoints={"trust": True})
    assert findings(here) == [] and extra_epochs(here, result) == 0 and capfd.readouterr().err == ""


def test_state_that_no_variable_leads_to_is_found_by_the_measured_check(sweep, here, capfd):
    sweep(epoch=HIDDEN)
    assert findings(here) == [(None, False)] and "epoch 2 gave other weights" in capfd.readouterr().err


def test_ranks_that_keep_different_states_are_found_out(shared_ray, here, capfd):
    own = "rng = torch.Generator().manual_seed(trial.rank); trial.keep(rng=rng)"
    tune.run(
        project(here, set_up=own, epoch="x += torch.rand(8, 4, generator=rng)", resources={"workers": 2})
    )
    assert findings(here) == [(0, False)] and "lacks rng" in capfd.readouterr().err


@pytest.mark.parametrize("lossy", [0, 2])
def test_a_branch_that_loses_state_starts_again_and_the_others_do_not(sweep, here, capfd, lossy):
    epoch = f"n += trial.number == {lossy}; x *= 1 + n; trial.report({{'n': n}})"
    result = sweep(set_up="n = 0", epoch=epoch)
    assert set(findings(here)) == {(None, True), (lossy, False)} and "lacks n" in capfd.readouterr().err
    assert all(n == epoch for epoch, n in result.trials[lossy].curves["n"].items())
    assert any("from epoch 2" in (trial.folder / "log.txt").read_text() for trial in result.trials[1:3])


def test_a_training_that_starts_again_replaces_its_curve_checkpoint_and_files_together(sweep, here):
    noise = (
        "steps += 1; luck = os.urandom(1)[0]; model.bias.data.fill_(luck); model.bias.requires_grad_(False)"
    )
    notes = "trial.report({'luck': luck}); print(luck, file=open(trial.folder / 'luck', 'a'))"
    result = sweep(set_up="steps = 0", epoch=f"{noise}; {notes}; trial.log({{'step': luck}}, epoch)")
    assert journal(here, "replaced")
    for trial in result.trials:
        luck = [*trial.curves["luck"].values()]
        assert [*map(float, (trial.folder / "files/luck").read_text().split())] == luck
        assert [step.value for step in read_steps(trial.folder / "steps.jsonl")[0]] == luck
        assert (
            not trial.checkpoint
            or torch.load(trial.checkpoint)["model"]["bias"] == luck[trial.best_epoch - 1]
        )


@pytest.mark.parametrize("place", ["set_up", "epoch", "end"])
def test_a_promotion_that_fails_trains_again_from_the_start(sweep, here, capfd, place):
    fail = "assert began == 1 or trial.number != 2, 'resumed'"
    result = sweep(LOOP.replace("model = ", "began = trial.epoch; model = ", 1), **{place: fail})
    assert [(trial.status, trial.epochs) for trial in result.trials[:3]] == [
        ("completed", 9),
        ("stopped", 3),
        ("stopped", 3),
    ]
    assert (result.trials[2].folder / "files/trained").read_text().split() == ["1", "2", "3"]
    (warning,) = capfd.readouterr().err.splitlines()
    assert "failed from its checkpoint and passed from the start (AssertionError: resumed)" in warning


def test_a_failure_before_any_parameter_is_read_needs_no_probes(sweep):
    result = sweep(set_up="1 / 0", first_trials=[])
    assert (result.status, [trial.status for trial in result.trials]) == ("failed", ["failed"] * 3)


def test_an_interrupted_trial_that_has_lost_a_counter_starts_again(sweep, here):
    die = once("os._exit(1)", "trial.epoch == 3")
    epoch = f"{die}; steps += 1; x *= steps; trial.report({{'steps': steps}})"
    result = sweep(set_up="steps = 0", epoch=epoch, trials=1, first_trials=[], epochs=4, asha=False)
    assert result.best.curves["steps"] == {1: 1, 2: 2, 3: 3, 4: 4}


ONE_TRIAL = {"trials": 1, "first_trials": [], "epochs": 5, "asha": False}


def once(what, when="epoch == 4"):
    return f"{when} and not Path('once').exists() and (Path('once').touch() or {what})"


@pytest.mark.parametrize(("state", "is_exact", "cost"), [("pass", True, 3), (HIDDEN, False, 7)])
def test_an_interrupted_trial_resumes_only_after_the_measured_check(sweep, here, state, is_exact, cost):
    result = sweep(epoch=f"{once('os._exit(1)')}; {state}", **ONE_TRIAL)
    assert findings(here) == [(None, is_exact)] and extra_epochs(here, result) == 1 + cost
    assert result.best.curves == sweep_in_forks("space.yaml").best.curves


def test_the_check_leaves_the_files_that_a_trial_keeps_outside_its_folder(sweep, here):
    code = """
        import shutil
        import safetensors.torch

        def train(params, trial):
            trial.keep(model=(model := nn.Linear(1, 1)))
            for epoch in trial.epochs():
                %s
                model.bias.data.fill_(epoch)
                if epoch <= 3:  # its best
                    torch.save(epoch, "plain.pt")
                    torch.save(epoch, "partial"), os.replace("partial", "moved.pt")
                    shutil.copyfile("plain.pt", "copied.pt"), Path("text").write_text(str(epoch))
                    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
                    Path("new.pt").unlink(missing_ok=True), torch.save(epoch, "new.pt")
                    shutil.rmtree("best", ignore_errors=True), os.makedirs("best", exist_ok=True)
                    torch.save(epoch, "best/model")
                    if Path("rotated.pt").exists():
                        os.rename("rotated.pt", f"before-{os.getpid()}")
                    torch.save(epoch, "rotated.pt")
                    assert {*map(torch.load, ["best/model", *Path().glob("*.pt")])} == {epoch}
                trial.report({"score": min(epoch, 3)})
            bias = safetensors.torch.load_file("model.safetensors")["bias"].item()
            saved = map(torch.load, ["best/model", *Path().glob("*.pt")])
            assert {bias, int(Path("text").read_text()), *saved} == {3}
        """
    result = sweep(code % once("os._exit(1)"), **ONE_TRIAL)
    assert result.best.status == "completed" and findings(here) == [(None, True)]
    assert "from epoch 4" in (result.best.folder / "log.txt").read_text() and not journal(here, "restarted")


def test_a_loop_that_needs_a_deleted_folder_to_be_gone_starts_again_and_keeps_its_files(sweep, here):
    save = "shutil.rmtree('best', ignore_errors=True), os.mkdir('best'), torch.save(epoch, 'best/model')"
    result = sweep(
        set_up="import shutil", epoch=f"{once('os._exit(1)')}; epoch <= 3 and ({save})", **ONE_TRIAL
    )
    assert (result.best.status, result.best.epochs, torch.load("best/model")) == ("completed", 5, 3)
    assert journal(here, "restarted")


def test_a_trial_of_an_earlier_launch_is_checked_beside_a_new_one(sweep, here, shared_ray):
    stop = once(f"os.kill({os.getpid()}, signal.SIGINT) or time.sleep(60)")
    settings = ONE_TRIAL | {"trials": 2, "sampler": "random"}
    assert sweep(epoch=f"{stop}; {HIDDEN}", **settings).status == "interrupted"
    resumed = [trial.curves for trial in tune.run("space.yaml", resume="last", concurrency=2).trials]
    assert findings(here) == [(None, False)]
    assert resumed == [trial.curves for trial in sweep_in_forks("space.yaml").trials]


def test_an_interrupted_run_of_confirm_is_checked_too(sweep, here):
    die = once("os._exit(1)", "epoch == 4 and trial.seed != 0")
    settings = ONE_TRIAL | {"confirm": {"top": 1, "seeds": 2}, "seed": 0}
    result = sweep(epoch=f"{die}; {HIDDEN}", **settings)
    assert (here / "once").exists() and findings(here) == [(None, False)]
    assert not [*result.folder.rglob(".check")]
    again = sweep_in_forks("space.yaml")
    scores = [[run.score for run in reruns_of(one)] for one in (result, again)]
    assert scores[0] == scores[1] and all(scores[0][:2])


def test_a_trial_that_always_dies_does_not_keep_the_others_from_resuming(sweep, here, capfd):
    epoch = f"epoch == 2 and trial.number == 0 and os._exit(1); {once('os._exit(1)')}"
    result = sweep(epoch=epoch, **ONE_TRIAL | {"trials": 2})
    assert [trial.status for trial in result.trials] == ["failed", "completed"]
    assert findings(here) == [(None, True)] and "from epoch 4" in (result.best.folder / "log.txt").read_text()
    assert "The resume check could not be made with trial 0" in capfd.readouterr().err


def test_launches_that_are_too_short_for_the_check_end_the_sweep_with_advice(sweep, here):
    stop = "epoch == int(Path('last').read_text()) and (os.kill(%d, signal.SIGINT) or time.sleep(60))"
    (here / "last").write_text("4")
    sweep(epoch=stop % os.getpid(), **ONE_TRIAL)
    (here / "last").write_text("2")
    assert [sweep_in_forks(resume="last").status for _ in range(3)] == ["interrupted"] * 2 + ["failed"]
    assert "It waits for the resume check" in journal(here, "closed")[-1]["reason"]
    (here / "last").write_text("9")
    assert sweep_in_forks(resume="last").status == "completed"


def test_an_interrupted_trial_whose_file_is_ahead_of_its_checkpoint_starts_again(sweep, capfd):
    die = once("os._exit(1)", "epoch == 3")
    epoch = f"{die}; trial.report({{'lines': len((trial.folder / 'trained').read_text().split())}})"
    result = sweep(epoch=epoch, trials=1, first_trials=[], epochs=4, asha=False)
    assert result.best.curves["lines"] == {1: 1, 2: 2, 3: 3, 4: 4}
    assert "lacks trial.folder/trained" in capfd.readouterr().err


def test_a_launch_runs_one_version_of_the_code(shared_ray, here):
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
                trial.report({"score": params["x"] * 0, "pid": os.getppid()})
        """
    trials = sweep_in_forks(write_project(here, code, trials=2, concurrency=1)).trials
    assert trials[0].curves == trials[1].curves and capfd.readouterr().err == ""
    for trial in trials:
        assert {path.read_text() for path in trial.folder.glob("files/*")} == {f"trial {trial.number}\n"}
        assert "with no handler" in (trial.folder / "log.txt").read_text()


def test_a_module_that_is_imported_late_and_sets_a_switch_does_so_in_every_trial(here):
    code = """
        def train(params, trial):
            import doubles
            trial.report({"score": torch.empty(1).element_size(), "pid": os.getppid()})
        """
    (here / "doubles.py").write_text("import torch\ntorch.set_default_dtype(torch.float64)")
    first, second = sweep_in_forks(write_project(here, code, trials=2, concurrency=1)).trials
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
    sweep, here, capfd, seeding, warned
):
    settings = {
        "trials": 2,
        "first_trials": [],
        "epochs": 2,
        "asha": False,
        "confirm": {"top": 2, "seeds": 2},
    }
    sweep(set_up=seeding, **settings)
    out, err = capfd.readouterr()
    for text in (out, (newest(here) / "report.md").read_text()):
        assert ("confirm cannot vary it" in text, "Its lead of" in text) == (warned, not warned)
    assert ("set by train.py:10," in out) == warned
    assert ("set by train.py:10," in err) == ("trial.seed" not in seeding)


def test_no_trial_is_stopped_before_it_has_trained(sweep, here):
    warming_up = "if epoch <= 2: trial.report({'score': params['x']}); continue"
    result = sweep(epoch=warming_up, trials=6, first_trials=FALLING[:6], asha={"grace": 1, "factor": 4})
    assert min(trial.epochs for trial in result.trials) == 3
    assert "stopped" in {trial.status for trial in result.trials}


def test_weights_that_never_change_do_not_turn_asha_off(sweep, here, capfd):
    result = sweep(LOOP.replace("optimizer.step()", "pass"))
    assert [trial.epochs for trial in result.trials][::8] == [9, 1]
    assert "never changed in trial 0" in capfd.readouterr().err


def test_a_sweep_leaves_the_callers_process_as_it_was(sweep, here, store):
    import mlflow

    def seen():
        return dict(os.environ), mlflow.get_tracking_uri(), [*sys.argv], [*sys.meta_path]

    before = seen()
    sweep(
        end="import mlflow; mlflow.log_metric('mine', 1)",
        trials=1,
        first_trials=[],
        mlflow={"uri": store},
    )
    assert seen() == before
