"""The engine that runs each sandbox as a Kubernetes pod."""
