"""Runs in place of a Python program: has a server of `preloaded.py` fork it, and exits as that does.

It starts a thousand times in a run, so it does without `socket`, `signal` and `json`, which triple its time.
"""
# ruff: noqa: PTH109, PTH110, PTH208, SIM105

import _signal
import _socket
import marshal
import os
import sys

PASSED_ON = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGUSR1)


def main(address, *words):
    listed = map(int, os.listdir("/proc/self/fd"))
    descriptors = [number for number in listed if os.path.exists(f"/proc/self/fd/{number}")]
    _signal.pthread_sigmask(_signal.SIG_BLOCK, PASSED_ON)
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    packed = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
    server.sendall(marshal.dumps([words, dict(os.environ), os.getcwd(), descriptors]))
    for number in descriptors:
        if number != 2:
            os.close(number)  # so that the other end of a pipe sees the program close it
    with open(server.fileno(), "rb", closefd=False) as answers:
        pid = int(answers.readline())

        def pass_on(kind, _frame):
            try:
                os.kill(pid, kind)
            except ProcessLookupError:
                pass

        for kind in PASSED_ON:
            _signal.signal(kind, pass_on)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, PASSED_ON)
        code = int(answers.readline())
    if code < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        _signal.raise_signal(-code)
    os._exit(code)


main(*sys.argv[1:])
