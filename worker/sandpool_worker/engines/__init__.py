"""The engines, each of which starts, resizes and removes containers."""
