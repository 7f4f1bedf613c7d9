"""Gardener's kinds, reduced to what placing a Shoot reads."""
