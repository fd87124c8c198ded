"""Runs untrusted programs. Knows nothing about queues, and lets no Docker type out."""
