"""The engine that runs each sandbox as a Docker container."""
