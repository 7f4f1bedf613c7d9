"""Kueue's API: its kinds in v1beta2, their older versions, and their CRDs."""
