"""What scripts do when they run alone."""

import argparse
import contextlib
import os
import pickle
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.docs.porting import write_script
from tests.harness import run_trial
from tests.sweeps import newest, write_project
from tune.check.__main__ import check
from tune.cli.arguments import Args
from tune.config import load_space
from tune.driver.trainable_checks import TrainableChecks
from tune.errors import InputError, SweepError
from tune.evaluate import evaluate_command
from tune.init import init
from tune.train import train as train_command
from tune.trial import caching
from tune.trial.arguments import parse
from tune.worker.shared_saves import AnothersWeights, SharedSaves

TRAIN = "def train(params, trial): trial.report({'score': 1})"


def run_script(folder, code):
    script = write_script(folder, "import argparse, sys, torch\n" + textwrap.dedent(code))
    return run_trial(script, folder, {"lr": 0.1}, may_fail=True)


def make_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch-size", "-b", type=int, default="32")
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--act", choices=["relu", "gelu"], default="relu")
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--no-amp", dest="amp", action="store_false")
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.set_defaults(seed=7)
    command = parser.add_subparsers(dest="command").add_parser("fit")
    command.add_argument("--warmup", type=int, default=5)
    return parser


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, ""),
        ({"batch-size": 64.0, "lr": 1, "amp": True, "sizes": [1, 2]}, "-b 64 --lr 1 --amp --sizes 1 2"),
        (
            {"batch_size": 8, "act": "gelu", "sizes": 3, "lr": 1 / 3},
            f"-b 8 --act gelu --sizes 3 --lr {1 / 3}",
        ),
        ({"command": "fit", "warmup": 9}, "fit --warmup 9"),
    ],
)
def test_args_are_what_the_same_words_on_a_command_line_give(params, words):
    ours, theirs = (
        parse(make_parser(), {"data": "x", **params}),
        make_parser().parse_args(["x", *words.split()]),
    )
    assert {key: repr(value) for key, value in vars(ours).items()} == {
        k: repr(v) for k, v in vars(theirs).items()
    }


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        (
            {"data": "x", "batchsize": 1},
            "params.batchsize: the parser has no such argument. Did you mean batch_size?",
        ),
        ({"data": "x", "act": "gelo"}, "Did you mean gelu?"),
        ({"data": "x", "batch_size": 1.5}, "does not take 1.5"),
        ({"data": "x", "amp": "no"}, "write true or false"),
        ({}, "the parser requires data"),
    ],
)
def test_what_the_parser_does_not_know_is_named(params, advice):
    with pytest.raises(ValueError, match=advice):
        parse(make_parser(), params)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (
            f"p = argparse.ArgumentParser(); p.add_argument('data'); p.parse_args()\n{TRAIN}",
            "script_0.py:2 parses",
        ),
        (f"while True: torch.optim.SGD([torch.ones(1)]).step()\n{TRAIN}", "trains when it is imported"),
        (f"sys.exit(0)\n{TRAIN}", "calls sys.exit when it is imported"),
        ("def train(args, model, loader): ...", "Change it to train(params, trial)"),
        ("def train(trial, params): ...", "Change it to train(params, trial)"),
        ("def train(net, loader): list(loader)", "A trainable is called as train(params, trial)"),
        ("def train(args, trial): args.lr", 'write params["lr"]'),
        ("def train(params, trial): sys.exit(2)", "called sys.exit(2)"),
        ("def train(params, trial): trial.prepare(torch.nn.Linear(1, 1)).module", "trial.unwrap(model)"),
    ],
)
def test_a_mistake_is_named_with_what_to_change(tmp_path, code, advice):
    assert advice in run_script(tmp_path, code).exited.error


def test_a_trial_cannot_be_sent_to_a_spawned_process(tmp_path):
    assert (
        "resources.workers"
        in run_trial(lambda p, trial: pickle.dumps(trial), tmp_path, may_fail=True).exited.error
    )


def test_arguments_parsed_on_import_are_the_defaults_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tune.sweep", "space=lr.yaml"])
    run = run_script(
        tmp_path,
        """
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", default=5)
        parser.add_argument("--seed")
        early, _ = parser.parse_known_args()
        def train(params, trial): trial.report({"early": early.lr, "score": trial.args(parser, seed=1).lr})
        """,
    )
    assert run.epochs[0].values == {"early": 5, "score": 0.1} and not run.exited.unread
    assert "script_0.py:6 parses arguments when it is imported" in run.warnings[0]


def test_a_trial_that_changes_a_default_does_not_change_the_next():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", default=[8])
    parse(parser, {}).sizes.append(9)
    assert parse(parser, {}).sizes == [8]


def test_a_file_that_two_trials_save_gets_a_warning(here):
    def train(params, trial):
        torch.save({}, "snapshot.pt")
        torch.save({}, trial.folder / "own.pt")

    warnings = []
    checks = TrainableChecks(load_space("lr.yaml"), warnings.append)
    for number in (0, 0, 1):
        assert not warnings
        checks.after_attempt(number, [run_trial(train, here / str(number), number=number).exited])
    assert len(warnings) == 1 and "Several trials write snapshot.pt" in warnings[0]


def test_a_trial_may_load_anothers_cache_but_not_its_weights(here, monkeypatch):
    def train(params, trial):
        if not Path("data.pt").exists():
            torch.save({}, "data.pt")
        torch.load("data.pt")
        if Path("snapshot.pt").exists():
            torch.load("snapshot.pt")
        for _ in trial.epochs():
            torch.save({}, "partial.pt")
            Path("partial.pt").rename("snapshot.pt")
            trial.report({"score": len(torch.load("snapshot.pt"))})

    monkeypatch.setattr(caching, "_folder", here)
    first, second = (run_trial(train, here / str(n), number=n, may_fail=True).exited for n in (0, 1))
    assert first.error is None and not first.ends_sweep
    assert "it loads snapshot.pt, which another trial has saved" in second.error and second.ends_sweep


def test_what_a_function_with_no_loop_saves_after_training_is_no_cache(here, monkeypatch):
    def train(params, trial):
        model = nn.Linear(1, 1)
        if Path("best.pt").exists():
            model.load_state_dict(torch.load("best.pt"))
        torch.optim.SGD(model.parameters()).step()
        torch.save(model.state_dict(), "best.pt")
        trial.report({"score": len(torch.load("best.pt"))})

    monkeypatch.setattr(caching, "_folder", here)
    first, second = (run_trial(train, here / str(n), number=n, may_fail=True).exited for n in (0, 1))
    assert first.error is None and "it loads best.pt, which another" in second.error and second.ends_sweep


def test_a_file_that_another_trial_begins_to_overwrite_during_a_load_is_refused(here):
    mine, theirs = (SharedSaves(here / name, name, here, lambda: True) for name in ("mine", "theirs"))
    with mine.saving("best.pt"):
        Path("best.pt").write_text("mine")
    with contextlib.ExitStack() as still_saving, pytest.raises(AnothersWeights), mine.loading("best.pt"):
        still_saving.enter_context(theirs.saving("best.pt"))


def test_exit_0_completes_the_trial_with_its_checkpoint(tmp_path):
    def train(params, trial):
        trial.keep(model=nn.Linear(1, 1))
        for epoch in trial.epochs():
            trial.report({"score": epoch})
            if epoch == 2:
                sys.exit(0)

    assert [(done.checkpoint, done.last) for done in run_trial(train, tmp_path).epochs] == [
        (True, False),
        (True, True),
    ]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.width, self.head = 3, nn.Linear(1, 1)

    def forward(self, x):
        return self.head(x)

    def predict(self, x):
        return torch.distributions.Bernoulli(logits=self.head(x))


def with_its_own_group(params, trial):
    dist.init_process_group("nccl", init_method="env://")
    assert int(os.environ["WORLD_SIZE"]) > int(os.environ["LOCAL_RANK"])
    model = nn.parallel.DistributedDataParallel(Net())
    for _ in trial.epochs():
        model(torch.ones(1)).backward()
        trial.report({"score": dist.get_world_size()})
    dist.destroy_process_group()
    assert dist.is_initialized()


def test_a_scripts_own_process_group_is_harmless_alone(tmp_path):
    assert run_trial(with_its_own_group, tmp_path).curve("score") == [1] * 3


def test_a_group_that_is_started_on_import_is_there_for_the_trial(tmp_path):
    code = "import torch.distributed as dist; dist.init_process_group('nccl')\n"
    run = run_script(tmp_path, code + TRAIN.replace("1", "dist.get_world_size()"))
    assert run.curve("score") == [1]


LIKE_NANOGPT = """
    def choose_device():
        if int(os.environ.get("RANK", -1)) != -1 and not Path("has-a-gpu").exists():
            torch.cuda.set_device(f"cuda:{os.environ['LOCAL_RANK']}")

    choose_device()

    def train(params, trial):
        choose_device()
        trial.keep(model=nn.Linear(1, 1))
        for _ in trial.epochs():
            trial.report({"score": 1})
        if trial.evaluating:
            trial.report({"score": 1})
    """


@pytest.mark.skipif(torch.cuda.is_available(), reason="its CUDA path works here")
def test_a_script_that_turns_to_cuda_under_torchrun_is_told_the_way_out_by_each_command(here, capfd):
    write_project(here, LIKE_NANOGPT, epochs=1)
    space, evaluation = "space=space.yaml", partial(evaluated, here)
    assert "`torchrun: false`" in run_trial(str(here / "train.py"), here, may_fail=True).exited.error
    assert check(Args([space, "run=true"])) != 0 and "`torchrun: false`" in capfd.readouterr().out
    assert check(Args([space, "run=true", "torchrun=false"])) == 0
    with pytest.raises(Exception, match="`torchrun: false`"):
        train_command(Args([space]))
    assert train_command(Args([space, "torchrun=false"])) == 0 and evaluation() == 0

    # Trained on a machine with a GPU, and evaluated on one without.
    (here / "has-a-gpu").touch()
    assert train_command(Args([space])) == 0
    (here / "has-a-gpu").unlink()
    with pytest.raises(SweepError, match="torchrun=false"):
        evaluation()
    assert evaluation("torchrun=false") == 0


def evaluated(here, *words):
    return evaluate_command(Args([f"sweep={newest(here)}", *words]))


def test_a_script_that_needs_the_variables_is_told_what_has_unset_them(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "1")
    run = run_trial(with_its_own_group, tmp_path, may_fail=True, torchrun=False)
    assert "`torchrun: false` leaves WORLD_SIZE unset" in run.exited.error and os.environ["WORLD_SIZE"] == "1"


@pytest.mark.slow
def test_on_two_ranks_the_group_stays_and_the_wrapper_shows_what_is_safe(tmp_path):
    def train(params, trial):
        with_its_own_group(params, trial)
        model = trial.prepare(Net())
        with torch.no_grad():
            assert model.predict(torch.ones(1)).mean.shape == (1,)
        model.width *= 2
        assert trial.unwrap(model).width == 6
        with pytest.raises(RuntimeError, match=r"model.predict\(\) bypasses DDP"):
            model.predict(torch.ones(1))
        with pytest.raises(AttributeError, match=r"trial.unwrap\(model\).head"):
            _ = model.head

    # Several workers have torchrun's variables in any case.
    assert run_trial(train, tmp_path, workers=2, torchrun=False).curve("score") == [2] * 3


def test_init_writes_a_project_that_learns_and_never_overwrites(here):
    assert init(Args([])) == 0
    space = load_space("space.yaml")
    run = run_trial(
        space.trainable, here / "trial", space.params.defaults() | {"lr": 0.03}, metric=space.metric, epochs=9
    )
    assert not space.warnings and not run.warnings and max(run.curve(space.metric)) > 0.9

    (here / "train.py").unlink()
    (here / "space.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"already has space.yaml, so nothing was written"):
        init(Args([]))
    assert (here / "space.yaml").read_text() == "mine" and not (here / "train.py").exists()
