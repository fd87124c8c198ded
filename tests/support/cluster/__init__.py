"""A real one-node Kubernetes for tests. `python -m tests.support.cluster` starts it."""
