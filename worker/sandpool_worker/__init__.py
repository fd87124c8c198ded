"""The worker, which takes jobs from the queue and runs them. Nothing here is public."""
