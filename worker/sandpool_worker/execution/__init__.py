"""Turns a job's spec into steps in sandboxes, and their outcomes into a record."""
