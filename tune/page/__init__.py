"""The report: one HTML file with its charts drawn in, and the same results as Markdown and CSV."""
