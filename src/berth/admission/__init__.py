"""Admits Workloads by quota and flavor, as Kueue does."""
