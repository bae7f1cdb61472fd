"""What a trainable needs on another machine: its code, its packages and its variables.

It may import `storage` and below. Start with `snapshot.py`. Files in users' projects import `cells.py`.
"""
