"""tune.train, tune.evaluate and bad words, as a user types them."""

import json
import subprocess
import sys

import pytest
import torch

import tune
from tests.sweeps import Command, newest, simulate, summary, write_project
from tune.cli.arguments import Args
from tune.cli.single_run import single_request

COUNTING = """
    def train(params, trial):
        model = nn.Linear(1, 1, bias=False)
        trial.keep(model=model)
        print("my own print")
        for epoch in trial.epochs():
            if epoch == 3 and not Path("mended").exists():
                raise RuntimeError("a slip")
            model.weight.data.fill_(epoch)
            trial.save("last")
            if params["validate"]:
                trial.report({"score": -abs(epoch - 2)})
        if trial.evaluating:
            trial.report({"val/weight": model.weight, "test/weight": -model.weight})
    """


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep", "space= is missing"),
        ("sweep lr.yaml", "write space=lr.yaml"),
        ("sweep --trials=3", "as in trials=3"),
        ("sweep space=lr.yaml trails=3", "trials"),
        ("sweep resume=last", "There is nothing to resume"),
        ("sweep resume=.", "is not a sweep's folder"),
        ("sweep space=lr.yaml output=/dev/null/x", "output: cannot write in"),
        ("train space=lr.yaml trial=3", "needs sweep=FOLDER"),
        ("evaluate sweep=. chekpoint=last", "Did you mean checkpoint?"),
        ("report", "sweep= is missing"),
    ],
)
def test_bad_input_exits_2_before_ray_or_torch_load(here, words, message):
    name, *rest = words.split()
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", f"tune.{name}", *rest], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 2 and message in run.stderr and "Traceback" not in run.stderr
    assert "tune.cli.arguments" in imported and not imported & {"ray", "torch", "mlflow"}
    assert not list(here.iterdir())


@pytest.mark.slow
def test_one_run_raises_into_the_debugger_resumes_and_is_evaluated(here):
    write_project(here, COUNTING, {"validate": {"choice": [True, False]}}, epochs=4)
    debugged = subprocess.run(
        [sys.executable, "-m", "pdb", "-c", "continue", "-m", "tune.train", "space=space.yaml"],
        input="p ('at', epoch)\n", capture_output=True, text=True,
    )  # fmt: skip
    assert "('at', 3)" in debugged.stdout and "my own print" in debugged.stdout

    (here / "mended").touch()
    output = Command("train", "resume=last", "test=true", "export=out/weights.pt", cwd=here).finish().output
    assert "epoch 3/4" in output and "epoch 2/4" not in output and "test/weight  -2.0000" in output
    assert torch.load(here / "out/weights.pt")["weight"].item() == 2

    words = [f"sweep={newest(here)}", "checkpoint=last", "loader=val", "json=true"]
    printed = subprocess.check_output([sys.executable, "-m", "tune.evaluate", *words])
    assert json.loads(printed) == {"val/weight": 4}
    assert (
        "has best, last. Did you mean last?"
        in Command("evaluate", words[0], "checkpoint=lst", cwd=here).finish(2).output
    )


@pytest.mark.slow
def test_with_no_validation_the_last_checkpoint_is_the_one_to_use(here):
    write_project(here, COUNTING, {"validate": False}, epochs=2)
    Command("train", "space=space.yaml", "verbosity=0", cwd=here).finish()
    assert torch.load(newest(here) / summary(here)["trials"][0]["checkpoint"])["model"]["weight"].item() == 2


def test_a_single_run_takes_its_parameters_from_defaults_words_a_config_or_a_trial(here):
    params = {
        "lr": {"loguniform": [0.001, 0.1], "default": 0.05},
        "odd": {"literal": {"choice": [1, 2]}},
        "optimizer": {"choice": [{"type": "SGD", "momentum": 0.9}, {"type": "Adam"}]},
    }
    space = write_project(here, "def train(params, trial): ...", params)
    defaults = {"lr": 0.05, "odd": {"choice": [1, 2]}, "optimizer": {"type": "SGD", "momentum": 0.9}}

    def chosen(*words):
        request = single_request(Args(words))
        return request.load(request.source).params.defaults()

    assert chosen(f"space={space}") == defaults
    assert chosen(f"space={space}", "params.lr=1e-4") == defaults | {"lr": 0.0001}
    (here / "config.json").write_text('{"optimizer": {"type": "Adam"}, "lr": 2}')
    changed = {"optimizer": {"type": "Adam"}, "lr": 3}
    assert chosen(f"space={space}", "config=config.json", "params.lr=3") == defaults | changed
    record = simulate(here, lambda p, epoch: p["lr"], params=params)
    assert chosen(f"sweep={record.folder.path}") == record.state.best.params
    assert chosen(f"sweep={record.folder.path}", "trial=2") == record.state.trials[2].params
    with pytest.raises(tune.InputError, match="the sweep has 4 trials"):
        chosen(f"sweep={record.folder.path}", "trial=4")


def test_a_reader_that_leaves_early_causes_no_traceback():
    words = [sys.executable, "-m", "tune.check", "space=lr.yaml", "json=true", "samples=5000"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert run.stderr.read() == b""
