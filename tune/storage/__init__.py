"""The sweep folder, from which everything else derives. See `docs/sweep-folder.md`.

It needs neither torch nor Ray, and may import `config` and below. Start with `events.py`, then `state.py`.
"""
