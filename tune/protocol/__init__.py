"""What passes between the driver and an attempt. Plain data, with no torch, Ray or pydantic.

It may import `storage` and below. Start with `job.py`.
"""
