"""The callbacks, with real Lightning and Transformers: first in this process, then in sweeps."""

import json
import signal
from statistics import median

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import tune
from tests.docs.porting import LIGHTNING, TRAINER, edited, write_script
from tests.harness import resume, run_trial
from tests.sweeps import Command, newest, wait_for, write_project
from tune.driver.evaluation import evaluate
from tune.storage.record import Record

pytestmark = pytest.mark.slow

BY_STEPS = 'max_steps=steps, eval_strategy="steps", eval_steps=3'
EPOCHS = "max_epochs=trial.max_epochs"
# The script, its metric, and its optimizer steps in one of the trial's epochs.
KINDS = {
    "lightning": (LIGHTNING.after, "val_loss", 4),
    "lightning by steps": (
        edited(LIGHTNING.after, EPOCHS, "max_steps=99, val_check_interval=3, check_val_every_n_epoch=None"),
        "val_loss",
        3,
    ),
    "lightning, with min_epochs": (
        edited(LIGHTNING.after, EPOCHS, "max_epochs=9, min_epochs=9"),
        "val_loss",
        4,
    ),
    "trainer by steps": (TRAINER.after, "eval_loss", 3),
    "trainer by epochs": (edited(TRAINER.after, BY_STEPS, "num_train_epochs=5"), "eval_loss", 4),
}


@pytest.fixture
def steps():
    taken = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: taken.append(type(optimizer))):
        yield taken


@pytest.mark.parametrize("kind", KINDS)
def test_no_step_is_wasted_or_repeated_and_the_checkpoint_reproduces_its_score(here, steps, capfd, kind):
    code, metric, per_epoch = KINDS[kind]
    script, job = write_script(here, code), {"params": {"lr": 0.01}, "metric": metric, "epochs": 5}

    stopped = run_trial(script, here / "trial", **job, rungs=(2,), continues=False)
    assert (len(stopped.curve(metric)), len(steps)) == (2, 2 * per_epoch)
    rest = resume(script, stopped)
    assert ([done.epoch for done in rest.epochs], len(steps)) == ([3, 4, 5], 5 * per_epoch)
    scored = run_trial(script, here / "trial", **job, checkpoint=rest.path(5), evaluating=True)
    assert (scored.exited.values[metric], len(steps)) == (rest.curve(metric)[-1], 5 * per_epoch)

    assert not stopped.warnings and not rest.warnings
    assert not [
        path
        for path in here.rglob("*")
        if path.is_file() and path.suffix not in (".py", ".pyc", ".pt", ".txt")
    ]
    out, err = capfd.readouterr()
    assert "it/s" not in out + err and "missing keys" not in err


@pytest.mark.parametrize(
    ("code", "metric"),
    [
        (edited(LIGHTNING.after, EPOCHS, "max_epochs=2"), "val_loss"),
        (edited(TRAINER.after, "max_steps=steps", "max_steps=6"), "eval_loss"),
    ],
    ids=["lightning", "trainer"],
)
def test_a_framework_that_ends_first_completes_the_trial(here, code, metric):
    run = run_trial(write_script(here, code), here, {"lr": 0.01}, metric=metric, epochs=9)
    assert [(metric in done.values, done.last) for done in run.epochs] == [(True, False), (True, True)]


def test_lightning_reports_a_validation_only_in_its_own_epoch_and_logs_steps(here):
    code = edited(LIGHTNING.after, EPOCHS, f"{EPOCHS}, check_val_every_n_epoch=2, log_every_n_steps=4")
    code = edited(
        code, "        return loss", "        self.logger.experiment.add_text('a', 'b')\n        return loss"
    )
    run = run_trial(write_script(here, code), here, {"lr": 0.01}, metric="val_loss", epochs=4)
    assert [sorted(done.values) for done in run.epochs] == [["train_loss"], ["train_loss", "val_loss"]] * 2
    assert [point[:2] for point in run.steps] == [("train_loss", step) for step in (3, 7, 11, 15)]


def test_lightning_may_wait_for_a_promotion_only_between_its_epochs(here):
    job = {"metric": "val_loss", "epochs": 5, "rungs": (2, 4), "can_pause": True}
    run = run_trial(write_script(here, KINDS["lightning by steps"][0]), here, {"lr": 0.01}, **job)
    assert [done.epoch for done in run.epochs if done.resumable] == [4]
    assert "no place in the data" in run.warnings[0]


def test_lightning_keeps_a_plateau_scheduler_and_early_stopping_across_a_resume(here):
    code = edited(
        LIGHTNING.after,
        "[torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]",
        "[{'scheduler': torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, 'max', patience=0), "
        "'monitor': 'val_loss'}]",
    )
    stopping = "L.pytorch.callbacks.EarlyStopping('val_loss', min_delta=9, patience=3)"
    script = write_script(here, edited(code, "callbacks=[", f"callbacks=[{stopping}, "))
    job = {"params": {"lr": 0.01}, "metric": "val_loss", "epochs": 9}
    straight = run_trial(script, here / "straight", **job)
    halted = run_trial(script, here / "halted", **job, halt_after=2)
    assert len(straight.epochs) == 4 and straight.checkpoint(4)["optimizer"]["param_groups"][0]["lr"] < 0.01
    assert halted.curve("val_loss") + resume(script, halted).curve("val_loss") == straight.curve("val_loss")


def test_the_trainer_keeps_early_stopping_across_a_resume_and_leaves_mlflow_to_us(here):
    code = edited(TRAINER.after, BY_STEPS, f"{BY_STEPS}, metric_for_best_model='loss', report_to='mlflow'")
    code = edited(code, "callbacks=[", "callbacks=[EarlyStoppingCallback(3, 9), ")
    script = write_script(here, f"from transformers import EarlyStoppingCallback\n{code}")
    halted = run_trial(script, here, {"lr": 0.01}, metric="eval_loss", epochs=9, halt_after=2)
    assert [done.epoch for done in resume(script, halted).epochs] == [3, 4]
    assert not halted.warnings and not (here / "mlflow.db").exists()


def test_a_callback_that_comes_too_late_or_has_other_workers_says_what_to_write(here):
    late = edited(
        TRAINER.after, ", callbacks=[TrialCallback(trial)])", "); trainer.add_callback(TrialCallback(trial))"
    )
    assert (
        "Trainer(callbacks="
        in run_trial(write_script(here, late), here, {"lr": 1}, may_fail=True).exited.error
    )
    alone = edited(
        edited(LIGHTNING.after, ", **trainer_options(trial)", ""),
        "    lr =",
        "    trial.world_size = 2\n    lr =",
    )
    assert (
        "**trainer_options(trial)"
        in run_trial(write_script(here, alone), here, {"lr": 1}, may_fail=True).exited.error
    )


BOTH = """
    import json, psutil, types, with_lightning, with_trainer
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def train(params, trial):
        script, metric = (with_lightning, "val_loss") if params["lightning"] else (with_trainer, "eval_loss")
        report, seen = trial.report, []
        trial.report = lambda values: report({"score": values[metric]})

        def after_step(optimizer, *_):
            seen.append(optimizer.param_groups[0]["params"][0].sum().item())
            while trial.folder.parent.name == "0000" and trial.epoch == 2 and Path("hold").exists():
                Path("held").touch()
                time.sleep(0.1)

        with register_optimizer_step_post_hook(after_step):
            script.train(params, trial)
        with (trial.folder / f"{trial.rank}.jsonl").open("a") as notes:
            print(json.dumps([seen, os.getppid(), psutil.Process().memory_info().rss]), file=notes)
    """


def write_both(folder, lightning, **settings):
    params = {"lr": {"loguniform": [1e-3, 1e-1]}, "lightning": lightning}
    space = write_project(folder, BOTH, params, mode="min", concurrency=1, **settings)
    (folder / "with_lightning.py").write_text(LIGHTNING.after)
    (folder / "with_trainer.py").write_text(TRAINER.after)
    return space


def notes(trial, rank=0):
    return [json.loads(line) for line in (trial.folder / f"files/{rank}.jsonl").read_text().splitlines()]


def assert_reproduced(trial, folder):
    record = Record(folder)
    again = evaluate(record, record.state.trials[trial.number], trial.checkpoint, "cpu")
    assert again["score"] == pytest.approx(trial.score, rel=1e-5)


@pytest.mark.frameworks
@pytest.mark.parametrize(("lightning", "per_epoch"), [(True, 4), (False, 3)])
def test_many_trials_on_one_worker_waste_no_step_and_do_not_grow_it(one_slot, here, lightning, per_epoch):
    result = tune.run(write_both(here, lightning, trials=25, epochs=2, sampler="random", asha={"factor": 9}))
    assert {trial.status for trial in result.trials} == {"stopped", "completed"}
    for trial in result.trials:
        assert sum(len(seen) for seen, _, _ in notes(trial)) == per_epoch * trial.epochs
    _, templates, memory = zip(*(notes(trial)[0] for trial in result.trials), strict=True)
    assert len(set(templates)) == 1 and median(memory[-5:]) - median(memory[5:10]) < 15 * 100_000
    assert_reproduced(result.best, result.folder)


@pytest.mark.frameworks
def test_on_two_workers_a_killed_sweep_resumes_and_the_ranks_share_their_weights(shared_ray, here):
    first = [{"lightning": lightning, "lr": lr} for lr in (0.03, 0.001) for lightning in (True, False)]
    settings = {"trials": 4, "first_trials": first, "resources": {"workers": 2}, "checkpoints": {"keep": 4}}
    write_both(here, {"choice": [True, False]}, **settings, asha={"factor": 2})
    (here / "hold").touch()
    sweep = Command("sweep", "space=space.yaml", cwd=here)
    sweep.wait_until((here / "held").exists)  # trial 0, just after its promotion
    sweep.process.send_signal(signal.SIGKILL)
    wait_for(lambda: not sweep.processes())
    (here / "hold").unlink()

    trials = tune.run(resume="last").trials

    assert {trial.status for trial in trials} == {"stopped", "completed"}
    for trial in trials:
        seen = [[step for note in notes(trial, rank) for step in note[0]] for rank in (0, 1)]
        assert seen[0] == seen[1] and len(seen[0]) == (2 if trial.params["lightning"] else 3) * trial.epochs
        assert torch.load(trial.checkpoint)["trial"]["epoch"] == trial.best_epoch
        assert_reproduced(trial, newest(here))
