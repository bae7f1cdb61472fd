"""Each attempt has a process of its own, which nothing outlives."""

import os
import signal
import time

import psutil
import pytest

from tests.forks import attempts
from tests.sweeps import wait_for, write_project

pytestmark = pytest.mark.slow


def project(folder, code):
    return write_project(folder, code).with_name("train.py")


def log_of(run):
    return (run.job.files.folder.path / "log.txt").read_text()


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


# For each: how a script changes it, and how to read it.
HABITS = {
    "tf32": ("torch.backends.cudnn.allow_tf32 = False", "torch.backends.cudnn.conv.fp32_precision"),
    "dtype": ("torch.set_default_dtype(torch.float64)", "torch.empty(1).dtype"),
    "inference mode": (
        "held.append(torch.inference_mode()); held[-1].__enter__()",
        "torch.is_grad_enabled()",
    ),
    "interop threads": ("torch.set_num_interop_threads(7)", "torch.get_num_interop_threads()"),
    "dynamo": ("torch._dynamo.config.suppress_errors = True", "torch._dynamo.config.suppress_errors"),
    "hook": ("nn.modules.module.register_module_forward_hook(lambda *_: 7)", "nn.Identity()(1)"),
    "a library's function": ("json.dumps = repr", "json.dumps('a')"),
    "environment": ("os.environ['MINE'] = '1'", "os.environ.get('MINE')"),
    "logging": ("logging.getLogger('mine').setLevel(5)", "logging.getLogger('mine').level"),
    "signal": ("signal.signal(signal.SIGUSR1, print)", "signal.getsignal(signal.SIGUSR1)"),
    "default argument": ("grow()", "grow.__defaults__"),
    "one element of large data": ("DATA[12345] = 1", "DATA.sum().item()"),
    "thread": (
        "threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        "threading.active_count()",
    ),
    "place in a file": ("os.read(SOURCE, 3)", "os.lseek(SOURCE, 0, os.SEEK_CUR)"),
    "folder": ("os.chdir('/')", "os.getcwd()"),
}
CHANGING = """
    import json, logging, threading
    held, DATA, SOURCE = [], torch.zeros(2**20), os.open(__file__, os.O_RDONLY)
    print("imported")

    def grow(sizes=[]):
        sizes.append(1)

    def train(params, trial):
        before = repr(eval(params["read"]))
        exec(params["change"])
        (trial.folder / "seen").write_text(f"{before}\\n{eval(params['read'])!r}")
    """


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    with attempts(project(folder, CHANGING), folder) as run:
        yield run
    assert (folder / "import.txt").read_text() == "imported\n"


@pytest.mark.parametrize("habit", HABITS)
def test_what_one_attempt_changes_does_not_reach_the_next(changing, habit):
    runs = [changing(dict(zip(("change", "read"), HABITS[habit], strict=True))) for _ in range(2)]
    assert [run.exited.error for run in runs] == [None, None] and not runs[0].warnings
    first, second = ((run.job.files.folder.path / "files/seen").read_text().split("\n") for run in runs)
    assert first == second and first[0] != first[1]


FAULTY = """
    import ctypes, subprocess

    def train(params, trial):
        child = subprocess.Popen(["sleep", "999"], start_new_session=True)
        (trial.folder / "pids").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        print("its last words")
        exec(params["fault"])
        trial.report({"score": 1})
    """


def test_a_crash_or_a_hang_costs_one_process_and_all_that_it_started(tmp_path):
    faults = {
        "ctypes.string_at(0)": ("died", "signal 11"),
        "os._exit(3)": ("died", "exited with code 3"),
        "os.kill(os.getpid(), 9)": ("died", "perhaps for lack of memory"),
        "Path('hangs').touch(); ctypes.PyDLL(None).sleep(999)": ("killed", ""),
        "Path('hangs').unlink()": ("returned", ""),
    }
    templates = set()
    with attempts(project(tmp_path, FAULTY), tmp_path) as run:
        for fault, (how, error) in faults.items():
            done = run(
                {"fault": fault}, is_to_end=lambda how=how: how == "killed" and (tmp_path / "hangs").exists()
            )
            assert done.exited.how == how and error in (done.exited.error or "")
            assert "its last words" in log_of(done) and ("in train" in log_of(done)) == ("11" in error)
            template, *started = map(int, (done.job.files.folder.path / "files/pids").read_text().split())
            assert all(map(is_gone, started))
            templates.add(template)
        (template,) = templates

        os.kill(template, signal.SIGKILL)
        wait_for(lambda: is_gone(template))
        assert run({"fault": "pass"}).curve("score") == [1]
        assert run({"fault": "os.kill(os.getppid(), 9); time.sleep(99)"}).exited.how == "died"
        assert run({"fault": "pass"}).curve("score") == [1]


def test_an_import_that_raises_or_crashes_is_each_attempts_error(tmp_path):
    with attempts(project(tmp_path, "1 / 0"), tmp_path) as run:
        assert [run().exited.error for _ in range(2)] == ["ZeroDivisionError: division by zero"] * 2
    with attempts(project(tmp_path / "other", "os._exit(4)"), tmp_path / "other") as run:
        assert "imports the trainable exited with code 4" in run().exited.error


def test_an_attempt_ends_as_a_script_does(tmp_path):
    code = """
        import atexit, tempfile, threading
        SHARED, SCRATCH = open("shared.txt", "w"), tempfile.TemporaryDirectory()
        SHARED.write("import ")

        def train(params, trial):
            global unclosed
            Path("scratch").write_text(SCRATCH.name)
            SHARED.write("trial ")
            unclosed = open(trial.folder / "unclosed", "w")
            unclosed.write("written")
            atexit.register((trial.folder / "at exit").touch)
            threading.Timer(0.3, (trial.folder / "by a thread").touch).start()
            trial.report({"score": os.path.isdir(SCRATCH.name)})
        """
    with attempts(project(tmp_path, code), tmp_path) as run:
        for done in (run(), run()):
            files = {path.name: path.read_text() for path in done.job.files.folder.path.glob("files/*")}
            assert files == {"unclosed": "written", "at exit": "", "by a thread": ""}
            assert done.curve("score") == [1]
    assert (tmp_path / "shared.txt").read_text() == "import trial trial "
    assert not os.path.exists((tmp_path / "scratch").read_text()) and not (tmp_path / "cache").exists()  # noqa: PTH110


IMPORTS = {
    "threading.Thread(target=time.sleep, args=[99], daemon=True).start()": "starts a thread",
    "torch.set_num_threads(2); torch.ones(2**22).sum()": "starts a thread",
    "torch.distributed.init_process_group('gloo')": "starts a thread",
    "child = subprocess.Popen(['sleep', '99'])": "starts a process",
    "pair = socket.socketpair()": "opens a socket",
    "shared = torch.zeros(3).share_memory_()": "makes shared memory",
    "torch.ones(2**22).sum(); [*tqdm.tqdm(range(2))]; ThreadPoolExecutor().submit(int).result()": None,
}


@pytest.mark.parametrize(("line", "cause"), IMPORTS.items())
def test_a_template_is_forked_only_if_its_import_has_left_nothing_in_the_way(tmp_path, line, cause):
    code = f"""
        import socket, subprocess, threading, tqdm
        from concurrent.futures import ThreadPoolExecutor
        {line}
        time.sleep(0.1)
        IMPORTED_BY, seen = os.getpid(), []
        Path(f"imported-{{IMPORTED_BY}}").touch()

        def train(params, trial):
            seen.append(torch.ones(2**22).sum())
            trial.report({{"score": len(seen), "own import": os.getpid() == IMPORTED_BY}})
        """
    with attempts(project(tmp_path, code), tmp_path) as run:
        runs = [run(threads=2), run(threads=2)]
        # The spare for a third attempt.
        wait_for(lambda: len([*tmp_path.glob("imported-*")]) == (3 if cause else 1))
    assert [done.epochs[0].values for done in runs] == [{"score": 1, "own import": bool(cause)}] * 2
    assert [cause in warning for warning in runs[0].warnings] == [True] * bool(cause)
    assert all(is_gone(int(path.name.split("-")[1])) for path in tmp_path.glob("imported-*"))


@pytest.mark.slow
def test_with_no_safe_fork_each_attempt_imports_for_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_FORK", "0")
    code = "PID = os.getpid()\ndef train(params, trial): trial.report({'score': os.getpid() == PID})"
    with attempts(project(tmp_path, code), tmp_path) as run:
        runs = [run(), run()]
    assert [(done.curve("score"), done.warnings) for done in runs] == [([1], [])] * 2


def test_every_template_has_the_sweeps_hash_seed_and_draws_the_same_on_import(tmp_path):
    code = "X = torch.rand(1)\ndef train(params, trial): trial.report({'score': hash('label') % 9973 + X})"
    scores = []
    for seed in (0, 0, 5):
        with attempts(project(tmp_path, code), tmp_path, hash_seed=seed) as run:
            scores += run().curve("score")
    assert scores[0] == scores[1] != scores[2]


def test_the_time_limit_shows_where_an_attempt_hangs(tmp_path):
    with attempts(project(tmp_path, "def train(params, trial): time.sleep(99)"), tmp_path) as run:
        run(is_to_end=lambda: True)
        began = time.monotonic()
        done = run(seconds_left=0.2, is_to_end=lambda: time.monotonic() > began + 2)
    assert done.exited.how == "killed" and "line 5 in train" in log_of(done)
