"""Checks this host, then proves with real jobs that each limit and guard takes effect on it."""
