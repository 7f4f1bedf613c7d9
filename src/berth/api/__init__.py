"""Kubernetes objects: how they are written, and what berth reads from them."""
