"""sandpool beside its peers, on the same programs and images. `make bench` runs it."""
