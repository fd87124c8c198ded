"""Real servers and workers for the tests. Each listens on loopback only, and is stopped by pid."""
