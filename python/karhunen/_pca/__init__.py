"""The fits and their results."""
