"""Patches of Python's standard library, and uses of its private or undocumented names."""

import argparse
import atexit
import contextlib
import importlib.util
import io
import linecache
import logging
import multiprocessing.util
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from tune.compat.patching import patched
from tune.system.sources import PinnedSources, is_users


def parser_actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """The parser's arguments. argparse has no public way to list them."""
    return parser._actions


def parser_defaults(parser: argparse.ArgumentParser) -> dict[str, Any]:
    """What was given to `set_defaults`. `get_default` needs the names, which nothing public lists."""
    return parser._defaults


def filter_writes(stream: Any, change: Callable[[str], str]) -> None:
    """For good. The stream itself is changed, since log handlers hold on to it."""
    if isinstance(stream, io.TextIOWrapper) and "write" not in vars(stream):
        plain = stream.write
        vars(stream)["write"] = lambda text: (
            plain(change(text) if isinstance(text, str) else text) and len(text)
        )


def hiding_command_line(on_parse: Callable[[], Exception]) -> AbstractContextManager[None]:
    """Makes each parser see an empty command line, since the process's own is not meant for a trainable.

    `on_parse` is called when one reads it, and returns what to raise if the parser requires an argument.
    """
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        if args is not None:
            return parse(parser, args, namespace)
        failure = on_parse()

        def error(message: str) -> NoReturn:
            raise failure

        with patched(parser, error=error):
            return parse(parser, [], namespace)

    return patched(argparse.ArgumentParser, parse_known_args=parse_known_args)


def import_pinned(sources: PinnedSources) -> None:
    """Makes this process import the pinned versions of the user's files, for good.

    The loader is patched because a finder would miss a module that is loaded by its path.
    """
    plain = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users(loader.path):
            return plain(loader, name)
        # A file that is run by its path and never becomes a module is data, such as a generated config.
        path = Path(loader.path)
        source = sources.read(path) if name in sys.modules else path.read_bytes()
        # For tracebacks and `inspect`. With no date, the entry is never checked against the file.
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        linecache.cache[loader.path] = len(source), None, lines, loader.path
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    sys.meta_path.append(sources)


@contextlib.contextmanager
def logging_only_to(logger: logging.Logger, handler: logging.Handler) -> Iterator[None]:
    """Sends the logger's records to this handler alone, and also those of loggers that have no handler.

    A handler on the root logger would do that too, but `logging.basicConfig` would then do nothing.
    """
    with patched(logger, handlers=[handler], propagate=False), patched(logging, lastResort=handler):
        yield


def replacing_signal_functions(
    set_handler: Callable[[int, Any], Any], get_handler: Callable[[int], Any]
) -> AbstractContextManager[None]:
    """Replaces `signal.signal`, which refuses to run off the main thread, and `getsignal` to match."""
    return patched(signal, signal=set_handler, getsignal=get_handler)


def forget_exit_handlers() -> None:
    """For a fork, as `multiprocessing` does in its own."""
    atexit._clear()


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()


def wait_for_threads() -> None:
    """Python's first step when a script ends. It also tells idle thread pools to end."""
    threading._shutdown()  # type: ignore[attr-defined]


def end_child_processes() -> None:
    """What `multiprocessing` does at exit: it ends daemons, waits for others, and removes its files."""
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]
