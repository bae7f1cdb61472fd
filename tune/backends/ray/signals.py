"""Lets a trainable call `signal.signal`, although Ray Train runs it on a thread where Python refuses that."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import ray

from tune.backends.ray.compat import call_in_actor
from tune.compat.stdlib import replacing_signal_functions

_set_handler, _get_handler = signal.signal, signal.getsignal
# By signal: the trainable's handler, and the thread that set it.
_handlers: dict[int, tuple[Any, int]] = {}


@contextlib.contextmanager
def handlers_from_any_thread() -> Iterator[None]:
    actor, process = ray.get_runtime_context().current_actor, threading.main_thread()

    def get_handler(kind: int) -> Any:
        return _handlers[kind][0] if kind in _handlers else _get_handler(kind)

    def set_handler(kind: int, handler: Any) -> Any:
        before = get_handler(kind)
        # In a loader's forked process, the thread that forked has become the main one.
        if threading.main_thread() is not process or threading.current_thread() is process:
            _handlers.pop(kind, None)
            _set_handler(kind, handler)
        else:
            _handlers[kind] = handler, threading.get_ident()
            ray.get(call_in_actor(actor, _install, kind))
        return before

    with replacing_signal_functions(set_handler, get_handler):
        yield


def _install(_actor: object, kind: int) -> None:
    handler = _handlers[kind][0]
    _set_handler(kind, _pass_on if callable(handler) else handler)


def _pass_on(kind: int, frame: FrameType | None) -> None:
    """What a handler raises, such as a time-out, is meant for the trainable's thread."""
    handler, thread = _handlers[kind]
    try:
        handler(kind, frame)
    except Exception as error:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(type(error)))
