"""What `tune.check` shows: the plan of a sweep, and a first epoch on each branch."""

from tune.preview.branches import rehearse_branches
from tune.preview.budget import expected_epochs
from tune.preview.plan import describe, draw_trial

__all__ = ["describe", "draw_trial", "expected_epochs", "rehearse_branches"]
