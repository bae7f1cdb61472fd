"""What the commands share: their arguments, the plan preview and the dry run."""
