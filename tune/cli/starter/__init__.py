"""The files that `tune.init` copies."""
