"""What a user's loop calls: `Trial`, its epochs, metrics, seeds and data, and `tune.cache`.

It needs torch alone, and may import `checkpoint` and below. Start with `trial.py`, then `epochs.py`.
"""
