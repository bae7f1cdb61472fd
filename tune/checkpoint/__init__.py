"""What a trial saves and loads: its kept things, their file, frozen weights and adapters.

It needs torch alone, and may import `distributed` and below. Start with `checkpointer.py`.
"""
