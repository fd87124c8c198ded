"""Onyx's code interpreter API. Its files, sessions and health are native routes too."""
