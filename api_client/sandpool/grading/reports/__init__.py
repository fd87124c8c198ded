"""What staff and students get to read."""
