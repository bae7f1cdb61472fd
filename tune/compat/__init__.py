"""Patches of libraries, and uses of their private names: a module for each library.

Those of Ray and the frameworks lie beside their users. It may import `protocol` and below.
Start with `patching.py`.
"""
