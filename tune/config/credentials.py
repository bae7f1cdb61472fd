"""Finds the credentials that are written into a space, by the names that they stand under."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from tune.space.diagnostics import Keys
from tune.system.redaction import names_a_secret

# A tokenizer's special tokens, and the place of a credential, are none.
_HARMLESS = re.compile(
    r"(BOS|EOS|PAD|UNK|SEP|CLS|MASK|START|END|STOP|SPECIAL|PLACEHOLDER)_TOKEN$|^TOKEN_|_(FILE|PATH|DIR|NAME|TYPE)$"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{12,}")


def written_secrets(data: Mapping[str, Any]) -> Iterator[tuple[Keys, str]]:
    """Each text under a name such as `--api-key`, `hub_token` or `S3_KEY`, and where the space has it."""
    for key in ("command", "resume_args"):
        words = [*map(str, data.get(key) or ())]
        options = [(a, b) for a, b in pairwise(words) if a.startswith("-") and not b.startswith("-")]
        for name, value in [*options, *(word.partition("=")[::2] for word in words)]:
            if "=" not in name and _is_secret(name, value):
                yield (key,), value
    for name, value in (data.get("runtime") or {}).get("env", {}).items():
        if names_a_secret(name):
            yield ("runtime", "env", name), value
    for key in ("params", "first_trials"):
        yield from _in_params(data.get(key), (key,), "")


def what_to_do_instead(keys: Keys) -> str:
    """For a credential that is written at this place in a space."""
    return "Set it on each machine." if keys[0] == "runtime" else "Write ${secret:NAME}, and export NAME."


def _in_params(value: Any, keys: Keys, name: str) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            is_wrapper = key in ("literal", "choice", "default")
            yield from _in_params(
                item, keys if is_wrapper else (*keys, key), name if is_wrapper else str(key)
            )
    elif isinstance(value, list):
        for item in value:
            yield from _in_params(item, keys, name)
    elif isinstance(value, str) and _is_secret(name, value):
        yield keys, value


def _is_secret(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.lstrip("-+")).rpartition(".")[2].upper()
    if _HARMLESS.search(name) or re.search(r"\$\{|^[<\[]|^(?i:true|false|none)?$", value):
        return False
    # sort_key and text_key are ordinary arguments, but openai_key is not.
    return names_a_secret(name.lower()) or (names_a_secret(name) and _RANDOM.fullmatch(value) is not None)
