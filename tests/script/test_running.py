"""Real scripts as trials, with no Ray."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest

from tests.harness import run_trial
from tests.sweeps import wait_for
from tune.config.command import RUNNER, split
from tune.protocol.job import Command
from tune.script import process

SCRIPTS = Path(__file__).with_name("scripts")
STEPS = f"python {SCRIPTS}/in_steps.py --out_dir=${{trial.folder}} ${{args}}"
VAL_LOSS = {"val_loss": r"val loss ([-\d.e]+)"}
# It notes SIGTERM and carries on, and has a child that leaves the group and holds the pipes open.
STUBBORN = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: open(sys.argv[1] + "/asked", "w").close())
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
open(sys.argv[1] + "/pids", "w").write(f"{os.getpid()} {child.pid}")
print("score=1")
time.sleep(float(sys.argv[2]))
"""


def run(command, folder, params=None, read=None, skip=0, **options):
    return run_trial(RUNNER, folder, params, command=Command(split(command), read or {}, skip), **options)


def python(code, *words):
    return ["python", "-c", code, *words]


def are_gone(folder):
    return not any(psutil.pid_exists(int(pid)) for pid in (folder / "pids").read_text().split())


def test_a_shell_script(tmp_path):
    assert run(f"{SCRIPTS}/run.sh ${{params.x}}", tmp_path, {"x": 2}).curve("score") == [2, 4, 6]
    assert "score: 6\n" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("form", "more"), [("args_no_hyphens", {}), ("args_hydra", {"note": "it's a, b=\\", "decay": None})]
)
def test_a_hydra_application(here, form, more):
    command = f"python {SCRIPTS}/with_hydra.py epochs=${{epochs}} ${{{form}}}"
    params = {"optimizer": {"lr": 0.6}, "layers": [4, 8], **more}
    assert run(command, here, params, metric="val/loss").curve("val/loss") == [0.6, 0.3, 0.2]


def test_a_script_counted_in_steps_skips_step_0_and_saves_after_its_last_epoch(tmp_path):
    done = run(STEPS, tmp_path, {"learning_rate": 1, "max_iters": 30}, VAL_LOSS, 1, metric="val_loss")
    assert done.curve("val_loss") == [3, 2, 1] and done.steps == [("val_loss", 0, 4)]
    assert (tmp_path / "files/ckpt.pt").exists() and not done.warnings


def test_a_script_that_goes_on_printing_runs_to_its_end_and_step_0_is_pointed_out(tmp_path):
    done = run(STEPS, tmp_path, {"learning_rate": 0.1, "max_iters": 300}, VAL_LOSS, metric="val_loss")
    assert done.curve("val_loss") == [4, 3.9, 3.8] and (tmp_path / "files/ckpt.pt").exists()
    assert "skip_evaluations: 1" in done.warnings[0] and "goes on after" in done.warnings[1]


def test_what_a_lone_script_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", "1")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = (
        "import json, os, sys; seen = [sys.argv[3:], dict(os.environ), sys.stdin.read(), sys.executable]\n"
        "json.dump([*seen, json.load(open(sys.argv[2]))], open(sys.argv[1], 'w')); print('score=1')"
    )
    params = {"text": "a b; $(touch x) '${epochs}"}
    command = python(code, str(tmp_path / "seen"), "${args_json_file}", "${args}", "${trial.seed}")
    done = run(command, tmp_path, params, threads=3, seed=7)
    words, variables, typed, executable, stored = json.loads((tmp_path / "seen").read_text())
    assert (words, typed, executable, stored) == (
        [f"--text={params['text']}", "7"],
        "",
        sys.executable,
        params,
    )
    assert not variables.keys() & {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT"}
    assert (variables["OMP_NUM_THREADS"], variables["CUDA_VISIBLE_DEVICES"]) == ("3", "")
    assert len(done.epochs) == 1 and not done.exited.unread


def test_a_stop_asks_first_and_then_kills_everything(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "SECONDS_TO_END", 1.0)
    done = run(python(STUBBORN, str(tmp_path), "600"), tmp_path, rungs=(1,), continues=False)
    assert done.curve("score") == [1] and not done.warnings
    assert (tmp_path / "asked").exists() and are_gone(tmp_path)


def test_what_a_finished_script_leaves_running_is_ended(tmp_path):
    run(python(STUBBORN, str(tmp_path), "0"), tmp_path)
    assert are_gone(tmp_path)


@pytest.mark.slow
def test_a_killed_worker_takes_its_script_along_before_the_trial_starts_again(tmp_path):
    worker = (
        "import os, sys, time; from tune.script import process; process.SECONDS_TO_END = 1\n"
        "with process.Process(sys.argv[2:], os.environ, sys.argv[1], '.'): time.sleep(600)"
    )
    script = [sys.executable, "-c", STUBBORN, tmp_path, "600"]
    with subprocess.Popen([sys.executable, "-c", worker, tmp_path, *script]) as running:
        try:
            wait_for(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        finally:
            os.kill(running.pid, signal.SIGKILL)
    process.wait_for_earlier(tmp_path)
    assert (tmp_path / "asked").exists() and are_gone(tmp_path)


def test_a_second_attempt_finds_an_empty_folder_and_records_only_new_epochs(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/checkpoint").touch()
    code = "import os, sys; assert not os.listdir(sys.argv[1]); print('score=1\\nscore=2\\nscore=3')"
    done = run(python(code, "${trial.folder}"), tmp_path, recorded_epochs=2)
    assert [(epoch.epoch, epoch.values) for epoch in done.epochs] == [(3, {"score": 3})]


def test_only_the_metric_diverges(tmp_path):
    code = "print('score=1 best_loss=inf\\nscore=nan'); import time; time.sleep(600)"
    assert str(run(python(code), tmp_path).curve("score")) == "[1.0, nan]"


@pytest.mark.parametrize(
    ("command", "error", "output"),
    [
        (python("print('score=1'); 1 / 0"), "exited with code 1: ZeroDivisionError", "Traceback"),
        (python("import os; os.kill(os.getpid(), 9)"), "signal 9", "It printed nothing"),
        (python("print('Score is 3')"), r"Try read: {score: '\bScore is (", "  Score is 3"),
        (
            python("print('score: 84/200 (42%)')"),
            "a fraction, score: 84/200. A pattern can read the 84. Try",
            "",
        ),
        (python("print('a score=1 b score=2')"), "gives score twice", "b score=2"),
        (python("print('train score=1\\nval score=2')"), "two kinds of line give score", "val score=2"),
        (python("exit('--a: ignored explicit argument')"), "write ${args_no_boolean_flags}", ""),
        ("no-such-program", "no-such-program is not a program", ""),
    ],
    ids=range(8),
)
def test_failures(tmp_path, command, error, output):
    exited = run(command, tmp_path, may_fail=True).exited
    assert error in exited.error and output in exited.traceback


def test_a_list_as_one_word_gets_the_form_that_spreads_it(tmp_path):
    code, params = "import sys; print('score =', sum(map(int, sys.argv[1:])))", {"layers": [16, 32]}
    error = run(python(code, "${params.layers}"), tmp_path, params, may_fail=True).exited.error
    assert run(python(code, error.split()[-1], "${args}"), tmp_path, params).curve("score") == [48]


def test_the_epochs_that_a_stopped_script_had_trained_are_counted(tmp_path):
    code = "import time; print('score=1\\nscore=2\\nscore=3'); time.sleep(600)"
    done = run(python(code), tmp_path, epochs=9, rungs=(1,), continues=False)
    assert (done.curve("score"), done.exited.how, done.exited.unscored) == ([1], "halted", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", ["'step=1 loss=0.5 lr=0.001 and so on, and so on\\n' * 25_000", "'.' * 10**6"]
)
def test_any_amount_of_output_is_read_in_flat_memory(tmp_path, noise):
    code = f"import sys\nfor _ in range(100): sys.stdout.write({noise})\nprint('\\nscore=1')"
    tracemalloc.start()
    try:
        assert run(python(code), tmp_path).curve("score") == [1]
        assert tracemalloc.get_traced_memory()[1] < 4e7 < (tmp_path / "log.txt").stat().st_size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_any_one_rank_may_print_and_one_that_fails_ends_all(tmp_path):
    code = (
        "import os, time\n"
        "if os.environ['RANK'] == '0': time.sleep(600)\n"
        "print('score=1\\nscore=2'); time.sleep(5); raise SystemExit(3)"
    )
    done = run(python(code), tmp_path, workers=2, may_fail=True)
    assert done.curve("score") == [1, 2] and "rank 1 exited with code 3" in done.exited.error


@pytest.mark.slow
def test_the_scores_are_those_of_rank_0_though_another_prints_first(tmp_path):
    code = (
        "import os, time\n"
        "rank = int(os.environ['RANK']); time.sleep(0 if rank else 0.4)\n"
        "for epoch in 1, 2, 3: print(f'score={epoch + 100 * rank}')"
    )
    assert run(python(code), tmp_path, workers=2).curve("score") == [1, 2, 3]
