"""The local stack: Redis and a worker, run as child processes."""
