"""Keeps credentials out of everything that is written or shown."""

import os
import re

HIDDEN = "***"

_SECRET_NAME = re.compile(r"(^|_)(PASSWORD|PASSWD|SECRET|TOKEN|CREDENTIALS?|(API|ACCESS)_?KEY)($|_)", re.I)
_URI_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)[^\s/]+(?=@)")
_URI_QUERY = re.compile(r"([?&](?:password|pwd|token|secret|access_token|api_?key)=)[^\s&'\"]+", re.I)
# Shorter values, such as "1" or "true", would also match innocent text.
_SHORTEST_SECRET = 6


def names_a_secret(variable: str) -> bool:
    return _SECRET_NAME.search(variable) is not None


def redact(text: str) -> str:
    """Hides passwords in URIs, and the values of environment variables that are named like secrets."""
    text = _URI_QUERY.sub(rf"\1{HIDDEN}", _URI_PASSWORD.sub(rf"\1{HIDDEN}", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and not value.startswith("/") and names_a_secret(name):
            text = text.replace(value, HIDDEN)
    return text
