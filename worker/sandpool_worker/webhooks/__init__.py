"""Sends webhooks, on a thread of its own that never holds a job slot."""
