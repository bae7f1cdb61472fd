"""Example trainables: each is short enough to copy and change."""

from pkgutil import extend_path

# Python prefers this package to a project's own `trainables/` that has no `__init__.py`. Search both.
__path__ = [*dict.fromkeys([*extend_path([], __name__), *__path__])]
