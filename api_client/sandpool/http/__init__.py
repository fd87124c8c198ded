"""The HTTP API. Routes only translate to the public client. docs/architecture.md has a map."""
