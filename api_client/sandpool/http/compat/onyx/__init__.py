"""Onyx's code interpreter API. Its files, sessions and health are native routes too."""

from sandpool.http.compat.onyx.routes import router

__all__ = ["router"]
