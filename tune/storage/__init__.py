"""The sweep folder, from which everything else derives. Needs neither torch nor Ray."""
