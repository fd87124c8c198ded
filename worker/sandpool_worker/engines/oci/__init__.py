"""The engine that hands each sandbox straight to an OCI runtime: crun, runc or runsc."""
