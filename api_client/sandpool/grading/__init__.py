"""Scoring on top of the public client: evals of model samples, and grades for a class."""
