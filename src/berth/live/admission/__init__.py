"""Runs admission against a cluster."""
