"""The ranks that train one trial together: their process group, DDP and FSDP2.

It needs torch alone, and may import `compat` and below. Start with `context.py`.
"""
