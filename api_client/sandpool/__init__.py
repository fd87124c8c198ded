"""Run untrusted code as a durable job queue."""
