"""Keeps credentials out of everything that is written or shown.

A credential is a password in a URI, or the value of an environment variable that is named like one. Such a
value may also be an ordinary word, as in POSTGRES_PASSWORD=mlflow. So it is looked for only in text that
comes from outside, and never in the paths, commands and addresses that must be read back.
"""

import contextlib
import json
import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "***"
# A variable that is read when a trial starts, and is never stored.
SECRET = re.compile(r"\$\{secret:(\w+)\}")

# A space that would record such a variable is refused. One with a likely name gets a warning.
_SURE_NAME = re.compile(r"(^|_)(PASSWORD|PASSWD|SECRET|TOKEN|CREDENTIALS?|(API|ACCESS)_?KEY)($|_)", re.I)
_LIKELY_NAME = re.compile(
    r"(?i:(PASSWORD|PASSWD|PASSPHRASE|SECRET|(API|ACCESS|PRIVATE)_?KEY)($|_)|(AUTH|API|ACCESS)TOKEN$)"
    # In lower case these are ordinary arguments, such as sort_key.
    r"|((?<!PUBLIC)(?<!CACHE)(?<!SORT)_KEY|_PASS|SSHPASS|_PWD|_PAT|_CONNECTION_STRING|_WEBHOOK(_URL)?)$"
)
_QUERY_NAME = (
    r"[?&;](?i:[\w.-]{0,40}(?:password|passwd|passphrase|pwd|secret|token|signature|(?:api|access|account)[_-]?key)"
    r"|pass|key|sig|odbc_connect)="
)
_USER = r"://[^\s/:\[]{0,256}:"
# Shorter values, such as "1" or "true", would also match innocent text.
_SHORTEST_SECRET = 6
_LONGEST_WORD = 12
_BLOCK_BYTES = 2**20

Span = tuple[int, int]
_known: dict[str, None] = {}
_named: dict[str, None] = {}


def _password_patterns(in_user: str, in_query: str, after_port: str) -> tuple[re.Pattern[str], ...]:
    password = rf"({in_user}{{1,4096}})@"
    return (
        # In http://host:5000/a@b the digits are a port. To SQLAlchemy they would begin a password.
        re.compile(rf"{_USER}(?!(?<!//:)\d+{after_port}){password}"),
        re.compile(rf"(?:postgres|mysql|mariadb|mssql|oracle)[\w+]{{0,40}}{_USER}{password}"),
        re.compile(rf"{_QUERY_NAME}({in_query}+)"),
    )


# In running text a space ends a URI, and so does a closing quote.
_QUERY_IN_TEXT = r"(?:[^\s&'\"]|['\"](?=\w))"
_IN_OUR_TEXT = _password_patterns(r"\S", _QUERY_IN_TEXT, r"[/?#,\"'\s]")
# Text from outside is never read back, so there a port that may be a password's start is hidden too.
_IN_TEXT = _password_patterns(r"\S", _QUERY_IN_TEXT, r"[,\"'\s]")
# A web address's user with no password is a token.
_IN_ONE_URI = (*_password_patterns(".", "[^&]", "/"), re.compile(r"(?<![\w+])https?://([^/:]+)@"))


def surely_names_a_secret(variable: str) -> bool:
    return _SURE_NAME.search(variable) is not None


def names_a_secret(variable: str) -> bool:
    return surely_names_a_secret(variable) or _LIKELY_NAME.search(variable) is not None


def hide(written: Iterable[str], named: Iterable[str] = ()) -> None:
    """From now on this process hides these too.

    Args:
        written: The values in a space that look like credentials.
        named: Those of `${secret:NAME}`, which are credentials however short they are.
    """
    _known.update(dict.fromkeys(written))
    _named.update(dict.fromkeys(filter(str.strip, named)))


def secret_names(data: Any) -> set[str]:
    return {*SECRET.findall(str(data))}


def with_secrets(value: Any, given: Mapping[str, str]) -> Any:
    """Fills each `${secret:NAME}` in, from the driver's values or else from this machine's.

    Raises:
        KeyError: Neither has that variable.
    """
    if isinstance(value, dict):
        return {key: with_secrets(item, given) for key, item in value.items()}
    if isinstance(value, list):
        return [with_secrets(item, given) for item in value]
    if not isinstance(value, str):
        return value
    return SECRET.sub(lambda found: given[found[1]] if found[1] in given else os.environ[found[1]], value)


def redact(text: str, uri: str | None = None) -> str:
    """Hides all credentials in text from outside, such as an error, a log or a parameter's value.

    Args:
        text: What is to be stored or shown.
        uri: One that the text is about. A library that misreads its password may quote a part of it.
    """
    return _hidden(text, _credentials_in(text, _secrets(uri)))


def redact_data(value: Any) -> Any:
    """`redact` for each text in nested lists and dicts. Keys and numbers stay."""
    if isinstance(value, dict):
        return {key: redact_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(redact_data, value))
    return redact(value) if isinstance(value, str) else value


def hide_passwords(text: str) -> str:
    """Hides only the passwords in URIs. For our own text, whose paths and commands must stay usable."""
    return _hidden(text, _passwords_in(text, _IN_OUR_TEXT))


def redact_uri(uri: str) -> str:
    """Hides the password of one whole URI, which may have any characters. The rest stays as it is."""
    return _hidden(uri, _passwords_in(uri, _IN_ONE_URI))


def redact_bytes(data: bytes) -> bytes:
    """Like `redact`, but with a star for each byte, so that positions in a log stay the same."""
    text, masked = data.decode(errors="surrogateescape"), bytearray(data)
    done = position = 0
    for start, end in _merged(_credentials_in(text, _secrets())):
        position += len(text[done:start].encode(errors="surrogateescape"))
        length = len(text[start:end].encode(errors="surrogateescape"))
        masked[position : position + length] = b"*" * length
        done, position = end, position + length
    return bytes(masked)


def redact_log(path: Path, start: int = 0) -> None:
    """Overwrites the credentials in a log, from that byte on. Other processes may be appending to it."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        file.seek(start)
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            if (masked := redact_bytes(block)) != block:
                file.seek(-len(block), os.SEEK_CUR)
                file.write(masked)


def holds_a_secret(path: Path) -> bool:
    """Whether a file of any kind has a credential's value. One that is a word or a number proves nothing."""
    secrets = [os.fsencode(secret) for secret in _secrets() if not _is_word(secret)]
    if not (secrets and path.stat().st_size):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(secret) >= 0 for secret in secrets)


def known_secrets() -> list[str]:
    return sorted(_secrets())


def _copy_hiding() -> None:
    """As a program, this file copies its input without credentials. The first line lists them."""
    hide((), json.loads(sys.stdin.buffer.readline()))
    rest = b""
    while block := sys.stdin.buffer.read1(_BLOCK_BYTES):  # type: ignore[union-attr]
        rest += block
        end = len(rest) if len(rest) > _BLOCK_BYTES else max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
        os.write(1, redact_bytes(rest[:end]))
        rest = rest[end:]
    os.write(1, redact_bytes(rest))


def _passwords_in(text: str, patterns: Iterable[re.Pattern[str]]) -> list[Span]:
    if "://" not in text and not ("=" in text and any(mark in text for mark in "?&;")):
        return []
    return [found.span(1) for pattern in patterns for found in pattern.finditer(text)]


def _credentials_in(text: str, secrets: Iterable[str]) -> list[Span]:
    spans = _passwords_in(text, _IN_TEXT)
    for secret in (secret for secret in secrets if secret in text):
        pattern = re.escape(secret)
        if _is_word(secret):
            # Not as part of a longer word, a number, a path or a key: mlflow.db, 0.123456, mlflow=false.
            pattern = rf"(?:(?<!\w)(?<!\w[.-])|(?<=\\[nrt])){pattern}(?![\w/=]|[.-]\w)"
        spans += [found.span() for found in re.finditer(pattern, text)]
    return spans


def _is_word(secret: str) -> bool:
    is_plain = secret.isalpha() or secret.isdigit()
    return len(secret) < _SHORTEST_SECRET or (len(secret) <= _LONGEST_WORD and is_plain)


def _secrets(uri: str | None = None) -> frozenset[str]:
    known = (("SECRET", value) for value in _known | _named)
    return _secrets_in((*os.environ.items(), ("", uri or ""), *known)).union(_named)


@lru_cache(maxsize=4)
def _secrets_in(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    """Each credential, in each form that an error may quote it in."""
    values = []
    for name, value in variables:
        if names_a_secret(name) and not (value.startswith("/") and os.path.exists(value)):  # noqa: PTH110
            values += [value, *value.splitlines()]
        for start, end in _passwords_in(value, _IN_ONE_URI) if "://" in value else ():
            password = value[start:end]
            values += [password, unquote(password), *re.split("[@/:?#]", password)]
    values = [value.strip() for value in values if len(value.strip()) >= _SHORTEST_SECRET]
    return frozenset(
        form
        for value in values
        for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""))
    )


def _merged(spans: Iterable[Span]) -> Iterator[Span]:
    first = last = 0
    for start, end in sorted(spans):
        if start > last:
            if last:
                yield first, last
            first = start
        last = max(last, end)
    if last:
        yield first, last


def _hidden(text: str, spans: Iterable[Span]) -> str:
    kept, done = [], 0
    for start, end in _merged(spans):
        kept.append(text[done:start])
        done = end
    return HIDDEN.join([*kept, text[done:]])


if __name__ == "__main__":
    _copy_hiding()
