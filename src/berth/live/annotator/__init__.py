"""Crane's controller: copies each node's load from Prometheus into its annotations."""
