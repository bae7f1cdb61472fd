"""What the user is told while MLflow catches up, and about what it still lacks."""

import pytest

from tune.reporting import view
from tune.tracking.status import Problem, sentences


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_wait_shows_its_progress(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    for seconds, verbosity in (1000, 1), (0, 0):
        monkeypatch.setattr(view, "_SECONDS_BEFORE_PROGRESS", seconds)
        with view.View(verbosity).progress("MLflow") as show:
            show("points", 1, 2)
        assert not capsys.readouterr().out
    with view.View().progress("MLflow") as show:
        show("points", 250_000, 1_000_000)
    printed = capsys.readouterr().out
    assert "250,000 of 1,000,000 points" in printed and ("━" in printed) == is_terminal
    assert printed.count("\x1b[?25l") == printed.count("\x1b[?25h")  # the cursor is back


def test_problems_with_one_cause_share_a_sentence():
    problems = [Problem("refused", f"best.pt of trial {number}", "too large") for number in range(5)]
    problems += [
        Problem("delayed", "log.txt of trial 1", "slow"),
        Problem("undeleted", "a.pt of trial 2", "403"),
    ]
    assert list(sentences(problems).values()) == [
        "MLflow refused best.pt of trial 0, best.pt of trial 1, best.pt of trial 2 and 2 more: too large.",
        "MLflow did not take log.txt of trial 1: slow.",
        "MLflow could not delete the outdated a.pt of trial 2: 403.",
    ]
