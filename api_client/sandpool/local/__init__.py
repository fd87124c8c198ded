"""The embedded stack: Redis and a worker, as child processes of whoever asked for them."""
