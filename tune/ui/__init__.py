"""`tune.ui`: one address for the list of sweeps, their live reports and MLflow's UI, behind a token.

It only reads sweeps. It may import `reporting` and below. Start with `server.py`.
"""
