"""Credentials that a space has or names, from its file to MLflow and the report."""

import os
import socket
import subprocess
import sys

import pytest

from tests.forks import sweep_in_forks
from tests.script.projects import sweep
from tests.sweeps import write_project
from tune.cluster.ray_compat import last_started_cluster
from tune.config import load_space
from tune.config.credentials import written_secrets
from tune.errors import InputError


def holding(folder, secret):
    return {
        path.name for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    }


def test_which_values_are_credentials():
    command = [
        "python",
        "--api-key=one",
        "--hub_token",
        "two",
        "--sort_key=name",
        "--token_file=a",
        "wandb.apiKey=three",
    ]
    params = {
        "hf": {"token": "four"},
        "eos_token": "end",
        "max_tokens": "many",
        "openai_key": "sk-1234567890ab",
    }
    params |= {"text_key": "sentence", "password": "${secret:PASSWORD}", "use_auth_token": "True"}
    found = written_secrets({"command": command, "params": params, "runtime": {"env": {"S3_KEY": "five"}}})
    assert {value for _, value in found} == {"one", "two", "three", "four", "five", "sk-1234567890ab"}


@pytest.mark.slow
def test_written_ones_reach_the_script_and_neither_mlflow_nor_the_report(here, store, capfd, monkeypatch):
    monkeypatch.setenv("S3_KEY", "")  # so that the test's end takes back what `runtime` sets
    code = "print(got := str([*sys.argv, os.environ['S3_KEY']])); print('score =', got.count('made' + '-up'))"
    space = {
        "command": "python fit.py --api-key=made-up-1 ${args}",
        "runtime": {"env": {"S3_KEY": "made-up-3"}},
    }
    space |= {"params": {"x": {"uniform": [0, 1]}, "hub_token": "made-up-2"}, "mlflow": {"uri": store}}
    code += "; open('args.bin', 'w').write(got); open('clean.txt', 'w').write('made')"
    assert sweep(code, **space).best.score == 3
    assert not holding(here / "mlruns", "made-up") and "made-up" not in (said := "".join(capfd.readouterr()))
    assert "clean.txt" in holding(here / "mlruns", "made") and "was not given files/args.bin" in said
    assert "not up to date" not in said
    assert [path.stat().st_mode & 0o77 for path in here.glob("sweeps/*/*")] == [0]
    assert holding(here, "made-up") == {
        "space.yaml",
        "best.yaml",
        "next.yaml",
        "journal.jsonl",
        "summary.json",
        "args.bin",
    }


def test_a_written_one_is_not_sent_to_a_bucket(here):
    space = {"command": "python fit.py --api-key=made-up-1 ${args}", "output": "s3://nowhere/sweeps"}
    with pytest.raises(InputError, match=r"command seems to hold a credential.*s3://nowhere"):
        sweep("", params={"x": {"uniform": [0, 1]}}, **space)


def test_a_named_one_is_never_stored(here, monkeypatch, capfd):
    monkeypatch.setenv("MINE", "made up 'too'")
    (here / "base.json").write_text('{"login": ""}')
    same = "args['key'] == json.load(open('base.json'))['login'][2:] == os.environ['MINE']"
    code = f"print(sys.argv); print('score =', int({same}))"
    space = {"command": "python fit.py --key=${secret:MINE}", "config_file": "base.json", "trials": 1}
    assert sweep(code, params={"login": "a ${secret:MINE}"}, **space).best.score == 1
    output = "".join(capfd.readouterr())
    assert not holding(here, "made up") and "made up" not in output and "'--key='\"$MINE\"''" in output
    monkeypatch.delenv("MINE")
    (trial,) = sweep(code, params={"login": "a"}, **space).trials
    assert "${secret:MINE} is not set" in trial.error


def test_a_named_one_is_hidden_however_short_it_is(here, monkeypatch):
    monkeypatch.setenv("MINE", "zq!7")
    result = sweep("print(sys.argv, 'score=1')", command="python fit.py --pin=${secret:MINE} ${args}")
    assert "--pin=***" in (result.best.folder / "log.txt").read_text() and not holding(here, "zq!7")


@pytest.mark.slow
def test_a_trainables_print_is_hidden_before_it_is_written(here, monkeypatch):
    monkeypatch.setenv("MINE", "made-up-4")
    code = """
        def train(params, trial):
            print("using", params["login"], flush=True)
            assert len(params["login"]) == 9
            assert params["login"] not in (trial.folder.parent / "log.txt").read_text()
            os.system(f"echo native {params['login']}")
            while "native" not in (log := (trial.folder.parent / "log.txt").read_text()):
                pass
            assert params["login"] not in log
            os.kill(os.getpid(), 9)
        """
    (trial,) = sweep_in_forks(write_project(here, code, {"login": "${secret:MINE}"}, trials=1)).trials
    assert "signal 9" in trial.error and "using ***" in (trial.folder / "log.txt").read_text()
    assert not holding(here, "made-up")


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="it takes root to be another user")
def test_only_a_ray_of_the_same_user_is_joined(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (file := tmp_path / "ray/ray_current_cluster").parent.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as own:
        file.write_text(address := f"127.0.0.1:{own.getsockname()[1]}")
        assert last_started_cluster() == address
        os.chown(file, 65534, -1)
        assert last_started_cluster() is None
        os.chown(file, 0, -1)
    listen = f"s = socket.create_server(('127.0.0.1', {address[10:]}))"
    code = f"import os, socket; os.setuid(65534); {listen}; print(); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert last_started_cluster() is None
        other.communicate(b"\n")


def test_too_many_rules_are_refused():
    space = {"trainable": "trainables.digits", "metric": "m", "mode": "max", "trials": 1, "epochs": 1}
    with pytest.raises(InputError, match="5,000 rules are past the limit of 500"):
        load_space(space | {"params": {"x": {"int": [0, 9]}}, "require": [f"x != {n}" for n in range(5000)]})
