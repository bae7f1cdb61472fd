"""The space files that ship with the package."""
