"""Runs submissions against tests, and remembers what came of it."""
