"""Paths as people type them. Unlike pathlib's own methods, these never raise for an impossible name."""

from pathlib import Path


def typed_path(text: str) -> Path:
    """Takes Windows' backslashes, and ~ for the home folder."""
    path = Path(text.replace("\\", "/"))
    try:
        return path.expanduser()
    except (RuntimeError, ValueError):
        return path


def is_file(path: Path) -> bool:
    """A pipe counts, so that `space=<(...)` works."""
    try:
        return path.exists() and not path.is_dir()
    except (OSError, ValueError):
        return False
