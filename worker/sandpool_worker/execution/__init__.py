"""Runs a job: turns its spec into sandbox steps, and their outcomes into a result."""
