"""What a sweep's record says about the user's questions. Pure functions: no process, no file, no clock."""
