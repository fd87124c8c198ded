apiVersion: v2
name: sandpool
description: Run untrusted code as a durable job queue. Each worker has a privileged Docker daemon.
type: application
version: 0.1.0
# The daemon is a sidecar container, which starts before its worker and stops after it.
kubeVersion: ">=1.29.0-0"
