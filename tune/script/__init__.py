"""Runs a space's `command` as a trial. `docs/scripts.md` is its manual.

| File | Job |
|---|---|
| `running.py` | One attempt, from the set-up to the end |
| `process.py`, `environment.py`, `seccomp.py` | Its process, and what holds that up before it writes |
| `workspace.py` | The trial's own copy of the project |
| `listening.py`, `output.py`, `logs.py`, `parsing.py` | Values, from the output or from a log |
| `speaker.py` | Which rank's values count |
| `curve.py`, `reporting.py` | Epochs from those values, and their way to the driver |
| `saving.py`, `timeline.py` | The versions of its files, and which evaluation each is of |

It may import `worker` and below. Start with `running.py`.
"""

from tune.script.running import train

__all__ = ["train"]
