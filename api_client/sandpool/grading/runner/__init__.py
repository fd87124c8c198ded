"""Runs submissions against tests, and caches the results."""
