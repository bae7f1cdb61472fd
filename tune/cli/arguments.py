"""What the commands share: `key=value` words, `--help` and exit codes."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from tune.driver.signals import Interrupted, Signals
from tune.errors import InputError, SweepError, did_you_mean
from tune.system.files import is_disk_full, is_forbidden
from tune.system.invocation import as_typed
from tune.system.process import exit_with_children, spare_present_children
from tune.system.redaction import redact
from tune.system.sources import is_users


class Args:
    """A command's `key=value` words. The command takes its own, and the rest override the space file."""

    def __init__(self, words: Iterable[str]) -> None:
        self._pairs = [_split(word) for word in words]
        self._known: list[str] = []

    def repeats(self, key: str) -> list[str]:
        """Takes the values after the first, of a word that may be given several times."""
        places = [place for place, (name, value) in enumerate(self._pairs) if name == key and value][1:]
        return [self._pairs.pop(place)[1] for place in reversed(places)][::-1]

    def all(self, key: str) -> list[str]:
        """Takes the values of a word that may be given any number of times."""
        later, first = self.repeats(key), self.text(key)
        return [] if first is None else [first, *later]

    def text(self, key: str) -> str | None:
        self._known.append(key)
        values = [value for name, value in self._pairs if name == key]
        self._pairs = [pair for pair in self._pairs if pair[0] != key]
        if len(values) > 1:
            raise InputError(f"{key}= is given twice: {values[0]} and {values[1]}. Keep one.")
        if values == [""]:
            raise InputError(f"{key}= has no value. Write the value right after the =, with no space.")
        return values[0] if values else None

    def required(self, key: str, example: str) -> str:
        value = self.text(key)
        if value is None:
            nearest = did_you_mean(key, (name for name, _ in self._pairs))
            typo = " One of the other words looks like a misspelling of it." if nearest else ""
            raise InputError(f"{key}= is missing.{typo}\n  Write, for example: {key}={example}")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.text(key) or str(default)
        if value.lower() not in ("true", "false"):
            raise InputError(f"{key}={value}: write {key}=true or {key}=false")
        return value.lower() == "true"

    def count(self, key: str) -> int | None:
        value = self.text(key)
        if value is not None and not (value.isascii() and value.isdigit() and len(value) < 10):
            raise InputError(f"{key}={value}: write a whole number, such as {key}=3")
        return None if value is None else int(value)

    def rest(self) -> list[str]:
        return [f"{name}={value}" for name, value in self._pairs]

    def refuse_rest(self) -> None:
        for name, _ in self._pairs:
            takes = ", ".join(self._known)
            raise InputError(f"{name}: unknown word.{did_you_mean(name, self._known)}\n  It takes: {takes}")


def _split(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if key.startswith("-"):
        raise InputError(f"{word}: write key=value with no dashes, as in {key.lstrip('-')}={value or '...'}")
    if not equals or not key:
        if word.endswith((".yaml", ".yml", ".json")):
            raise InputError(f"{word}: write space={word}")
        raise InputError(
            f"{word}: expected key=value.\n"
            "  Put a value that has spaces in quotes: 'params.lr={loguniform: [1e-5, 1e-2]}'"
        )
    return key, value


def _show_traceback(_kind: object, error: BaseException, _frames: object) -> None:
    print(redact("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def run_command(command: Callable[[Args], int], usage: str | None, ends_children: bool = False) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, where the locale lacks a letter
    sys.excepthook = _show_traceback
    words = sys.argv[1:]
    if {"--help", "-h"} & set(words):
        print(as_typed(usage or "").strip())
        sys.exit(0)
    spare_present_children()
    stderr, running = sys.stderr, True

    def interrupt() -> None:
        if running:
            raise Interrupted

    # A sweep has handlers of its own while it runs. These let all else clean up on its way out.
    with Signals(interrupt, lambda kind: exit_with_children(128 + kind)) as signals:
        try:
            code = _run(command, words, ends_children)
            running = False
        except KeyboardInterrupt:
            code = 128 + (signals.received or signal.SIGINT)
            with suppress(OSError):  # the terminal may be gone
                print(f"Stopped by {signal.Signals(code - 128).name}.", file=stderr)
        if "ray" in sys.modules and ends_children:
            exit_with_children(code)
    sys.exit(code)


def _run(command: Callable[[Args], int], words: list[str], ends_children: bool) -> int:
    """Returns the exit code, and explains the errors that need no traceback."""
    # Ray's messages are diverted while it runs, and it is still running when an error comes.
    stderr = sys.stderr
    try:
        return command(Args(words))
    except (InputError, SweepError) as error:
        print(as_typed(redact(str(error))), file=stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except Exception as error:
        if is_disk_full(error):
            print("The disk is full. Make room, and try again.", file=stderr)
        elif is_forbidden(error) and not _came_from_users_code(error):
            fix = "Change its permissions, or work in a folder that you can write to."
            print(f"{error.filename or 'A file'}: {error.strerror}.\n  {fix}", file=stderr)
        elif "ray" in sys.modules and ends_children:
            print(redact(traceback.format_exc()), file=stderr)
        else:
            raise
        return 1


def _came_from_users_code(error: Exception) -> bool:
    return any(is_users(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
