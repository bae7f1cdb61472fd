"""Fits the user's names and values to MLflow's rules, where one bad name loses a whole batch."""

import hashlib
import json
import re
import zlib
from typing import Any

from tune.system.redaction import redact_data

_LONGEST_NAME = 230
_LONGEST_VALUE = 5900
_READ_BACK = ("tune.", "not_uploaded.", "not_deleted.")


def _cleaned(name: str) -> str:
    allowed = re.sub(r"[^\w\-. :/]", "_", name.replace("@", "_at_"))
    # A name must also pass for a tidy relative path.
    parts = [part if part.strip(".") else "_" for part in allowed.split("/")]
    return re.sub(r"^\.\.", "__", "/".join(parts))[:_LONGEST_NAME].rstrip("/")


def _fingerprinted(name: str) -> str:
    return f"{_cleaned(name)}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:6]}"


def key(name: str) -> str:
    """A name that MLflow accepts for a parameter or a tag."""
    return name if _cleaned(name) == name else _fingerprinted(name)


def text(value: Any, name: str = "") -> str:
    """A value that MLflow accepts, with credentials hidden unless it is of a tag that we read back."""
    value = value if name.startswith(_READ_BACK) else redact_data(value)
    whole = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    whole = whole.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    is_short = len(whole) <= _LONGEST_VALUE
    return whole if is_short else f"{whole[:_LONGEST_VALUE]}... (whole in the sweep folder)"


def checksum(text: str) -> str:
    """For a tag that shows whether a text has changed."""
    return f"{zlib.crc32(text.encode()):08x}"


class MetricNames:
    """Gives each metric its own name in MLflow: the user's spelling, where that is allowed and free."""

    OURS = ("score", "best_epoch")

    def __init__(self, given: dict[str, str]) -> None:
        self.given = given

    def of(self, kind: str, name: str) -> str:
        """`kind` is epoch or step: the same name may be reported and logged, with different steps."""
        entry = f"{kind} {name}"
        if entry not in self.given:
            taken, plain = {*self.OURS, *self.given.values()}, _cleaned(name)
            twin = f"{'step' if kind == 'epoch' else 'epoch'} {name}" in self.given
            candidates = [plain, f"{plain}_{kind}"] if plain == name or twin else [plain]
            last_resort = f"{_fingerprinted(name)}_{kind}"
            self.given[entry] = next((c for c in candidates if c not in taken), last_resort)
        return self.given[entry]

    def known(self, kind: str, name: str) -> str | None:
        """Its name in MLflow, if it has been given one."""
        return self.given.get(f"{kind} {name}")

    def scored(self, name: str) -> str:
        """For a trial's value of something at its scored epoch."""
        return self.of("epoch", f"score_{name}")

    def reserve(self, names: list[str]) -> None:
        """Names epoch metrics, those that need no change first."""
        for name in sorted(names, key=lambda name: _cleaned(name) != name):
            self.of("epoch", name)
