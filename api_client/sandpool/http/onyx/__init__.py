"""Onyx's code interpreter API. Its files, sessions and health are native routes too."""

from sandpool.http.onyx.routes import router

__all__ = ["router"]
