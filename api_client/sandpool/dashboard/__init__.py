"""Flower, set up to be safe and to speak of jobs. Only `access` is quick to import."""
