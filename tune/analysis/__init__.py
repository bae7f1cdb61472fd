"""Answers from a sweep's record: importance, advice, confirmation, audit and the next space. Pure functions."""
