"""A sweep's results as terminal text, HTML, Markdown and CSV."""
