"""What a sweep's results show: advice, importances, the confirmation and the audit.

All are functions of the record. It may import `search` and below. Start with `findings.py`.
"""
