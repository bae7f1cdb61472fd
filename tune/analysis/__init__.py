"""Answers from a sweep's record, as pure functions: importance, advice, confirmation, audit, next space."""
