"""What every command does on a signal, and in a folder that it may not write to."""

import contextlib
import os
import signal
import subprocess
import sys
from importlib import import_module

import pytest

from tests.launches import launch
from tests.sweeps import Command, journal, newest, summary, write_project
from tune.cli.arguments import run_command
from tune.driver.signals import Signals


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code and its output."""
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(command, *words):
        if isinstance(command, str):
            names = vars(import_module(f"tune.{command}" + ".__main__" * (command == "check")))
            command = names.get(f"{command}_command") or names[command]
        monkeypatch.setattr(sys, "argv", ["command", *words])
        with pytest.raises(SystemExit) as exit:
            run_command(command, None)
        return exit.value.code, "".join(capsys.readouterr())

    return run


@contextlib.contextmanager
def handling(kind, handler):
    before = signal.signal(kind, handler)
    try:
        yield
    finally:
        signal.signal(kind, before)


@pytest.mark.parametrize("kind", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_command_clean_up(run, kind):
    def command(args):
        try:
            signal.raise_signal(kind)
        finally:
            print("cleaned up")

    with handling(kind, lambda *_: None):
        assert run(command) == (128 + kind, f"cleaned up\nStopped by {kind.name}.\n")


def test_a_signal_during_an_import_gives_its_own_exit_code(here):
    (here / "importing.py").write_text(
        "from tune.cli.arguments import run_command\n"
        "run_command(lambda args: exec('import signal; signal.raise_signal(signal.SIGTERM)'), None)"
    )
    assert subprocess.run([sys.executable, "-m", "importing"], capture_output=True).returncode == 143


def test_a_command_ends_its_own_children_but_not_those_that_the_shell_left_it(here):
    (here / "ending.py").write_text(
        "import subprocess, sys\nfrom tune.cli.arguments import run_command\nsys.modules['ray'] = sys\n"
        "def command(args):\n subprocess.Popen(['sleep', '60'])\n print('summary')\n return 0\n"
        "run_command(command, None, ends_children=True)"
    )
    # The reader gets to its end only once the command's own child has closed the pipe.
    script = 'exec "$0" -m ending > >(sort)'
    ended = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, timeout=30)
    assert ended.stdout == b"summary\n"


LOADING = """
    def train(params, trial):
        loader = torch.utils.data.DataLoader(torch.ones(4), num_workers=2, persistent_workers=True)
        for epoch in trial.epochs():
            for _ in loader:
                time.sleep(60 * (epoch == 2))
            trial.report({"score": epoch})
    """


@pytest.mark.slow
def test_a_signal_to_the_group_ends_a_single_run_whose_loader_has_workers(here):
    write_project(here, LOADING)
    single = Command("train", "space=space.yaml", cwd=here)
    single.wait_until(lambda: journal(here, "trained"))
    os.killpg(single.process.pid, signal.SIGHUP)
    assert "Traceback" not in single.finish(129).output
    assert [trial["status"] for trial in summary(here)["trials"]] == ["interrupted"]


def test_under_nohup_a_hangup_is_ignored(run):
    with handling(signal.SIGHUP, signal.SIG_IGN):
        assert run(lambda args: signal.raise_signal(signal.SIGHUP) or 0) == (0, "")


def test_a_second_hangup_does_not_cut_the_ending_short(monkeypatch):
    monkeypatch.setattr("tune.driver.signals._SAME_REQUEST_SECONDS", -1)
    seen = []
    with handling(signal.SIGHUP, lambda *_: None), Signals(lambda: seen.append("first"), seen.append):
        for kind in (signal.SIGHUP, signal.SIGHUP, signal.SIGINT):
            signal.raise_signal(kind)
    assert seen == ["first", signal.SIGINT]


def test_a_trainables_fork_ends_on_sigterm_as_it_does_anywhere():
    with Signals(lambda: None, lambda kind: None):
        if not (child := os.fork()):
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM


@contextlib.contextmanager
def read_only(folder):
    """Permissions do not hold root back, so root mounts the folder again."""
    if os.geteuid():
        change, undo = ["chmod", "-R", "a-w", folder], ["chmod", "-R", "u+w", folder]
    else:
        change, undo = ["mount", "--bind", "-o", "ro", folder, folder], ["umount", "--lazy", folder]
    if subprocess.run(change, check=False).returncode:
        pytest.skip("this root may not mount")
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        subprocess.run(undo, check=True)


@pytest.mark.slow
def test_in_a_read_only_folder_a_command_reads_or_says_what_it_cannot_write(here, run):
    code = """
        def train(params, trial):
            trial.keep(model=nn.Linear(1, 1))
            for epoch in trial.epochs():
                trial.report({"score": epoch})
            if trial.evaluating:
                trial.report({"test/score": 7})
        """
    write_project(here, code)
    assert run("train", "space=space.yaml")[0] == 0
    single = newest(here)
    sweep = launch(here / "others", lambda params, epoch, seed: params["x"], most_jobs=2)[0].folder.path
    with read_only(here):
        for words, expected, text in [
            ("check space=space.yaml", 0, "trials"),
            (f"evaluate sweep={single}", 0, "test/score"),
            (f"evaluate sweep={single} export=weights.pt", 2, "its folder is read-only"),
            (f"report sweep={sweep}", 0, "Best of"),
            (f"report sweep={sweep} sweep={sweep}", 2, "cannot be written"),
            (f"steer sweep={sweep}", 0, "Leaders"),
            (f"steer sweep={sweep} trials=9", 1, "Change its permissions"),
            (f"sweep resume={sweep}", 2, "is read-only"),
            ("sweep space=space.yaml", 2, "Write output=FOLDER"),
            (f"train resume={single}", 2, "is read-only"),
        ]:
            code, output = run(*words.split())
            assert code == expected and text in output and "Traceback" not in output, (words, output)


def test_a_permission_error_in_the_users_code_keeps_its_traceback(run):
    def command(args):
        raise PermissionError(13, "Permission denied", "/data")

    with pytest.raises(PermissionError):
        run(command)
