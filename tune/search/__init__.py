"""The search's decisions, as functions of the record. They start no process and touch no file."""
