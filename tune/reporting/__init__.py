"""A sweep's results as terminal text, HTML, Markdown and CSV.

It may import `tracking` and below. Start with `table.py` for the leaderboard, or `html.py` for the page.
"""
