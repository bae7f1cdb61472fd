"""Has Linux hold up each call by which a command is about to change a file, until the trial has answered.

That is the one moment at which a link to the user's data can still be replaced by a file of the trial's own,
and a checkpoint set aside before it is overwritten. It works for any language and file system, and needs no
privileges. Reads, and writes to a file that is already open, are not held up. See seccomp_unotify(2).

The command's supervisor loads this file by its path, so it imports only the standard library.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Sequence
from queue import SimpleQueue

# For each call, what it does and which arguments are its paths. A pair is a folder's descriptor and a name.
_AT = {
    "openat": ("open", (0, 1)),
    "openat2": ("open", (0, 1)),
    "mkdirat": ("mkdir", (0, 1)),
    "unlinkat": ("remove", (0, 1)),
    "renameat": ("rename", (2, 3), (0, 1)),
    "renameat2": ("rename", (2, 3), (0, 1)),
    "linkat": ("create", (2, 3)),
    "symlinkat": ("create", (1, 2)),
    "truncate": ("update", (0,)),
    "fchmodat": ("update", (0, 1)),
    "fchmodat2": ("update", (0, 1)),
    # By these two, a command can come to a link's real path.
    "chdir": ("enter", (0,)),
    "readlinkat": ("resolve", (0, 1)),
}
_OLDER = {
    "open": ("open", (0,)),
    "creat": ("truncate", (0,)),
    "mkdir": ("mkdir", (0,)),
    "rmdir": ("remove", (0,)),
    "unlink": ("remove", (0,)),
    "rename": ("rename", (1,), (0,)),
    "link": ("create", (1,)),
    "symlink": ("create", (1,)),
    "chmod": ("update", (0,)),
    "readlink": ("resolve", (0,)),
}
_CALLS: dict[str, tuple] = _AT | _OLDER
# For each processor: its audit code, the number of seccomp itself, and those of the calls in their order.
_X86_AT, _X86_OLDER = (
    (257, 437, 258, 263, 264, 316, 265, 266, 76, 268, 452, 80, 267),
    (2, 85, 83, 84, 87, 82, 86, 88, 90, 89),
)
_MACHINES = {
    "x86_64": (0xC000003E, 317, (*_X86_AT, *_X86_OLDER)),
    "aarch64": (0xC00000B7, 277, (56, 437, 34, 35, 38, 276, 37, 36, 45, 53, 452, 49, 78)),
}
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_NO_NEW_PRIVS, _SET_FILTER = 38, 1
_KEEP_SPECULATION, _NEW_LISTENER, _ONLY_KILL_INTERRUPTS = 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_CURRENT_FOLDER, _LONGEST_PATH = -100, 4096


def is_available() -> bool:
    """Whether commands can be watched here. `TUNE_WATCH=0` says no."""
    system = os.uname()
    if sys.platform != "linux" or system.machine not in _MACHINES or os.environ.get("TUNE_WATCH") == "0":
        return False
    if [int(part) for part in system.release.replace("-", ".").split(".")[:2]] < [5, 5]:
        return False
    with contextlib.suppress(FileNotFoundError), open("/proc/sys/kernel/yama/ptrace_scope") as scope:
        if int(scope.read()) > 1:  # a supervisor may not read its command's memory
            return False
    worked = []

    def try_it() -> None:
        with contextlib.suppress(OSError):
            os.close(_install([(_RETURN, 0, 0, _ALLOW)]))
            worked.append(os.readlink("/proc/self") == str(os.getpid()))

    # A filter cannot be removed, but it ends with its thread.
    thread = threading.Thread(target=try_it)
    thread.start()
    thread.join()
    return any(worked)


def watch(descriptor: int, places: Sequence[str]) -> None:
    """From now on, the processes that this thread starts ask before they change anything under `places`.

    A question is a line of JSON on the socket: its time and id, the process, the kind of change, the path,
    and for a rename the old path. The answer has the id, and null to go ahead, 0 for done, or an errno.
    """
    listener: SimpleQueue[int] = SimpleQueue()
    trial = socket.socket(fileno=descriptor)
    # Started first, since a thread that had the filter would wait for its own answers.
    threading.Thread(target=lambda: _Server(listener.get(), trial, places).serve(), daemon=True).start()
    listener.put(_install(_program()))


def _numbers() -> dict[str, int]:
    return dict(zip(_CALLS, _MACHINES[os.uname().machine][2], strict=False))


def _program() -> list[tuple[int, int, int, int]]:
    """The filter, in BPF. Each line has an operation, how far to jump if true and if false, and a value."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    lines = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[os.uname().machine][0]), allow, (_LOAD, 0, 0, 0)]
    for name, number in _numbers().items():
        then = [notify]
        if name in _FLAGS_ARGUMENT:
            then = [
                (_LOAD, 0, 0, 16 + 8 * _FLAGS_ARGUMENT[name]),
                (_IF_ANY_BIT, 0, 1, _WRITING),
                notify,
                allow,
            ]
        lines += [(_IF_EQUAL, 0, len(then), number), *then]
    return [*lines, allow]


def _install(program: Sequence[tuple[int, int, int, int]]) -> int:
    """Returns the descriptor on which the held calls arrive."""
    libc, number = ctypes.CDLL(None, use_errno=True), _MACHINES[os.uname().machine][1]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for newer in (_ONLY_KILL_INTERRUPTS, 0):  # Linux 5.19 added it
        listener = libc.syscall(number, _SET_FILTER, _KEEP_SPECULATION | _NEW_LISTENER | newer, header)
        if listener >= 0:
            return int(listener)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class _Server:
    """Lets through at once what does not concern the trial, and passes on the rest."""

    def __init__(self, listener: int, trial: socket.socket, places: Sequence[str]) -> None:
        self._listener, self._trial, self._places = listener, trial, {*places}
        self._names = {number: name for name, number in _numbers().items()}
        self._asked: dict[int, list] = {}
        # The logs that the trial knows of. A script may open one again for each line.
        self._logs: set[str] = set()

    def serve(self) -> None:
        sources, rest = [self._listener, self._trial.fileno()], b""
        while True:
            ready = select.select(sources, [], [])[0]
            if self._listener in ready:
                self._receive()
            if self._trial.fileno() in ready:
                data = b""
                with contextlib.suppress(OSError):
                    data = self._trial.recv(2**16)
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._answer(*json.loads(line))
                if not data:  # the trial is gone, so nothing protects the user's files any more
                    sources.pop()
                    self._logs.clear()
                    for call in [*self._asked]:
                        self._answer(call, errno.EROFS)

    def _receive(self) -> None:
        try:
            notice = fcntl.ioctl(self._listener, _RECEIVE, bytes(80))
        except OSError:  # the caller was killed meanwhile
            return None
        call, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
        change = None
        with contextlib.suppress(OSError, OverflowError):  # the call itself will fail, or its caller is gone
            change = self._describe(thread, self._names[number], arguments)
        if change is None:
            return self._answer(call, None)
        self._asked[call] = change
        try:
            self._trial.sendall(json.dumps([time.time(), call, *change]).encode() + b"\n")
        except OSError:
            self._answer(call, errno.EROFS)
        return None

    def _answer(self, call: int, error: int | None) -> None:
        if (change := self._asked.pop(call, None)) and change[1] == "append" and error is None:
            self._logs.add(change[2])
        elif change and change[1] not in ("resolve", "enter"):
            self._logs.clear()
        with contextlib.suppress(OSError):
            answer = struct.pack("QqiI", call, 0, -(error or 0), _CONTINUE * (error is None))
            fcntl.ioctl(self._listener, _SEND, answer)

    def _describe(self, thread: int, name: str, arguments: Sequence[int]) -> list[int | str] | None:
        kind, *positions = _CALLS[name]
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:

            def read(address: int, size: int) -> bytes:
                return os.pread(memory.fileno(), size, address)

            paths = []
            for *folder, text in positions:
                path = os.fsdecode(read(arguments[text], _LONGEST_PATH).partition(b"\0")[0])
                descriptor = ctypes.c_int(arguments[folder[0]]).value if folder else _CURRENT_FOLDER
                start = "cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}"
                paths.append(path if path[:1] == "/" else f"{os.readlink(f'/proc/{thread}/{start}')}/{path}")
            if name == "openat2":
                kind = _kind_of_open(struct.unpack("Q", read(arguments[2], 8))[0])
            elif kind == "open":
                kind = _kind_of_open(arguments[_FLAGS_ARGUMENT[name]])
        if (
            kind is None
            or (kind == "append" and paths[0] in self._logs)
            or not any(map(self._concerns, paths))
        ):
            return None
        if kind == "resolve":
            if not (os.path.islink(paths[0]) and os.path.isabs(os.readlink(paths[0]))):
                return None
            self._places.add(os.path.realpath(paths[0]))
        if kind in ("mkdir", "create") and os.path.exists(paths[0]):
            return None
        with open(f"/proc/{thread}/status") as status:
            process = next(int(line.split()[1]) for line in status if line.startswith("Tgid"))
        return [process, kind, *paths]

    def _concerns(self, path: str) -> bool:
        if "/__pycache__" in path:
            return False
        for form in (os.path.normpath(path), os.path.realpath(path)):
            while form.strip("/"):
                if form in self._places:
                    return True
                form = os.path.dirname(form)
        return False


def _kind_of_open(flags: int) -> str | None:
    if not flags & _WRITING or flags & os.O_DIRECTORY:  # which is also part of O_TMPFILE
        return None
    if flags & os.O_EXCL:
        return "create"
    return "truncate" if flags & os.O_TRUNC else "append" if flags & os.O_APPEND else "update"
