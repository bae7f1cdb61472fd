"""Maps each s3:// or gs:// URI to the local folder that holds its copy, and back."""

import re
from pathlib import Path

from tune.errors import InputError
from tune.storage.layout import cache_root
from tune.system.redaction import redact_uri

_SCHEMES = ("s3", "gs")


def local_path(place: str | Path) -> Path:
    """The local folder for a path or a URI, as the user wrote it."""
    # A Path made from a URI has lost one of the slashes.
    text = re.sub(r"^(s3|gs):/(?!/)", r"\1://", str(place)).removeprefix("file://")
    scheme, is_uri, rest = text.partition("://")
    if not is_uri:
        return Path(text).expanduser().absolute()
    if scheme not in _SCHEMES:
        raise InputError(f"{redact_uri(text)}: write a folder, or a URI that starts with s3:// or gs://")
    parts = [part for part in rest.split("/") if part]
    if not parts or "?" in rest or {".", ".."} & set(parts) or not re.fullmatch(r"[\w.-]+", parts[0]):
        raise InputError(
            f"{scheme}://...: write only the bucket and a path in it, as in {scheme}://my-bucket/sweeps\n"
            "  Credentials and a server's address come from the environment, such as AWS_ENDPOINT_URL."
        )
    return _copies().joinpath(scheme, *parts)


def uri_of(path: Path) -> str | None:
    """None for an ordinary folder."""
    parts = path.relative_to(_copies()).parts if path.is_relative_to(_copies()) else ()
    return f"{parts[0]}://{'/'.join(parts[1:])}" if len(parts) > 1 and parts[0] in _SCHEMES else None


def _copies() -> Path:
    return cache_root() / "buckets"
