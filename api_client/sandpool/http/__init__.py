"""The HTTP API, whose routes only translate to the public client."""
