"""Analyses a sweep's record, in pure functions: importance, advice, confirmation, audit, next space."""
