"""Starts the product's own Python programs as forks of a process that has made the slow imports.

Importing torch or MLflow takes longer than most tests. So `subprocess.Popen` starts this file in place of
such a program. It has a server fork the program, with its descriptors, variables and folder, passes signals
on, and exits as the program does. A test that is about a process's start, its place among the processes or
its imports has the mark `fresh`, and gets real ones.
"""

import contextlib
import json
import os
import signal
import socket
import sys

# The folder of the servers' sockets, and the server for programs that would get that of torch.
FOLDER, TRAINING = "TESTS_PRELOADED", "TESTS_PRELOADED_TRAINING"
STARTUP = os.path.join(os.path.dirname(__file__), "startup")  # noqa: PTH118, PTH120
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
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


@contextlib.contextmanager
def serving():
    """Yields the value of `FOLDER`. Each server makes its imports when it is first asked."""
    import subprocess
    import tempfile

    settings = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as servers:
        for kind in IMPORTS:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/{kind}")
                listener.listen(100)
                server = subprocess.Popen(
                    [sys.executable, "-P", __file__, "serve", kind, str(listener.fileno())],
                    stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()], env=os.environ | settings, start_new_session=True,
                )  # fmt: skip
                servers.enter_context(server)
        yield folder


def redirect_popen():
    import subprocess

    plain = subprocess.Popen.__init__

    def start(self, args, *more, **options):
        variables = os.environ if options.get("env") is None else options["env"]
        words = [*map(str, args)] if isinstance(args, list) else []
        program = next((word for word in words[1:] if word not in _OPTIONS), "")
        kind = next((kind for name, kind in PROGRAMS.items() if program.endswith(name)), None)
        is_wanted = variables.get(FOLDER) and variables.get("PYTHONHASHSEED", "0") == "0"
        if kind and is_wanted and words[0] == sys.executable:
            kind = kind.replace("torch", variables.get(TRAINING, "torch"))
            args = [sys.executable, "-IS", __file__, f"{variables[FOLDER]}/{kind}", *words[1:]]
        plain(self, args, *more, **options)

    subprocess.Popen.__init__ = start


def _stand_in(address, words):
    listed = map(int, os.listdir("/proc/self/fd"))  # noqa: PTH208
    descriptors = [number for number in listed if os.path.exists(f"/proc/self/fd/{number}")]  # noqa: PTH110
    signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    socket.send_fds(server, [b"."], descriptors)
    request = [words, dict(os.environ), os.getcwd(), descriptors]  # noqa: PTH109
    server.sendall(json.dumps(request).encode() + b"\n")
    for number in descriptors:
        if number != 2:
            os.close(number)  # so that the other end of a pipe sees the program close it
    answers = server.makefile()
    pid = int(answers.readline())

    def pass_on(kind, _frame):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, kind)

    for kind in _PASSED_ON:
        signal.signal(kind, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    if (code := int(answers.readline())) < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def _serve(kind, listener):
    """Returns in each fork, with its request and its descriptors."""
    import importlib
    import runpy
    import select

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
            with contextlib.suppress(OSError, ValueError):  # it was killed meanwhile
                received = socket.recv_fds(client, 1, 100)[1]
                with client.makefile() as lines:
                    request = json.loads(lines.readline())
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
    import fcntl
    import itertools
    import runpy
    import tempfile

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
    os.environ.clear()
    os.environ.update(variables, PYTHONHASHSEED="0")
    sys.dont_write_bytecode = bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    tempfile.tempdir, sys.orig_argv = None, [sys.executable, *words]
    sys.path[:0] = [folder] * ("-P" not in words) + variables.get("PYTHONPATH", "").replace(
        ":", "\n"
    ).splitlines()
    sys.modules["numpy"].random.seed()
    sys.argv = [*itertools.dropwhile(_OPTIONS.__contains__, words)]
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


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        _become(*_serve(sys.argv[2], socket.socket(fileno=int(sys.argv[3]))))
    else:
        _stand_in(sys.argv[1], sys.argv[2:])
