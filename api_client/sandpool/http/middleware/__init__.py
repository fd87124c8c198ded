"""Checks that every request passes before a route sees it."""
