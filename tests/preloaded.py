"""Starts the product's own Python programs as forks of a process that has made the slow imports.

Importing torch or MLflow takes longer than most tests. So `subprocess.Popen` starts `stand_in.py` in place of
such a program, and a server forks the program with the stand-in's descriptors, variables and folder.
A test that is about a process's start, its place among the processes or its imports has the mark `fresh`,
and gets real ones. Users' scripts are real ones too, unless a test sets `SCRIPTS`.
"""

import contextlib
import ctypes
import fcntl
import importlib
import itertools
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

# The folder of the servers' sockets, and the server for programs that would get that of torch.
FOLDER, TRAINING = "TESTS_PRELOADED", "TESTS_PRELOADED_TRAINING"
SCRIPTS = "TESTS_PRELOADED_SCRIPTS"
# Tells the processes of one `Command`. A server has a blank one, which each fork overwrites.
MARK, _NO_MARK = "TEST_MARK", "-" * 32
_MARK_AT_START = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))(
    MARK.encode()
)
_HERE = Path(__file__).parent
STARTUP = str(_HERE / "startup")
_TORCH = ["torch._dynamo", "tune.worker.template", "sklearn.datasets", "scipy.stats", "pandas", "optuna"]
_TORCH += ["tune.backends.ray.backend", "tune.cli.single_run", "tune.search.samplers.curves"]
_TORCH += ["tune.backends.local", "tune.worker.local", "tune.driver.evaluation", "torch.utils.tensorboard"]
_TORCH += ["rich._emoji_codes", "torch.utils.serialization"]
_RAY = ["ray.train.torch", "ray.tune", "ray.dag", "tune.backends.ray.worker", "tune.backends.ray.tuner"]
_RAY += ["pydantic.v1", "starlette.datastructures", "IPython"]  # Ray looks for these
_FRAMEWORKS = ["lightning", "transformers.trainer", "peft", "omegaconf"]
_MLFLOW = ["mlflow.store.tracking.sqlalchemy_store", "mlflow.pyfunc", "tune.tracking.mirror"]
IMPORTS = {
    "torch": _TORCH,
    "frameworks": [*_TORCH, *_FRAMEWORKS],
    "ray-torch": [*_TORCH, *_RAY],
    "ray-frameworks": [*_TORCH, *_RAY, *_FRAMEWORKS],
    "mlflow": _MLFLOW,
    "both": [*_MLFLOW, "torch._dynamo", "torch.export", "sklearn.datasets"],
}
PROGRAMS = {
    **dict.fromkeys(("tune.train", "tune.evaluate", "tune.check", "tune.report"), "torch"),
    **dict.fromkeys(("tune.sweep", "forking/server.py", "# with Ray preloaded"), "ray-torch"),
    "worker/supervisor.py": "torch",
    "# in a preloaded Python": "torch",  # at the end of what follows -c
    **dict.fromkeys(("tune.tracking.writer", "mlflow", "uvicorn"), "mlflow"),
    "tune.tracking.registry_process": "both",
}
_OPTIONS = ("-P", "-m", "-c")
_FOR_SCRIPTS = [sys.executable, "-I", "-S"]


@contextlib.contextmanager
def serving():
    """Yields the value of `FOLDER`. Each server makes its imports when it is first asked."""
    settings = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", MARK: _NO_MARK}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as servers:
        for kind in IMPORTS:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{kind}")
                listener.listen(100)
                server = subprocess.Popen(
                    [sys.executable, "-P", __file__, kind, str(listener.fileno())],
                    stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()], env=os.environ | settings, start_new_session=True,
                )  # fmt: skip
                servers.enter_context(server)
        yield folder


def in_place_of(server, words):
    """The command that runs Python with these words, as a fork of the server at that address."""
    return [sys.executable, "-IS", str(_HERE / "stand_in.py"), server, *words]


def redirect_popen():
    plain = subprocess.Popen.__init__

    def start(self, args, *more, **options):
        variables = os.environ if options.get("env") is None else options["env"]
        words = [*map(str, args)] if isinstance(args, list) else []
        if words[:3] == _FOR_SCRIPTS and os.environ.get(SCRIPTS):  # it is given no variables
            variables, words = os.environ, [words[0], *words[3:]]
        program = next((word for word in words[1:] if word not in _OPTIONS), "")
        kind = next((kind for name, kind in PROGRAMS.items() if program.endswith(name)), None)
        is_wanted = variables.get(FOLDER) and variables.get("PYTHONHASHSEED", "0") == "0"
        if kind and is_wanted and words[0] == sys.executable:
            kind = kind.replace("torch", variables.get(TRAINING, "torch"))
            args = in_place_of(f"{variables[FOLDER]}/{kind}", words[1:])
        plain(self, args, *more, **options)

    subprocess.Popen.__init__ = start


def _serve(kind, listener):
    """Returns in each fork, with its request and its descriptors."""
    if listener not in select.select([0, listener], [], [])[0]:
        os._exit(0)
    if kind.startswith("ray"):  # it reads these on import
        os.environ.update(importlib.import_module("tune.backends.ray.compat").DRIVER_SETTINGS)
        os.environ.update(importlib.import_module("tune.cluster.ray_compat").EMBEDDED_SETTINGS)
    for module in IMPORTS[kind]:
        importlib.import_module(module)
    if kind.startswith("ray"):  # each takes a second, for usage statistics that are off
        sys.modules["ray.air._internal.usage"].tag_callbacks = bool
        sys.modules["ray._private.services"].start_api_server = lambda *_, **__: (None, None)
    runpy.run_path(f"{STARTUP}/ready_to_fork.py")
    redirect_popen()
    forks = {}  # by a descriptor that is readable once one has exited: its id and its stand-in
    while True:
        ready = select.select([0, listener, *forks, *(client for _, client in forks.values())], [], [])[0]
        for watch, (pid, client) in [*forks.items()]:
            if {0, watch, client}.intersection(ready):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    if watch not in ready:
                        os.killpg(pid, signal.SIGKILL)
                with client, contextlib.suppress(OSError):
                    client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(watch)
                del forks[watch]
        if 0 in ready:
            os._exit(0)
        if listener in ready:
            client, received = listener.accept()[0], []
            with contextlib.suppress(OSError, EOFError):  # it was killed meanwhile
                received = socket.recv_fds(client, 1, 100)[1]
                with client.makefile("rb") as sent:
                    request = marshal.load(sent)
                if not (pid := os.fork()):
                    for inherited in (listener, client, *(other for _, other in forks.values())):
                        inherited.close()
                    for watch in forks:
                        os.close(watch)
                    return request, received
                forks[os.pidfd_open(pid)] = pid, client
                client.sendall(b"%d\n" % pid)
            for number in received:
                os.close(number)


def _become(request, received):
    words, variables, folder, descriptors = request
    os.setsid()
    aside = [fcntl.fcntl(number, fcntl.F_DUPFD, max(descriptors) + 1) for number in received]
    for number in received:
        os.close(number)
    for number, wanted in zip(aside, descriptors, strict=True):
        os.dup2(number, wanted)
        os.close(number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    # /proc shows the variables of the process's start, and not those that are set later.
    ctypes.memmove(_MARK_AT_START, variables.get(MARK, _NO_MARK).encode(), len(_NO_MARK))
    os.environ.clear()
    os.environ.update(variables, PYTHONHASHSEED="0")
    sys.dont_write_bytecode = bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    tempfile.tempdir, sys.orig_argv = None, [sys.executable, *words]
    sys.path[:0] = filter(None, [folder * ("-P" not in words), *variables.get("PYTHONPATH", "").split(":")])
    sys.modules["numpy"].random.seed()
    sys.argv = [*itertools.dropwhile(_OPTIONS.__contains__, words)]
    if sys.argv[0].endswith("supervisor.py"):
        os.posix_spawn = _fork_script
    exiting, code = sys.modules.get("tune.worker.exiting"), 0
    try:
        if words[0] == "-c":
            sys.argv[0] = "-c"
            exec(words[1], {"__name__": "__main__"})
        elif "-m" in words[:2]:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        if not (exiting and isinstance(code := error.code or 0, int)):
            raise
    if exiting:  # unloading the modules would copy every page that this fork shares
        exiting.leave(exiting.OpenFiles(), code)


def _fork_script(_path, words, variables, *, file_actions, **_):
    """`os.posix_spawn` for a script's supervisor. Only its own forks have its seccomp filter."""
    if pid := os.fork():
        return pid
    try:
        outputs = [descriptor for _, descriptor, _ in file_actions[1:]]
        _become([words[1:], variables, str(Path.cwd()), [0, 1, 2]], [os.open(os.devnull, 0), *outputs])
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    _become(*_serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
