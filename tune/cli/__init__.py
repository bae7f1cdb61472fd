"""What the commands share: their `key=value` words, their exit codes and the starter files.

It may import `backends` and below. Start with `arguments.py`.
"""
