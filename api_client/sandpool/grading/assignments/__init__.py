"""Reads an assignment: input and output files, unit tests, or a Kattis package."""
