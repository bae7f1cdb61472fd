"""`tune.check`: the plan of a sweep, and the dry run of its trainable or command, which stores nothing.

It may import any package, but loads torch only for `run=true`. Start with `__main__.py`.
"""
