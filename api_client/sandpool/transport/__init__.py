"""The ways in which a client can reach an installation. `base` is the interface."""
