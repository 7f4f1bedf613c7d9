"""A Kubernetes API client that knows nothing of scheduling."""
